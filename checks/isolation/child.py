"""An object that lives in a process of its own, where it may hang, crash or print without harm."""

import faulthandler
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import weakref
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, BinaryIO

from ...core.call import Array
from ...core.errors import InputError, InternalError
from ...core.threads import set_threads, threads
from ..implementation import Died, Raised
from .channel import Arena, Channel
from .garbage import collect_seldom

STARTUP = 120.0  # seconds for imports, however short the timeout of a call is
GRACE = 5.0  # the child ends itself at the timeout; this much later it is killed
OURS = (str(Path(__file__).parent.parent), "<")


class Child:
    def __init__(self, make: Callable[..., object], *args: object, timeout: float) -> None:
        """Starts the process, which builds `make(*args)` while this one goes on."""
        near, far = Pipe()
        down, up = _memory_file(), _memory_file()
        self._last_words = tempfile.TemporaryFile()  # noqa: SIM115
        shared = (far.fileno(), down, up, self._last_words.fileno())
        # Not multiprocessing: it would run the user's main script again, and cluster workers forbid it.
        start = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve(*{shared})"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", start],
            stdin=subprocess.DEVNULL,
            stdout=sys.__stderr__,  # standard output belongs to the report
            pass_fds=shared,
        )
        far.close()
        self._channel = Channel(near, Arena(down), Arena(up))
        self.close = weakref.finalize(self, _stop, self._process, self._channel, self._last_words)
        self._timeout, self._starting = timeout, True
        self.shared: list[
            tuple[Array, Array]
        ] = []  # the last request's arrays, and what the child made of them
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
            if request:  # inside the `try`, since Ctrl-C may come just after the request has left
                self.shared = self._channel.send((timeout, *request))
            deadline = time.monotonic() + timeout + GRACE
            while not self._channel.pipe.poll(0.2):  # a process that it forked may hold the pipe open
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise EOFError
            error, value = self._channel.receive()
        except (EOFError, ConnectionError):
            raise self._death(timeout) from None
        except BaseException:  # interrupted: its late answer would be taken for the next one
            self._process.kill()
            self.close()
            raise
        if error:
            raise error(value)
        return value

    def _death(self, timeout: float) -> Died:
        try:
            status = self._process.wait(GRACE)
        except subprocess.TimeoutExpired:
            status = None
        self._last_words.seek(0)
        words = self._last_words.read().decode(errors="replace")
        self.close()
        if status is None or words.startswith("Timeout"):
            what = f"it gave no answer in {timeout:g} s and was stopped; --timeout allows longer"
        elif status < 0:
            what = f"it crashed the interpreter: {signal.strsignal(-status)} (signal {-status})"
        else:
            what = f"it ended the interpreter with exit status {status}"
        # faulthandler lists the main thread last, and its newest frame first.
        main = re.split(r"\(most recent call first\):", words)[-1]
        frames = [m[0] for m in re.finditer(r'  File "(.*)", line .*', main) if not m[1].startswith(OURS)]
        return Died("\n".join(["Traceback (most recent call last):"] * bool(frames) + frames[::-1] + [what]))


def _memory_file() -> int:
    if hasattr(os, "memfd_create"):  # /dev/shm is small in containers, and a file on disk is slow
        return os.memfd_create("lastbit")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _stop(process: "subprocess.Popen[bytes]", channel: Channel, last_words: BinaryIO) -> None:
    channel.close()
    last_words.close()
    try:
        process.wait(1)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def serve(pipe: int, down: int, up: int, last_words: int) -> None:
    """The child's side. It ends when the parent closes the pipe, or is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(last_words)
    collect_seldom()
    channel = Channel(Connection(pipe), Arena(up), Arena(down))

    def attempt(timeout: float, work: Callable[..., object], args: Any) -> tuple[Any, Any]:
        # This watchdog needs no interpreter lock, and works on after the parent is killed.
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

    try:
        timeout, count = channel.receive()
        set_threads(count)
        error, subject = attempt(timeout, *channel.receive())
        channel.send((error, subject if error else None))
        while not error:
            timeout, method, args = channel.receive()
            channel.send(attempt(timeout, getattr(subject, method), args))
    except (EOFError, ConnectionError):
        pass
    import ctypes

    ctypes.CDLL(None).fflush(None)  # what C code printed
    os._exit(0)  # a library's own shutdown takes up to a second
