"""Traces NumPy, through the protocols by which it hands its functions over to other arrays."""

import dis
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import index
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ....core import formats
from ....core.call import Array, Shape
from ....core.formats import BOOL
from .. import nodes
from ..arguments import Form
from ..nodes import Node
from . import indexing, shapes
from .arithmetic import converted, truth
from .numpy_rules import FUNCTIONS, SPLITS, VIEWS, WRITES, as_node, by_ufunc
from .recording import Front, Refused, origin, users_frame, value
from .slots import Slot, View, contiguous

_METHODS = (
    *("all", "any", "argmax", "argmin", "argsort", "cumprod", "cumsum", "diagonal", "dot", "max"),
    *("mean", "min", "nonzero", "prod", "ravel", "repeat", "round", "sort", "squeeze", "std", "sum"),
    *("swapaxes", "take", "trace", "var", "copy", "conj", "conjugate"),
)
_ESCAPE = (
    "it takes floats out of the trace; leave out np.asarray, np.array, float() and math functions, and make "
    "an array that is to be filled with np.zeros_like(x, shape=...) or np.zeros(..., like=x)"
)


@contextmanager
def _step(name: str, prefix: str = "numpy.") -> Iterator[None]:
    with nodes.at(origin(name)):
        try:
            yield
        except Refused as refusal:
            refusal.name = prefix + name
            raise


def _unwrapped(x: Any) -> Any:
    if isinstance(x, Tracer):
        return x.slot.node
    return type(x)(map(_unwrapped, x)) if type(x) in (list, tuple) else x


def _wrapped(x: Any) -> Any:
    if isinstance(x, Node):
        return Tracer(Slot(x))
    return type(x)(map(_wrapped, x)) if type(x) in (list, tuple) else x


def _slot(x: Any) -> Slot:
    return x.slot if isinstance(x, Tracer) else Slot(as_node(_unwrapped(x)))


def _stored(out: Any, new: Node, mask: Any = True) -> Any:
    if not isinstance(out, Tracer):
        # After `total += x` the name is bound to what is returned, so the real array can stay as it is.
        frame = users_frame()
        if (
            not frame
            or dis.opname[frame.f_code.co_code[frame.f_lasti]] != "BINARY_OP"
            or out.base is not None
        ):
            raise Refused(_ESCAPE)
        out = Tracer(_slot(out))
    old = out.slot.node
    out.slot.write(new if mask is True else nodes.where(as_node(_unwrapped(mask)), new, old, old.fmt))
    return out


