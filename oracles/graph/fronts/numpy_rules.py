"""NumPy's functions on nodes. A rule takes its function's arguments, with nodes for the tracers."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ....core import formats
from ....core.formats import BOOL, F16, F32, F64, INT64, Format
from .. import nodes
from ..nodes import Node, Term, broadcast, cast, where
from . import arithmetic, indexing, products, reductions, shapes, sorting
from .arithmetic import compute, converted, sqrt, truth
from .recording import Refused, value
from .shapes import Axes, axes_of, axis_of, flat, integers, squeeze
from .slots import View

Rule = Callable[..., Any]
# The reference may refill a scratch array after it has used it. A larger one is taken to be a weight.
LARGEST_COPIED = 1 << 16


def _format(dtype: Any) -> Format:
    if (fmt := formats.of(np.dtype(dtype))).kind == "complex":
        raise Refused("complex numbers are not supported")
    return fmt


def as_node(x: Any) -> Node:
    if isinstance(x, Node):
        return x
    if isinstance(x, list | tuple) and any(isinstance(own, Node | list | tuple) for own in x):
        return _stack(x)
    array = np.asarray(x)
    fmt = _format(array.dtype)
    if not isinstance(x, np.ndarray) and not array.ndim:
        return nodes.scalar(float(array), fmt)
    return nodes.constant(array.astype(fmt.dtype, copy=array.size <= LARGEST_COPIED))


def _term(x: Any) -> Term:
    """A Python number has no dtype of its own."""
    return x if type(x) in (bool, int, float) else as_node(x)


def promoted(*given: Any) -> Format:
    return _format(np.result_type(*(x.fmt.dtype if isinstance(x, Node) else x for x in map(_term, given))))


def _loop(ufunc: np.ufunc, terms: Sequence[Term], dtype: Any = None) -> Format:
    """The format in which NumPy takes these operands."""
    given = [
        x.fmt.dtype if isinstance(x, Node) else np.dtype(bool) if type(x) is bool else type(x) for x in terms
    ]
    asked: Any = {} if dtype is None else {"signature": (*[None] * ufunc.nin, np.dtype(dtype))}
    return _format(
        ufunc.resolve_dtypes((*given, None), casting="unsafe" if asked else "same_kind", **asked)[0]
    )


def _elementwise(ufunc: np.ufunc, *given: Any, dtype: Any = None, casting: str = "") -> Node:
    name = {"float_power": "power", "radians": "deg2rad", "degrees": "rad2deg"}.get(
        ufunc.__name__, ufunc.__name__
    )
    if name not in arithmetic.NAMES and name not in ("matmul", "vecdot"):
        raise Refused()
    terms = list(map(_term, given))
    fmt = _loop(ufunc, terms, dtype)
    if name == "vecdot":
        return products.einsum("...i,...i", list(map(as_node, given)), fmt)
    if name == "matmul":
        return products.matmul(as_node(given[0]), as_node(given[1]), fmt)
    if name.startswith("logical"):
        return compute(name, BOOL, *map(truth, terms))
    if name == "reciprocal" and not fmt.floating:
        return compute("trunc_divide", fmt, 1, *terms)
    found = compute(name, fmt, *terms)
    return (
        where(arithmetic.isnan(x := as_node(given[0])), x, found)
        if name == "sign" and fmt.floating
        else found
    )


def _accumulator(x: Node, dtype: Any) -> Format:
    if dtype is not None or x.fmt.floating:
        return x.fmt if dtype is None else _format(dtype)
    return formats.find("uint64") if x.fmt.name.startswith("u") else INT64


def _sum(function: Rule, neutral: float, join: str) -> Rule:
    def rule(x: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, **more: Any) -> Node:
        x = as_node(x)
        axes, fmt, initial = axes_of(axis, x.ndim), _accumulator(x, dtype), more.pop("initial", None)
        found: Node = function(_masked(x, neutral, **more), axes, fmt)
        found = found if initial is None else compute(join, fmt, found, _term(initial))
        return found if keepdims else squeeze(found, axes)

    return rule


def _masked(x: Node, neutral: Term, where: Any = True) -> Node:
    return x if where is True else nodes.where(as_node(where), x, neutral, x.fmt)


def _reduction(function: Rule, x: Any, axis: Axes = None, *, keepdims: bool = False, **more: Any) -> Node:
    x = as_node(x)
    found: Node = function(x, axes := axes_of(axis, x.ndim), **more)
    return found if keepdims else squeeze(found, axes)


def _extreme(least: bool, x: Node, axes: Sequence[int], initial: Any = None, **more: Any) -> Node:
    if initial is None:
        return reductions.extreme(x, axes, least, **more)
    found = reductions.extreme(_masked(x, _term(initial), **more), axes, least)
    return compute("minimum" if least else "maximum", x.fmt, found, _term(initial))


def _real(x: Node, dtype: Any = None) -> Node:
    return cast(x, _format(dtype) if dtype is not None else x.fmt if x.fmt.floating else F64)


def _mean(x: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
    """NumPy widens float16 for a mean, but not for a variance, and never bfloat16."""
    x = _real(as_node(x), dtype)
    wide = cast(x, F32) if x.fmt is F16 and dtype is None else x
    return cast(_reduction(reductions.mean, wide, axis, keepdims=keepdims), x.fmt)


def _var(
    x: Any, axis: Axes = None, dtype: Any = None, *, ddof: float = 0, correction: float = 0, **more: Any
) -> Node:
    x = _real(as_node(x), dtype)
    return _reduction(lambda x, axes: reductions.moments(x, axes, ddof or correction)[2], x, axis, **more)


def _norm(x: Node, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Node:
    x = cast(x, F64) if x.fmt.dtype.kind != "f" else x  # bfloat16 too
    if ord not in (None, "fro") and len(axes_of(axis, x.ndim)) != 1:
        raise Refused("of the matrix norms, only Frobenius's is supported")
    return _reduction(reductions.norm, x, axis, keepdims=keepdims, order=2 if ord in (None, "fro") else ord)


def _place(least: bool, x: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    found = reductions.place_of_extreme(x, None if axis is None else axis_of(axis, x.ndim), least)
    return found if keepdims else squeeze(found, axis)


def _along(x: Any, axis: int | None) -> tuple[Node, int]:
    x = as_node(x)
    return (flat(x), 0) if axis is None else (x, axis_of(axis, x.ndim))


def _scan(function: Rule, x: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return function(*_along(x, axis), _accumulator(x, dtype))


def by_ufunc(ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    if method == "__call__":
        return _elementwise(ufunc, *args, **kwargs)
    if method == "outer":
        a, b = map(as_node, args)
        return _elementwise(ufunc, nodes.reshape(a, a.shape + (1,) * b.ndim), b, **kwargs)
    name = _UFUNC_METHODS.get(f"{ufunc.__name__}.{method}")
    if name is None:
        raise Refused()
    return FUNCTIONS[name](
        *args, **{"axis": 0} | {k: x for k, x in kwargs.items() if k != "dtype" or x is not None}
    )


_UFUNC_METHODS = {
    **{"add.reduce": "sum", "multiply.reduce": "prod", "maximum.reduce": "max", "minimum.reduce": "min"},
    **{"logical_and.reduce": "all", "logical_or.reduce": "any"},
    **{"add.accumulate": "cumsum", "multiply.accumulate": "cumprod"},
}


def _joining(join: Rule, parts: Any, axis: int | None = 0, dtype: Any = None) -> Any:
    parts = [shapes.select(parts, 0, k) for k in range(parts.shape[0])] if isinstance(parts, Node) else parts
    parts = [as_node(x) if axis is not None else flat(as_node(x)) for x in parts]
    return join(parts, axis or 0, promoted(*parts) if dtype is None else _format(dtype))


_stack: Callable[..., Node] = partial(_joining, shapes.stack)
_concatenate = partial(_joining, shapes.join)


def _at_least(ndim: int, x: Any) -> Node:
    x = as_node(x)
    return nodes.reshape(x, (1,) * (ndim - x.ndim) + x.shape)


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Node:
    fmt = as_node(fill_value).fmt if dtype is None else _format(dtype)
    return shapes.expand(converted(_term(fill_value), fmt), integers(shape))


def _full_like(x: Node, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Node:
    return _full(x.shape if shape is None else shape, fill_value, x.fmt.dtype if dtype is None else dtype)


def _filled(function: Rule, fill: float, first: Any, *args: Any, **kwargs: Any) -> Any:
    return function(first, fill, *args, **kwargs)


def _where(condition: Any, *sides: Any) -> Any:
    if not sides:
        return tuple(indexing.nonzero(condition))
    return where(truth(as_node(condition)), _term(sides[0]), _term(sides[1]), promoted(*sides))


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Node:
    bounds = [min if a_min is None else a_min, max if a_max is None else a_max]
    samples = [np.zeros((), own.fmt.dtype) if isinstance(own, Node) else own for own in (x, *bounds)]
    fmt = _format(np.clip(*samples).dtype)  # it has rules of its own for bfloat16
    low, high = (None if own is None else converted(_term(own), fmt) for own in bounds)
    return arithmetic.clamp(converted(_term(x), fmt), low, high)


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Node:
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(integers, axes)
    return products.tensordot(as_node(a), as_node(b), left, right, promoted(a, b))


def _dot(a: Any, b: Any, axis: int = -2) -> Node:
    a, b = as_node(a), as_node(b)
    if not a.ndim or not b.ndim:
        return _elementwise(np.multiply, a, b)
    return _tensordot(a, b, (-1, max(axis, -b.ndim)))


def _einsum(equation: str, *given: Any, dtype: Any = None, optimize: Any = False) -> Node:
    if not isinstance(equation, str):
        raise Refused("give its subscripts as a string")
    return products.einsum(
        equation, list(map(as_node, given)), promoted(*given) if dtype is None else _format(dtype)
    )


def _pad(x: Node, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Node:
    widths, fills = (np.broadcast_to(own, (x.ndim, 2)).tolist() for own in (pad_width, constant_values))
    for axis, ((before, after), fill) in enumerate(zip(widths, fills, strict=True)):
        x = shapes.pad(x, axis, before, after, mode, fill)
    return x


def _indexed(function: Rule, x: Any, indices: Any, axis: int | None = None) -> Any:
    x, axis = _along(x, axis)
    return function(x, indexing.wrapped(as_node(indices), x.shape[axis]), axis)


def _put_along(x: Node, indices: Any, values: Any, axis: int) -> Node:
    axis = axis_of(axis, x.ndim)
    index = indexing.wrapped(as_node(indices), x.shape[axis])
    shape = (*x.shape[:axis], index.shape[axis], *x.shape[axis + 1 :])
    return indexing.put_along(x, index, broadcast(converted(_term(values), x.fmt), shape), axis)


def _sort(
    which: int, x: Any, axis: int | None = -1, kind: str | None = None, stable: bool | None = None
) -> Node:
    order: sorting.Order = "stable" if stable or kind in ("stable", "mergesort") else "sorted"
    return sorting.ranked(*_along(x, axis), order=order)[which]


def _diff(x: Node, n: int = 1, axis: int = -1) -> Node:
    for _ in range(n):
        x = _elementwise(
            np.not_equal if x.fmt is BOOL else np.subtract,
            shapes.part(x, axis, 1),
            shapes.part(x, axis, 0, -1),
        )
    return x


def _isclose(a: Any, b: Any, *args: Any, **kwargs: Any) -> Node:
    return arithmetic.isclose(_real(as_node(a)), _real(as_node(b)), *args, **kwargs)


def _holds(test: Node) -> bool:
    return bool(value(_reduction(reductions.all_of, test)))


def _reshape(x: Node, shape: Any, order: str = "C") -> Node:
    if order != "C":
        raise Refused("only C order is supported")
    return shapes.reshape(x, integers(shape))


def _split(even: bool, x: Node, indices_or_sections: Any, axis: int = 0) -> list[View]:
    n, cuts = x.shape[axis], indices_or_sections
    if isinstance(cuts, int | np.integer):
        if even and n % cuts:
            raise ValueError("array split does not result in an equal division")
        runs = shapes.runs(n // int(cuts) + (k < n % int(cuts)) for k in range(cuts))
    else:
        runs = list(pairwise([0, *(value(cuts) if isinstance(cuts, Node) else cuts), n]))
    return [partial(shapes.part, axis=axis, start=start, stop=stop) for start, stop in runs]


VIEWS: dict[str, Rule] = {
    "reshape": _reshape,
    "ravel": lambda x, order="C": _reshape(x, -1, order),
    **dict.fromkeys(("transpose", "permute_dims"), lambda x, axes=None: shapes.transpose(x, axes)),
    "matrix_transpose": nodes.transposed,
    "swapaxes": lambda x, axis1, axis2: shapes.swap(x, axis1, axis2),
    "moveaxis": lambda x, source, destination: shapes.move(x, source, destination),
    "squeeze": lambda x, axis=None: squeeze(x, axis),
    "expand_dims": lambda x, axis: shapes.unsqueeze(x, axis),
    "broadcast_to": lambda x, shape: shapes.expand(x, integers(shape)),
    "flip": lambda x, axis=None: shapes.flip(x, axis),
    "diagonal": lambda x, offset=0, axis1=0, axis2=1: shapes.diagonal(x, offset, axis1, axis2),
    **{"atleast_1d": partial(_at_least, 1), "atleast_2d": partial(_at_least, 2), "real": lambda x: x},
}
SPLITS: dict[str, Rule] = {"split": partial(_split, True), "array_split": partial(_split, False)}
# These change their first argument.
WRITES: dict[str, Rule] = {
    "copyto": lambda x, src, where=True: _masked(converted(_term(src), x.fmt), x, where),
    "put_along_axis": _put_along,
    "fill_diagonal": lambda x, val: indexing.put(x, [shapes.places(min(x.shape))] * x.ndim, _term(val)),
}
FUNCTIONS: dict[str, Rule] = {
    **{name: partial(_filled, _full, fill) for name, fill in (("zeros", 0.0), ("ones", 1.0), ("empty", 0.0))},
    **{
        f"{name}_like": partial(_filled, _full_like, fill)
        for name, fill in (("zeros", 0), ("ones", 1), ("empty", 0))
    },
    **{"full": _full, "full_like": _full_like, "copy": lambda x, order="K": x},
    **{
        name: partial(lambda name, *args, **kwargs: as_node(getattr(np, name)(*args, **kwargs)), name)
        for name in ("arange", "eye")
    },
    **{"shape": lambda x: x.shape, "ndim": lambda x: x.ndim, "iscomplexobj": lambda x: False},
    "size": lambda x, axis=None: x.size if axis is None else x.shape[axis],
    "result_type": lambda *given: np.result_type(*(x.fmt.dtype if isinstance(x, Node) else x for x in given)),
    "astype": lambda x, dtype, copy=True: cast(x, _format(dtype)),
    **{"where": _where, "clip": _clip, "isclose": _isclose, "diff": _diff},
    **dict.fromkeys(("round", "around"), arithmetic.rounded),
    "nan_to_num": lambda x, **fills: arithmetic.nan_to_num(x, **fills),
    "isposinf": lambda x: arithmetic.equal(x, math.inf),
    "isneginf": lambda x: arithmetic.equal(x, -math.inf),
    "allclose": lambda *args, **kwargs: _holds(_isclose(*args, **kwargs)),
    "array_equal": lambda a, b: as_node(a).shape == as_node(b).shape and _holds(_elementwise(np.equal, a, b)),
    **{"sum": _sum(reductions.summed, 0, "add"), "prod": _sum(reductions.product, 1, "multiply")},
    "nansum": lambda x, *args, **kwargs: FUNCTIONS["sum"](where(arithmetic.isnan(x), 0, x), *args, **kwargs),
    **{"mean": _mean, "var": _var, "std": lambda *args, **kwargs: sqrt(_var(*args, **kwargs))},
    **dict.fromkeys(("max", "amax"), partial(_reduction, partial(_extreme, False))),
    **dict.fromkeys(("min", "amin"), partial(_reduction, partial(_extreme, True))),
    **{"argmax": partial(_place, False), "argmin": partial(_place, True), "linalg.norm": _norm},
    **{"sort": partial(_sort, 0), "argsort": partial(_sort, 1)},
    **{"any": partial(_reduction, reductions.any_of), "all": partial(_reduction, reductions.all_of)},
    "count_nonzero": partial(_reduction, lambda x, axes: nodes.total(truth(x), axes)),
    **{
        "cumsum": partial(_scan, reductions.running_sum),
        "cumprod": partial(_scan, reductions.running_product),
    },
    **{"dot": _dot, "inner": partial(_dot, axis=-1), "tensordot": _tensordot, "einsum": _einsum},
    "vdot": lambda a, b: _dot(flat(as_node(a)), flat(as_node(b))),
    "outer": lambda a, b: by_ufunc(np.multiply, "outer", flat(as_node(a)), flat(as_node(b))),
    "trace": lambda x, *args, **kwargs: FUNCTIONS["sum"](VIEWS["diagonal"](x, *args, **kwargs), -1),
    **{"concatenate": _concatenate, "stack": _stack, "pad": _pad},
    "vstack": lambda parts: _concatenate([_at_least(2, x) for x in parts]),
    "hstack": lambda parts: _concatenate([_at_least(1, x) for x in parts], int(as_node(parts[0]).ndim > 1)),
    "append": lambda x, values, axis=None: _concatenate([x, values], axis),
    "roll": lambda x, shift, axis=None: shapes.roll(x, shift, axis),
    "tile": lambda x, reps: shapes.tile(x, integers(reps)),
    "repeat": lambda x, repeats, axis=None: indexing.repeat_each(
        as_node(x), int(repeats) if isinstance(repeats, int | np.integer) else as_node(repeats), axis
    ),
    **{"tril": lambda x, k=0: shapes.tril(x, k), "triu": lambda x, k=0: shapes.triu(x, k)},
    "diag": lambda x, k=0: shapes.from_diagonal(x, k) if x.ndim == 1 else shapes.diagonal(x, k),
    "take": partial(_indexed, indexing.take),
    "take_along_axis": lambda x, indices, axis=-1: _indexed(indexing.take_along, x, indices, axis),
    "nonzero": lambda x: tuple(indexing.nonzero(x)),
    "flatnonzero": lambda x: indexing.nonzero(flat(x))[0],
}
