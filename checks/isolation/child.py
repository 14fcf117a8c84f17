"""An object that lives in a process of its own, where it may hang, crash or print without harm.

It needs only what every system has: the two standard pipes for messages, and mapped files for arrays.
"""

import faulthandler
import os
import re
import signal
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from io import FileIO
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, cast

from ...core.call import Array
from ...core.errors import InputError, InternalError
from ...core.threads import set_threads, threads
from ..implementation import Died, Raised
from .channel import Channel, read_message
from .garbage import collect_seldom
from .keeper import open_scratch, remove
from .kept import Kept, import_path, scratch_path

STARTUP = 120.0  # seconds for imports, however short the timeout of a call is
GRACE = 5.0  # the child ends itself at the timeout; this much later it is killed
OURS = (str(Path(__file__).parent.parent), "<")
_HELLO = b"lastbit's messages follow\n"  # what comes before it, a start-up script of Python's has printed
# Before any import can print, the pipes move aside. Standard output belongs to the report, so the child's
# goes to standard error. Ctrl-C is the parent's to report.
_START = """import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
null = os.open(os.devnull, os.O_RDWR)
pipes = os.dup(0), os.dup(1)
os.dup2(null, 0), os.dup2(2, 1)
sys.path[:] = {path!a}
from {module} import serve
serve(*pipes, *{files!a})"""


class Child:
    def __init__(self, make: Callable[..., object], *args: object, timeout: float) -> None:
        """Starts the process, which builds `make(*args)` while this one goes on."""
        files = [scratch_path() for _ in range(3)]
        # Not multiprocessing: it would run the user's main script again, and cluster workers forbid it.
        start = _START.format(path=import_path(), module=__name__, files=files)
        with ExitStack() as stack:
            self._kept = Kept([sys.executable, "-P", "-u", "-c", start], files)
            stack.callback(self._kept.end)
            down, up, self._last_words = (stack.enter_context(open_scratch(x, "x+")) for x in files)
            self._channel = Channel(cast(FileIO, self._kept.process.stdin), down, up)
            stack.callback(self._channel.close)
            self._answers: SimpleQueue[bytes] = SimpleQueue()
            # Not every system can wait for a pipe with a time limit, or leave such a wait at Ctrl-C.
            reader = threading.Thread(
                target=_listen, args=(self._kept.process.stdout, self._answers), daemon=True
            )
            reader.start()
            self._idle = threading.Event()
            self.close = weakref.finalize(
                self, _stop, os.getpid(), self._channel, self._idle, reader, stack.pop_all()
            )
        self._timeout, self._starting = timeout, True
        # The last request's arrays, and what the child made of them.
        self.shared: list[tuple[Array, Array]] = []
        with suppress(EOFError):  # `ready` tells how it ended
            self._channel.send((max(timeout, STARTUP), threads()))
            self._channel.send((make, args))

    def ready(self) -> None:
        """Waits for the object, and raises what its making raised."""
        if self._starting:
            self._starting = False
            self._answer(max(self._timeout, STARTUP))

    def ask(self, method: str, *args: object, calls: int = 1) -> Any:
        """What the object's method returns. Arrays in it hold until the next request.

        It has the time of so many calls.
        """
        self.ready()
        return self._answer(self._timeout * calls, (method, args))

    def _answer(self, timeout: float, request: tuple[str, object] | None = None) -> Any:
        try:
            self._idle.clear()
            if request:  # inside the `try`, since Ctrl-C may come just after the request has left
                self.shared = self._channel.send((timeout, *request))
            error, value = self._channel.unpack(self._next(time.monotonic() + timeout + GRACE))
            self._idle.set()
        except EOFError:
            raise self._death(timeout) from None
        except BaseException:  # interrupted: its late answer would be taken for the next one
            self.close()
            raise
        if error:
            raise error(value)
        return value

    def _next(self, deadline: float) -> bytes:
        while True:
            try:
                if text := self._answers.get(timeout=0.2):
                    return text
            except Empty:  # a process that could not be ended may hold the pipe open
                if self._kept.process.poll() is None and time.monotonic() < deadline:
                    continue
            raise EOFError

    def _death(self, timeout: float) -> Died:
        if not self.close.alive:  # by another thread
            return Died("it was stopped")
        try:
            status = self._kept.status(GRACE)
            self._last_words.seek(0)
            words = self._last_words.readall().decode(errors="replace")
        finally:
            self.close()
        return Died(_obituary(status, words, timeout))


