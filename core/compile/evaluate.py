"""Lanes evaluated by NumPy: the plain Python body that the CUDA simulator runs."""

import ctypes
import operator
import threading
from collections.abc import Callable, Sequence
from ctypes.util import find_library
from functools import cache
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
    function = getattr(ctypes.CDLL(find_library("m")), "fma" if type == "f64" else "fmaf")
    function.restype = np.ctypeslib.as_ctypes_type(DTYPES[type])
    function.argtypes = [function.restype] * 3
    return function


def _atomic(op: str, address: Any, value: Any) -> None:
    cell = np.frombuffer((ctypes.c_char * value.itemsize).from_address(int(address)), value.dtype)
    with _ATOMIC:
        (np.add if op == "add" else np.maximum)(cell, value, out=cell)


def evaluate(roots: Sequence[Lanes], values: dict[int, Any]) -> list[Any]:
    """The roots for one element. `values` holds the arguments, as NumPy scalars by node `id`."""
    with np.errstate(all="ignore"):
        for node in ordered(roots, values):
            args = [values[id(arg)] for arg in node.args]
            values[id(node)] = _PLAIN[node.op](*args) if node.op in _PLAIN else _node(node, args, values)
    return [values[id(root)] for root in roots]


def _node(node: Lanes, args: list[Any], values: dict[int, Any]) -> Any:
    match node.op:
        case "constant":
            return DTYPES[node.type].type(node.detail)
        case "div":
            return args[0] / args[1] if node.type[0] == "f" else args[0] // args[1]
        case "fma":
            return DTYPES[node.type].type(_fma(node.type)(*args))
        case "to":
            return args[0].astype(DTYPES[node.type])
        case "view":
            return args[0].view(DTYPES[node.type])
        case "item":
            return args[0][node.detail]
        case "branch":
            return args[1:] if args[0] else evaluate(node.detail, values)
        case "lookup":
            return np.frombuffer(node.detail, DTYPES[node.type])[args[0]]
        case "element":
            size = DTYPES[node.type].itemsize
            found = ctypes.string_at(int(args[0]) + size * int(args[1]), size)
            return np.frombuffer(found, DTYPES[node.type])[0]
        case "row":
            dtype = DTYPES[node.detail]
            size = 4 * dtype.itemsize
            return np.frombuffer(ctypes.string_at(int(args[0]) + size * int(args[1]), size), dtype)
        case "load":
            dtype = DTYPES[node.detail[0]]
            return np.frombuffer(ctypes.string_at(int(args[0]), dtype.itemsize * node.detail[1]), dtype)
        case "store":
            data = np.array(args[1:]).tobytes()
            return ctypes.memmove(int(args[0]), data, len(data))
        case "atomic":
            return _atomic(node.detail, *args[1:]) if args[0] else None
    raise NotImplementedError(node.op)