def _called(rule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return rule(*args, **kwargs)
    except TypeError as error:
        raise Refused(f"these arguments are not supported ({str(error).rpartition('() ')[2]})") from None


def _parsed(key: Any, ndim: int) -> tuple[View, list[Node | None], bool]:
    """The view that slices and integers make, the arrays that then index it, and whether those lie apart."""
    items = [
        x if x is None or x is ... or isinstance(x, slice) else _index(x)
        for x in (key if isinstance(key, tuple) else (key,))
    ]
    taken = sum(
        x.ndim if isinstance(x, Node) and x.fmt is BOOL else x is not None and x is not ... for x in items
    )
    if taken > ndim:
        raise IndexError(f"too many indices for an array of {ndim} axes")
    advanced = [
        k for k, x in enumerate(items) if isinstance(x, Node | int)
    ]  # beside an array, integers count
    steps: list[View] = []
    arrays: list[Node | None] = []
    axis = 0
    for x in items:
        if isinstance(x, int):
            steps.append(partial(shapes.select, axis=axis, place=x))
        elif isinstance(x, Node):
            arrays.append(x)
            axis += x.ndim if x.fmt is BOOL else 1
        else:
            if x is None:
                steps.append(partial(shapes.unsqueeze, axes=axis))
            elif x is not ...:
                steps.append(partial(shapes.part, axis=axis, start=x.start, stop=x.stop, step=x.step))
            passed = ndim - taken if x is ... else 1
            arrays += [None] * passed
            axis += passed

    def view(x: Node) -> Node:
        for step in steps:
            x = step(x)
        return x

    return view, arrays, bool(advanced) and advanced[-1] - advanced[0] >= len(advanced)


def _index(x: Any) -> Node | int:
    if isinstance(x, bool | np.bool_):
        raise Refused("True and False are not supported as indices")
    if isinstance(x, list) and not x:
        x = np.zeros(0, int)
    return index(x) if isinstance(x, int | np.integer) else as_node(_unwrapped(x))


class Tracer(NDArrayOperatorsMixin):
    __slots__ = ("slot",)
    device = "cpu"

    def __init__(self, slot: Slot) -> None:
        self.slot = slot

    shape = property(lambda self: self.slot.node.shape)
    ndim = property(lambda self: self.slot.node.ndim)
    size = property(lambda self: self.slot.node.size)
    dtype = property(lambda self: self.slot.node.fmt.dtype)
    itemsize = property(lambda self: self.dtype.itemsize)
    real = property(lambda self: self)
    T = property(lambda self: self.transpose())
    mT = property(lambda self: np.swapaxes(self, -1, -2))

    def __repr__(self) -> str:
        return f"traced array {self.slot.node}"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return partial(getattr(np, name), self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        raise Refused(name=f"ndarray.{name}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        with _step(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"):
            if method == "at":
                return self._at(ufunc, *args)
            (out, *_), mask = (
                kwargs.pop("out", (None,)),
                kwargs.pop("where", True) if method == "__call__" else True,
            )
            found = _called(
                by_ufunc, ufunc, method, *_unwrapped(args), **{k: _unwrapped(x) for k, x in kwargs.items()}
            )
            if out is not None and found.fmt.floating and not formats.of(out.dtype).floating:
                raise ValueError(f"a {found.fmt} result cannot be stored in an array of {out.dtype}")
            return _wrapped(found) if out is None else _stored(out, found, mask)

    @staticmethod
    def _at(ufunc: np.ufunc, x: Any, key: Any, values: Any = None) -> None:
        if not isinstance(x, Tracer) or ufunc not in (np.add, np.subtract):
            raise Refused("" if isinstance(x, Tracer) else _ESCAPE)
        new = _slot(values).node
        x._assign(key, new if ufunc is np.add else -new, add=True)

    def __array_function__(self, func: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = f"{func.__module__}.{func.__name__}".removeprefix("numpy.")
        with _step(func.__name__, f"{func.__module__}."):
            out = kwargs.get("out")
            given, named = _unwrapped(args), {k: _unwrapped(x) for k, x in kwargs.items() if k != "out"}
            if name in ("asarray", "asanyarray", "array", "ascontiguousarray") and isinstance(
                args[0], Tracer
            ):
                return args[0].astype(named.get("dtype") or args[0].dtype, copy=name == "array")
            if name in VIEWS:
                slot = _slot(args[0])
                if name == "ravel" and slot.strides != contiguous(slot.node.shape):
                    slot = Slot(slot.node)
                return Tracer(
                    slot.view(lambda x: _called(VIEWS[name], x, *given[1:], **named), name == "reshape")
                )
            if name in SPLITS:
                return [Tracer(_slot(args[0]).view(view)) for view in _called(SPLITS[name], *given, **named)]
            if name in WRITES:
                _stored(args[0], _called(WRITES[name], *given, **named))
                return None
            if name not in FUNCTIONS:
                raise Refused()
            found = _called(FUNCTIONS[name], *given, **named)
            return _wrapped(found) if out is None else _stored(out, found)

    def __getitem__(self, key: Any) -> "Tracer":
        with _step("getitem", "ndarray."):
            view, arrays, apart = _parsed(key, self.ndim)
            slot = self.slot.view(view)
            if any(arrays):
                return Tracer(Slot(indexing.get(slot.node, arrays, apart)))
            return Tracer(slot if slot.node.ndim or key is ... else Slot(slot.node))  # one element is a copy

    def __setitem__(self, key: Any, values: Any) -> None:
        with _step("setitem", "ndarray."):
            own = values if type(values) in (bool, int, float) else _slot(values).node
            self._assign(key, converted(own, self.slot.node.fmt))

    def _assign(self, key: Any, new: Node, add: bool = False) -> None:
        view, arrays, apart = _parsed(key, self.ndim)
        slot = self.slot.view(view)
        slot.write(
            indexing.put(slot.node, arrays, new, add, apart)
            if any(arrays)
            else slot.node + new
            if add
            else new
        )

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator["Tracer"]:
        return (self[k] for k in range(len(self)))

    def _value(self, name: str) -> Array:
        try:
            return value(self.slot.node)
        except Refused:
            raise Refused(_ESCAPE, name) from None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._value("the conversion to a real array"), dtype)

    def __bool__(self) -> bool:
        return bool(value(truth(self.slot.node)))

    def __float__(self) -> float:
        return float(self._value("the conversion to a float").item())

    def __int__(self) -> int:
        return int(value(nodes.cast(self.slot.node, formats.INT64)).item())

    def __index__(self) -> int:
        if self.ndim or self.slot.node.fmt.kind != "integer":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self)

    def __copy__(self, memo: Any = None) -> "Tracer":
        return Tracer(Slot(self.slot.node))

    __deepcopy__ = __copy__

    def item(self) -> Any:
        return self._value("ndarray.item").item()

    def tolist(self) -> Any:
        return self._value("ndarray.tolist").tolist()

    def astype(self, dtype: Any, order: str = "K", casting: str = "unsafe", copy: bool = True) -> "Tracer":
        with _step("astype", "ndarray."):
            return (
                self
                if not copy and dtype == self.dtype
                else Tracer(Slot(FUNCTIONS["astype"](self.slot.node, dtype)))
            )

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return np.reshape(self, _one_tuple(shape), **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, _one_tuple(axes) if axes and axes[0] is not None else None)

    def clip(self, min: Any = None, max: Any = None, **kwargs: Any) -> Any:
        return np.clip(self, min, max, **kwargs)

    def __pow__(self, exponent: Any) -> Any:
        # `np.power` widens bfloat16, but an older NumPy takes `** 2` for `np.square`, which does not.
        squares = self.dtype.isbuiltin == 2 and type(exponent) in (int, float) and exponent == 2
        if squares and (np.ones(1, self.dtype) ** exponent).dtype == self.dtype:
            return np.square(self)
        return super().__pow__(exponent)

    def flatten(self, order: Any = "C") -> Any:
        return np.ravel(self, order).copy()

    def fill(self, fill: Any) -> None:
        self[...] = fill


def _one_tuple(given: tuple[Any, ...]) -> Shape:
    return shapes.integers(given[0] if len(given) == 1 else given)


class NumpyFront(Front):
    def tracer(self, slot: Slot, form: Form) -> Any:
        return Tracer(slot)

    def slot(self, x: Any) -> Slot | None:
        return _slot(x) if isinstance(x, Tracer | np.ndarray | np.generic | int | float) else None