def _obituary(status: int | None, words: str, timeout: float) -> str:
    """From the exit status, and from what faulthandler wrote."""
    # On Windows a crash is no signal, and faulthandler also reports exceptions that are then handled.
    faults = re.findall(r"^(?:Windows fatal exception|Fatal Python error): (.*?)\r?$", words, re.M)
    if status is None or re.search(r"^Timeout \(", words, re.M):
        what = f"it gave no answer in {timeout:g} s and was stopped; --timeout allows longer"
    elif status < 0:
        what = f"it crashed the interpreter: {signal.strsignal(-status)} (signal {-status})"
    elif status and faults:
        what = f"it crashed the interpreter: {faults[-1]}"
    elif status >= 0xC0000000:
        what = f"it crashed the interpreter with exception {status:#x}"
    else:
        what = f"it ended the interpreter with exit status {status}"
    # faulthandler lists the main thread last, and its newest frame first. Python 3.14 then adds the C stack.
    main = re.split(r"(?<!C stack trace )\(most recent call first\):", words)[-1]
    frames = [m[0] for m in re.finditer(r'  File "(.*)", line [^\r\n]*', main) if not m[1].startswith(OURS)]
    return "\n".join(["Traceback (most recent call last):"] * bool(frames) + frames[::-1] + [what])


def _listen(pipe: FileIO, answers: "SimpleQueue[bytes]") -> None:
    """Passes each message on, and then an empty one."""
    with pipe, suppress(EOFError, OSError):
        any(line.endswith(_HELLO) for line in pipe)
        while True:
            answers.put(read_message(pipe))
    answers.put(b"")


def _stop(
    owner: int, channel: Channel, idle: threading.Event, reader: threading.Thread, rest: ExitStack
) -> None:
    if os.getpid() != owner:  # a forked copy of this process is exiting
        return
    with rest:
        channel.close()
        # An idle child now ends by itself. The garbage collector may call this on any thread.
        if idle.is_set() and reader is not threading.current_thread():
            reader.join(1)


def _crash_quietly() -> None:
    """With no core file, and on Windows with no dialog that waits for a click."""
    with suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ImportError):
        msvcrt = import_module("msvcrt")
        msvcrt.SetErrorMode(msvcrt.SEM_NOGPFAULTERRORBOX)


def serve(requests: int, answers: int, *files: str) -> None:
    """The child's side. It ends when the parent closes the pipe, or is gone."""
    _crash_quietly()
    collect_seldom()
    with suppress(EOFError):
        pipe = FileIO(requests, "r")
        first = read_message(pipe)  # by now the parent has made the files
        down, up, last_words = map(open_scratch, files)
        for path in files:  # both sides have them open, so they need no name
            remove(path)
        faulthandler.enable(last_words)
        channel = Channel(FileIO(answers, "w"), up, down)
        with suppress(OSError):
            channel.pipe.write(_HELLO)
        _converse(channel, lambda: channel.unpack(read_message(pipe)), last_words, *channel.unpack(first))
    os._exit(0)  # a library's own shutdown takes up to a second; under -u, C's output needs no flush


def _converse(
    channel: Channel, receive: Callable[[], Any], last_words: FileIO, timeout: float, count: int
) -> None:
    def attempt(timeout: float, work: Callable[..., object], args: Any) -> tuple[Any, Any]:
        # This watchdog needs no interpreter lock.
        faulthandler.dump_traceback_later(timeout, exit=True, file=last_words)
        try:
            return None, work(*args)
        except (InputError, Raised) as error:
            return type(error), str(error)
        except Exception:
            return InternalError, traceback.format_exc()
        except BaseException:  # such as pytest's outcomes, or a KeyboardInterrupt that the code raised
            return Raised, traceback.format_exc()
        finally:
            faulthandler.cancel_dump_traceback_later()

    set_threads(count)
    error, subject = attempt(timeout, *receive())
    channel.send((error, subject if error else None))
    while not error:
        timeout, method, args = receive()
        try:
            channel.send(attempt(timeout, getattr(subject, method), args))
        except InputError as full:
            channel.send((InputError, str(full)))
