"""lastbit's own threads. Numba's abort under two callers on some systems, and hang after a fork on others."""

import ctypes
from collections.abc import Callable
from functools import cache
from importlib import import_module
from itertools import count
from typing import Any

import numpy as np

from ..call import Array
from ..compile.cache import sources
from ..compile.compiler import native
from ..threads import CORES, MAX_THREADS, around_fork
from . import tables

_WORD, _OBJECT = ctypes.c_ssize_t, ctypes.py_object
_FASTCALL = 0x80  # METH_FASTCALL: the function gets its bound object, its arguments' address and their number


def _c_api(name: str, result: Any, *types: Any) -> Any:
    """With a prototype of our own, since other libraries share those of `ctypes.pythonapi`."""
    return ctypes.PYFUNCTYPE(result, *types)((name, ctypes.pythonapi))


def _forever(size: int) -> Array:
    """Zeroed words on a cache line. They are never freed, since a worker outlives the interpreter."""
    start = _c_api("PyMem_RawCalloc", _WORD, _WORD, _WORD)(size + tables.LINE, 8)
    return np.frombuffer(memoryview((ctypes.c_int64 * size).from_address(start + -start % 64)), np.int64)


def _held_lock() -> int:
    lock: int = _c_api("PyThread_allocate_lock", _WORD)()
    _c_api("PyThread_acquire_lock", ctypes.c_int, _WORD, ctypes.c_int)(lock, 1)
    return lock


def _compiled(module: str, function: str, arguments: int) -> int:
    def make() -> Any:
        return getattr(import_module(f".{module}", __package__), function)

    return native(f"thread pool: {function}", sources("core/launch/*.py"), make, arguments)


_STATE = _forever(tables.WORKERS + MAX_THREADS * tables.LINE)
_STATE[: len(tables.C_API)] = [ctypes.cast(_c_api(x, None), ctypes.c_void_p).value for x in tables.C_API]


def builtin(module: str, function: str, *bound: object) -> Callable[..., Any]:
    """A compiled function of this folder as one of Python's, bound to the pool's state and `bound`."""
    definition = _forever(5)  # a PyMethodDef, and then its name
    name = definition[4:].ctypes.data
    ctypes.memmove(name, b"lastbit", 7)
    definition[:3] = name, _compiled(module, function, 3), _FASTCALL
    made: Callable[..., Any] = _c_api("PyCFunction_NewEx", _OBJECT, _WORD, _OBJECT, _WORD)(
        definition.ctypes.data, (_STATE, *bound), 0
    )
    return made


class _Workers:
    def __init__(self) -> None:
        self.forget()
        around_fork(after_in_child=self.forget)

    def forget(self) -> None:
        """A forked process has none of its parent's threads."""
        _STATE[tables.UNCLAIMED :] = 0
        _STATE[tables.FINISHED] = _held_lock()
        self.started, self._numbers = 0, count()

    def start(self, wanted: int) -> None:
        """A thread that the system refuses only leaves more parts to the others."""
        life = _compiled("fork_join", "work", 1)
        while self.started < wanted and (number := next(self._numbers)) < CORES - 1:
            line = _STATE[tables.WORKERS + number * tables.LINE :]
            line[tables.ALARM], line[tables.POOL] = _held_lock(), _STATE.ctypes.data
            _c_api("PyThread_start_new_thread", _WORD, _WORD, _WORD)(life, line.ctypes.data)
            self.started += 1


_WORKERS = _Workers()


@cache
def _launch() -> Callable[..., int]:
    return builtin("fork_join", "launch")


def run_task(task: int, arrays: tuple[Array, ...], parts: int) -> int:
    """`task(id(arrays), part, parts)` for each part, in any order. The result is their statuses, or-ed."""
    if parts > 1 and (wanted := min(parts, CORES) - 1) > _WORKERS.started:
        _WORKERS.start(wanted)
    return _launch()(task, arrays, parts)
