"""Calls that are recorded once and then repeated without Python, as a CUDA graph is.

A recording holds what the call allocated and which tasks it ran on which views. It serves every later call
whose arrays have the same dtypes and layouts. So what is recorded must not look at an array's values itself:
where values matter a task says so by its status, and the call then goes the long way.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from ..call import Array, Shape
from ..formats import NAMES
from ..launch import tables
from ..launch.thread_pool import builtin
from ..threads import on_change
from . import pool
from .cpu import Cpu
from .machine import address_of, extent, read_only, restride

_MOST_RECORDINGS = 1024
_MOST_SPARE_BYTES = 2**26  # of arrays that are no result. A repeat holds them all at once.
_LONG = 2**16  # bytes that a call touches, from which it lets other Python threads run

_recordings: dict[Hashable, dict[bytes, tuple[Any, ...]]] = {}
on_change.append(_recordings.clear)


@cache
def _compiled(name: str) -> Callable[..., Any]:
    # In an object of each of these types the value follows the header.
    sizes = {float: 8, complex: 16} | {fmt.dtype.type: fmt.dtype.itemsize for fmt in NAMES.values()}
    numbers = np.array([(id(kind), size) for kind, size in sizes.items()], np.int64)
    return builtin("repeating", name, numbers, _recordings, None, np.ndarray, int)


def repeater() -> Callable[[Hashable, tuple[Any, ...], Any], Any]:
    """`repeat(subject, operands, out)`: the results of a recorded call, or None."""
    return _compiled("repeat")


class _Unrepeatable(Exception):
    pass


def _holds(base: Array, x: Array) -> bool:
    low, high = extent(base)
    return bool(base.size) and low <= address_of(x) - address_of(base) < high


def _view(shape: Shape, strides: Shape, x: Array) -> Any:
    return read_only(restride(x, shape, strides))


class _Recorder(Cpu):
    def __init__(self, given: Sequence[Any]) -> None:
        self.given, self.spoiled = given, False
        self.made: list[tuple[Array, Callable[..., Array]]] = []
        self.launches: list[tuple[int, int, tuple[Array, ...], tuple[Array, ...]]] = []
        self.kept: list[object] = [getattr(x, "dtype", None) for x in given]  # a key has their addresses

    def _new(self, maker: Callable[..., Array], shape: Shape, dtype: np.dtype[Any]) -> Array:
        x = maker(shape, dtype)
        if not self.spoiled:
            self.made.append((x, np.empty if maker is pool.empty and x.nbytes < pool.LARGE else maker))
        return x

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return self._new(pool.empty, shape, dtype)

    def zeros(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return self._new(np.zeros, shape, dtype)

    def unrepeatable(self) -> None:
        self.spoiled = True

    def get(self, x: Any) -> Array:
        self.unrepeatable()
        return super().get(x)

    def run(self, task: int, constants: tuple[Array, ...], operands: tuple[Any, ...], parts: int) -> int:
        status = super().run(task, constants, operands, parts)
        self.spoiled |= bool(status)
        if not self.spoiled:
            self.launches.append((task, parts, constants, operands))
        return status

    def _place(self, x: Array) -> tuple[int, int]:
        """The base in which the array lies, and its offset there."""
        bases = {tables.FIRST_GIVEN + k: y for k, y in enumerate(self.given) if type(y) is np.ndarray}
        numbers = len(bases) < sum(y is not None for y in self.given)
        bases |= {tables.FIRST_MADE + k: y for k, (y, _) in enumerate(self.made)}
        found = [k for k, y in bases.items() if x is y] or [k for k, y in bases.items() if _holds(y, x)]
        if len({address_of(bases[k]) for k in found}) == 1:
            return found[0], address_of(x) - address_of(bases[found[0]])
        if found or not numbers or extent(x) != (0, x.itemsize):
            raise _Unrepeatable
        return self._constant(x)  # a number among the operands, which the key holds

    def _constant(self, x: Array) -> tuple[int, int]:
        self.kept.append(x)
        return tables.ABSOLUTE, address_of(x)

    def recording(self, results: Any) -> tuple[Any, ...]:
        makers: list[tuple[Any, ...]] = [(maker, x.shape, x.dtype) for x, maker in self.made]
        sources, chosen, steps = [-1] * len(makers), [], []
        spare = {id(x): x.nbytes for x, _ in self.made}
        for x in results if isinstance(results, tuple) else (results,):
            base, offset = self._place(x)
            if x is self.given[-1]:
                chosen.append(-1)
            elif spare.pop(id(x), None) is not None:
                chosen.append(base - tables.FIRST_MADE)
            elif tables.FIRST_GIVEN <= base < tables.FIRST_MADE and not offset and not x.flags.writeable:
                whole = self.given[base - tables.FIRST_GIVEN]
                same = (x.shape, x.strides) == (whole.shape, whole.strides)
                chosen.append(len(makers))
                makers.append((read_only if same else partial(_view, x.shape, x.strides),))
                sources.append(base - tables.FIRST_GIVEN)
            else:
                raise _Unrepeatable
        touched = 0
        for task, parts, constants, operands in self.launches:
            places = [*map(self._constant, constants), *map(self._place, operands)]
            if len(places) > tables.MOST_ARRAYS:
                raise _Unrepeatable
            steps += [task, parts, len(places)]
            for place, x in zip(places, constants + operands, strict=True):
                steps += [*place, x.ndim, *x.shape, *x.strides]
            touched += sum(x.nbytes for x in operands)
        if len(makers) > tables.MOST_MADE or sum(spare.values()) > _MOST_SPARE_BYTES:
            raise _Unrepeatable
        head = [len(results) if isinstance(results, tuple) else 0, len(self.launches), touched >= _LONG]
        return np.array([*head, *sources, *chosen, *steps], np.int64), tuple(makers), self.kept


def record(subject: Hashable, operands: tuple[Any, ...], out: Any, run: Callable[[Cpu], Any]) -> Any:
    """`run(machine)`, which gives an array or a tuple. `subject` must cover all else that it depends on."""
    key = _compiled("key_of")(subject, operands, out)
    swapped = any(isinstance(x, np.ndarray) and not x.dtype.isnative for x in operands)
    if key is None or swapped or key in _recordings.get(subject, ()):
        return run(Cpu())
    recorder = _Recorder((*operands, out))
    results = run(recorder)
    if not recorder.spoiled:
        if sum(map(len, list(_recordings.values()))) >= _MOST_RECORDINGS:
            _recordings.clear()
        with suppress(_Unrepeatable):
            _recordings.setdefault(subject, {})[key] = recorder.recording(results)
    return results
