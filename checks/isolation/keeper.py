"""A small process that cleans up after lastbit: it ends other people's processes, and removes files.

Neither side could do that itself. lastbit may be killed, and a kernel may crash or hang in C code. So the
keeper starts the command, and waits until that ends, or its owner asks it to stop or is gone.

It runs as a script and imports nothing of lastbit, so that it starts at once. `kept.py` is the owner's side.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from io import FileIO
from typing import Any

MARK = "LASTBIT_KEEPER"  # in the environment, where every descendant inherits it
TICK = 0.1  # seconds between two looks at the owner
_POLITE, _PATIENCE = 0.5, 3.0  # seconds until a process is killed, and until one that stays is given up
_PR_SET_CHILD_SUBREAPER = 36


def open_scratch(path: str, mode: str = "r+") -> FileIO:
    """A private file that several processes open. Windows keeps it in memory, and removes it after them."""
    more = getattr(os, "O_TEMPORARY", 0) | getattr(os, "O_SHORT_LIVED", 0)
    return FileIO(path, mode, opener=lambda name, flags: os.open(name, flags | more, 0o600))


def remove(path: str) -> None:
    """A file or a folder, if the system allows it."""
    if os.path.isdir(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        os.unlink(path)


def _adopt_orphans() -> bool:
    """Linux can hand us each descendant whose parent ends. Elsewhere an orphan is known by its mark."""
    if sys.platform == "linux":
        with suppress(ImportError, OSError, TypeError):
            import ctypes

            return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0) == 0)
    return False


def _wait(child: "subprocess.Popen[bytes]", adopting: bool) -> None:
    if not adopting:
        child.wait()
    while child.returncode is None:  # an adopted process stays a zombie until we wait for it
        pid, status = os.wait()
        if pid == child.pid:
            child.returncode = os.waitstatus_to_exitcode(status)


def _lives(process: Any) -> bool:
    import psutil

    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def _descendants(since: float | None) -> set[Any]:
    """With `since`, also the marked processes that started after that time, and their descendants."""
    import psutil

    me = psutil.Process()
    found = set(me.children(recursive=True))
    if since is not None:
        ours = {me.pid, me.ppid()}  # in a Windows venv, a launcher with our mark stands above us
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                young = process.pid not in ours and process.create_time() >= since
                if young and process.environ().get(MARK) == os.environ[MARK]:
                    found |= {process, *process.children(recursive=True)}
    return found


def _end_all(since: float | None) -> None:
    """SIGTERM comes first, so that multiprocessing's tracker can free the shared memory of the others."""
    import psutil

    start, known = time.monotonic(), set[Any]()
    while (spent := time.monotonic() - start) < _PATIENCE:
        new = _descendants(since) - known
        known |= new
        living = set(filter(_lives, known))
        if not living and not new:  # one that has just ended may have left a child that we did not see
            return
        for process in living if spent > _POLITE else new:
            with suppress(psutil.Error):
                (process.kill if spent > _POLITE else process.terminate)()
        time.sleep(0.01)


def _keep(owner: int, command: list[str], note: FileIO) -> None:
    """The owner writes to `note` to ask for the end. We leave the command's exit status in it."""
    adopting = bool(command) and _adopt_orphans()
    child = subprocess.Popen(command, start_new_session=True) if command else None
    # With no command, the end of standard input tells at once that the owner has gone.
    waiter = threading.Thread(target=lambda: _wait(child, adopting) if child else os.read(0, 1))
    waiter.start()
    import psutil  # only now, so that the command need not wait for it

    with suppress(psutil.NoSuchProcess):
        watched = psutil.Process(owner)
        while waiter.is_alive() and _lives(watched) and not os.fstat(note.fileno()).st_size:
            waiter.join(TICK)
    if child and child.returncode is not None:
        note.write(b"%d" % child.returncode)
    # The owner may start a marked process before we have started, but not long before.
    _end_all(None if adopting else psutil.Process().create_time() - 2)
    if adopting:  # in a container, the first process may never wait for the zombies that we would leave it
        waiter.join(TICK)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _main(owner: int, command: list[str], note: str, litter: list[str], path: list[str]) -> None:
    sys.path += path
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):  # meant for the owner, whom we must outlive
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: None)
    try:
        with suppress(FileNotFoundError), open_scratch(note) as file:  # on Windows it goes with the owner
            remove(note)
            _keep(owner, command, file)
    except Exception:
        sys.excepthook(*sys.exc_info())
    for one in litter:
        remove(one)
    os._exit(0)


if __name__ == "__main__":
    _main(**json.loads(sys.argv[1]))
