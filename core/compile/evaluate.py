"""Lanes evaluated by NumPy: the plain Python body that the CUDA simulator runs."""

import ctypes
import operator
import threading
from collections.abc import Callable, Iterable, Sequence
from ctypes.util import find_library
from functools import cache, partial
from typing import Any

import numpy as np

from .lanes import DTYPES, Lanes, ordered

_ATOMIC = threading.Lock()  # the simulator's threads are Python's
_PLAIN: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "sqrt": np.sqrt,
    "rint": np.rint,
    "where": lambda mask, yes, no: yes if mask else no,
    "ready": lambda *_: None,
    "ptx": lambda exact, *_: exact,
}


@cache
def _fma(type: str) -> Any:
    function = getattr(ctypes.PyDLL(find_library("m")), "fma" if type == "f64" else "fmaf")
    function.restype = np.ctypeslib.as_ctypes_type(DTYPES[type])
    function.argtypes = [function.restype] * 3
    return function


def _atomic(op: str, address: Any, value: Any) -> None:
    cell = np.frombuffer((ctypes.c_char * value.itemsize).from_address(int(address)), value.dtype)
    with _ATOMIC:
        (np.add if op == "add" else np.maximum)(cell, value, out=cell)


def evaluator(roots: Sequence[Lanes], given: Iterable[int]) -> Callable[[dict[int, Any]], list[Any]]:
    """Gives the roots for one element, from the values that are `given`, as NumPy scalars by node `id`."""
    known, constants = set(given), {}
    steps: list[tuple[int, Callable[..., Any], list[int] | None]] = []
    for node in ordered(roots, known):
        if node.op == "constant":
            with np.errstate(all="ignore"):
                constants[id(node)] = DTYPES[node.type].type(node.detail)
        elif node.op == "branch":
            steps.append((id(node), partial(_branch, node, evaluator(node.detail, known)), None))
        else:
            steps.append((id(node), _PLAIN.get(node.op) or _step(node), list(map(id, node.args))))
        known.add(id(node))

    def evaluate(values: dict[int, Any]) -> list[Any]:
        values |= constants
        read = values.__getitem__
        with np.errstate(all="ignore"):
            for place, step, args in steps:
                values[place] = step(values) if args is None else step(*map(read, args))
        return [values[id(root)] for root in roots]

    return evaluate


def _branch(node: Lanes, rare: Callable[[dict[int, Any]], list[Any]], values: dict[int, Any]) -> list[Any]:
    mask, *usual = (values[id(arg)] for arg in node.args)
    return usual if mask else rare(values)


def _read(address: int, dtype: np.dtype[Any], count: int) -> Any:
    return np.frombuffer(ctypes.string_at(address, dtype.itemsize * count), dtype)


def _store(address: Any, *values: Any) -> None:
    data = np.array(values).tobytes()
    ctypes.memmove(int(address), data, len(data))


def _step(node: Lanes) -> Callable[..., Any]:
    """The node's value as a function of its arguments' values."""
    dtype: Any = DTYPES.get(node.type)
    match node.op:
        case "div":
            return operator.truediv if node.type[0] == "f" else operator.floordiv
        case "fma":
            return lambda *args: dtype.type(_fma(node.type)(*args))
        case "to":
            return operator.methodcaller("astype", dtype)
        case "view":
            return operator.methodcaller("view", dtype)
        case "item":
            return operator.itemgetter(node.detail)
        case "lookup":
            return np.frombuffer(node.detail, dtype).__getitem__
        case "element":
            return lambda table, i: _read(int(table) + dtype.itemsize * int(i), dtype, 1)[0]
        case "row":
            part = DTYPES[node.detail]
            return lambda table, i: _read(int(table) + 4 * part.itemsize * int(i), part, 4)
        case "load":
            return lambda address: _read(int(address), DTYPES[node.detail[0]], node.detail[1])
        case "store":
            return _store
        case "atomic":
            return lambda mask, *args: _atomic(node.detail, *args) if mask else None
    raise NotImplementedError(node.op)
