"""PyTorch's operators on nodes. A rule takes its operator's arguments, with nodes and formats among them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from .....core import formats
from .....core.formats import BOOL, F64, INT64, Format
from ... import nodes
from ...functions import FUNCTIONS
from ...nodes import Node, Term, broadcast, cast, where, working
from .. import arithmetic, indexing, products, reductions, shapes, sorting
from ..arithmetic import compute, converted, sqrt, truth, widened
from ..recording import value
from ..shapes import Axes, axes_of, axis_of, flat, squeeze
from .backward import BACKWARD
from .images import IMAGES
from .layers import LAYERS, one_format, safe_softmax
from .losses import LOSSES
from .norms import NORMS
from .slopes import computed, times, with_slopes

Rule = Callable[..., Any]
FORMATS = {
    getattr(torch, fmt.name): fmt
    for fmt in formats.FORMATS
    if fmt.kind != "complex" and hasattr(torch, fmt.name)
}
DTYPES = {fmt: dtype for dtype, fmt in FORMATS.items()}


def promoted(*terms: Term | None) -> Format:
    """A tensor with no axes, and after it a number, counts only if it is of a higher kind."""
    found = BOOL
    tensors = [x for x in terms if isinstance(x, Node)]
    numbers = [_format_of(x) for x in terms if x is not None and not isinstance(x, Node)]
    for group in ([x.fmt for x in tensors if x.ndim], [x.fmt for x in tensors if not x.ndim], numbers):
        fmt = reduce(
            lambda a, b: a if a is b else FORMATS[torch.promote_types(DTYPES[a], DTYPES[b])], group or [BOOL]
        )
        found = fmt if (fmt.floating, fmt is not BOOL) > (found.floating, found is not BOOL) else found
    return found


def _format_of(number: float) -> Format:
    return BOOL if isinstance(number, bool) else INT64 if isinstance(number, int) else _real(INT64)


def _real(fmt: Format) -> Format:
    return fmt if fmt.floating else FORMATS[torch.get_default_dtype()]


def _elementwise(name: str, *terms: Term) -> Node:
    fmt = promoted(*terms)
    if name in arithmetic.REAL or name in FUNCTIONS or name == "divide":
        fmt = _real(fmt)
    if name in ("multiply", "divide") and fmt.floating and not isinstance(terms[1], Node):
        # PyTorch keeps this number in float32, though it rounds one that it adds.
        factor = nodes.scalar(terms[1], working(fmt))
        return nodes.apply(arithmetic.SINGLE[name], arithmetic.taken(terms[0], fmt), factor, fmt=fmt)
    return computed(name, fmt, *terms)


def _add(name: str, a: Term, b: Term, alpha: float = 1) -> Node:
    fmt = promoted(a, b)
    return compute(name, fmt, a, b) if alpha == 1 else computed(f"{name}_scaled", fmt, a, b, alpha)


def _divide(a: Term, b: Term, rounding_mode: str | None = None) -> Node:
    if rounding_mode == "trunc" and promoted(a, b).floating:  # the quotient is rounded first
        return nodes.apply("trunc", _elementwise("divide", a, b))
    return _elementwise(f"{rounding_mode}_divide" if rounding_mode else "divide", a, b)


def _clamp(x: Node, low: Term | None = None, high: Term | None = None) -> Node:
    fmt = promoted(x, low, high)
    low, high = (None if own is None else converted(own, fmt) for own in (low, high))
    return arithmetic.clamp(cast(x, fmt), low, high)


def _reduction(
    function: Callable[..., Any], x: Node, dim: Axes = None, keepdim: bool = False, **more: Any
) -> Any:
    axes = axes_of(None if dim == [] else dim, x.ndim)
    found = function(x, axes, **more)
    if isinstance(found, Node):
        return found if keepdim else squeeze(found, axes)
    return tuple(own if keepdim else squeeze(own, axes) for own in found)


def _accumulating(function: Rule, x: Node, axes: Any, dtype: Format | None = None) -> Any:
    return function(x, axes, dtype or (x.fmt if x.fmt.floating else INT64))


def _mean(x: Node, axes: Sequence[int], dtype: Format | None = None) -> Node:
    if not (fmt := dtype or x.fmt).floating:
        raise ValueError(f"a mean needs floats, not {fmt}")
    return cast(reductions.mean(cast(x, working(fmt)), axes), fmt)


def _spread(
    root: bool, both: bool, x: Node, dim: Axes = None, correction: float | None = None, **more: Any
) -> Any:
    def slope(axes: Sequence[int], lost: float, freedom: float, g: Node, x: Node) -> Node:
        """Autograd takes the mean again, in the dtype."""
        if root:
            deviation = cast(sqrt(reductions.moments(widened(x), axes, lost)[2]), x.fmt)
            g = where(arithmetic.equal(deviation, 0), 0, g / (2 * deviation))
        return times(g, 2 / freedom) * (x - _mean(x, axes))

    def function(x: Node, axes: Sequence[int]) -> Any:
        lost = 1 if correction is None else correction
        centre, _, variance = reductions.moments(widened(x), axes, lost)
        found = cast(sqrt(variance) if root else variance, x.fmt)
        if x.fmt.bits < 32 and (freedom := reductions.count(x, axes) - lost) > 0:
            found = with_slopes(found, [x], [partial(slope, axes, lost, freedom)])
        return (found, cast(centre, x.fmt)) if both else found

    return _reduction(function, x, dim, **more)


def _norm(
    x: Node, order: float | None = 2, dim: Axes = None, keepdim: bool = False, dtype: Format | None = None
) -> Node:
    p = 2 if order is None else order

    def slope(axes: Sequence[int], g: Node, x: Node) -> Node:
        size = cast(reductions.norm(widened(x), axes, p), x.fmt)
        own, size = (compute("power", x.fmt, y, p - 1) for y in (abs(x), size))
        return where(arithmetic.equal(x, 0), 0, where(x < 0, -own, own) * (g / size))

    def function(x: Node, axes: Sequence[int]) -> Node:
        found = cast(reductions.norm(widened(x), axes, p), x.fmt)
        stepwise = x.fmt.bits < 32 and p not in (0, 1, math.inf, -math.inf)
        return with_slopes(found, [x], [partial(slope, axes)]) if stepwise else found

    return _reduction(function, cast(x, dtype or x.fmt), dim, keepdim)  # type: ignore[no-any-return]


def _place(least: bool, x: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    found = reductions.place_of_extreme(x, None if dim is None else axis_of(dim, x.ndim), least)
    return found if keepdim else squeeze(found, dim)


def _extreme(least: bool, x: Node, dim: Node | int | None = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Node):
        return _elementwise("minimum" if least else "maximum", x, dim)
    found = _reduction(reductions.extreme, x, dim, keepdim, least=least, first=dim is not None)
    return found if dim is None else (found, _place(least, x, dim, keepdim))


def _sort(x: Node, dim: int = -1, descending: bool = False, stable: bool | None = None) -> tuple[Node, Node]:
    return sorting.ranked(x, axis_of(dim, x.ndim), None, descending, "stable" if stable else "sorted")


def _top(x: Node, k: int, dim: int = -1, largest: bool = True, in_order: bool = True) -> tuple[Node, Node]:
    return sorting.ranked(x, axis_of(dim, x.ndim), range(k), largest, "sorted" if in_order else "unsorted")


def _kth(x: Node, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Node, ...]:
    found = sorting.ranked(x, axis_of(dim, x.ndim), range(k - 1, k))
    return found if keepdim else tuple(squeeze(own, dim) for own in found)


def _median(x: Node, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the middle two."""
    if dim is None:
        return _median(flat(x), 0)[0]
    return _kth(x, ((*x.shape, 1)[axis_of(dim, x.ndim)] + 1) // 2, dim, keepdim)


def _along(function: Rule, x: Node, dim: int, dtype: Format | bool | None = None) -> Any:
    """The private softmax operators take True for float32."""
    fmt = dtype if isinstance(dtype, Format) else working(x.fmt) if dtype else x.fmt
    return function(cast(x, fmt), axes_of(dim, x.ndim))


def _scan(function: Rule, x: Node, dim: int, dtype: Format | None = None) -> Any:
    return _accumulating(function, x, axis_of(dim, x.ndim), dtype)


def _full(shape: Sequence[int], fill: float, dtype: Format | None = None) -> Node:
    return broadcast(converted(fill, dtype or _format_of(fill)), shape)


def _arange(*given: float, dtype: Format | None = None) -> Node:
    start, stop, step = (0, given[0], 1) if len(given) == 1 else (*given, 1)[:3]
    counted = np.arange(math.ceil((stop - start) / step))
    fmt = dtype or promoted(*given)
    if all(float(own).is_integer() for own in (start, step)):
        counted = counted * int(step) + int(start)
        if fmt.floating and max(abs(start), abs(stop)) <= 2**fmt.precision:
            return nodes.constant(counted.astype(fmt.dtype))
        return cast(nodes.constant(counted), fmt)
    return arithmetic.inside(fmt, lambda: start + step * cast(nodes.constant(counted), working(_real(fmt))))


def _linspace(start: float, stop: float, steps: int, dtype: Format | None = None) -> Node:
    fmt = dtype or _real(INT64)
    weights = cast(shapes.places(steps), working(fmt) if fmt.floating else F64) / max(steps - 1, 1)
    return cast(compute("lerp", weights.fmt, start, stop, weights), fmt)


def _eye(n: int, m: int | None = None, dtype: Format | None = None) -> Node:
    return cast(
        arithmetic.equal(shapes.places(n, 1), shapes.places(n if m is None else m)), dtype or _real(INT64)
    )


def _cat(parts: Sequence[Node], dim: int = 0) -> Node:
    return shapes.join([x for x in parts if x.shape != (0,)] or parts, dim, promoted(*parts))


def _pad(x: Node, widths: Sequence[int], mode: Any = "constant", fill: float | None = None) -> Node:
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    for k, (low, high) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis = axis_of(-1 - k, x.ndim)
        if mode in ("constant", "wrap"):
            x = shapes.pad(x, axis, low, high, mode, [fill or 0] * 2)
        elif low or high:  # by an index, so that a gradient's terms may come in any order
            places = np.pad(np.arange(n := x.shape[axis]), (max(low, 0), max(high, 0)), mode)
            x = indexing.take(x, nodes.constant(places[max(-low, 0) :][: n + low + high]), axis)
    return x


def _index_put(add: bool, x: Node, dim: int, index: Node, values: Term, alpha: float = 1) -> Node:
    values = values if alpha == 1 else _elementwise("multiply", values, alpha)
    return indexing.put(x, [*[None] * axis_of(dim, x.ndim), flat(index)], values, add)


def _indexed(rule: Rule, x: Node, dim: int, *args: Any, **kwargs: Any) -> Any:
    """A tensor with no axes is indexed as one of length one."""
    if x.ndim:
        return rule(x, dim, *args, **kwargs)
    found = rule(flat(x), dim, *(flat(y) if isinstance(y, Node) else y for y in args), **kwargs)
    return nodes.reshape(found, ())


def _gather(x: Node, dim: int, index: Node, sparse_grad: bool = False) -> Node:
    if not index.size:
        return _full(index.shape, 0, x.fmt)
    return nodes.reshape(
        indexing.gather(x if x.ndim else flat(x), dim, index if index.ndim else flat(index)), index.shape
    )


def _masked_select(x: Node, mask: Node) -> Node:
    shape = np.broadcast_shapes(x.shape, mask.shape) or (1,)
    return indexing.get(broadcast(x, shape), [broadcast(mask, shape)])


def _masked_scatter(x: Node, mask: Node, source: Node) -> Node:
    shape = np.broadcast_shapes(x.shape, mask.shape)
    (places,) = indexing.nonzero(flat(broadcast(mask, shape)))
    found = indexing.put(flat(broadcast(x, shape)), [places], shapes.part(flat(source), 0, 0, places.size))
    return nodes.reshape(found, shape)


def _running(least: bool, x: Node, dim: int) -> tuple[Node, Node]:
    """Each extreme so far, and its place, which is the last of equals."""
    if not x.ndim:
        return x, _full((), 0)
    axis, keys = axis_of(dim, x.ndim), nodes.detach(-x if least else x)
    places = shapes.places(x.shape[axis], x.ndim - 1 - axis)
    places = where(keys < reductions.scanned(keys, axis, nodes.maximum), 0, places)
    places = reductions.scanned(places, axis, nodes.maximum)
    return nodes.gather(x, places, axis), places


def _matmul(a: Node, b: Node, out_dtype: Format | None = None) -> Node:
    return products.matmul(a, b, out_dtype or one_format(a, b))


def _holds(test: Node) -> bool:
    return bool(value(reductions.all_of(test, range(test.ndim))).item())


def _isclose(a: Node, b: Node, *args: Any) -> Node:
    return arithmetic.isclose(cast(a, _real(a.fmt)), cast(b, _real(b.fmt)), *args)


_RENAMED = {
    **{"mul": "multiply", "neg": "negative", "abs": "absolute", "pow": "power", "sgn": "sign"},
    "special_xlog1py": "xlog1py",
    **{
        "lt": "less",
        "le": "less_equal",
        "gt": "greater",
        "ge": "greater_equal",
        "eq": "equal",
        "ne": "not_equal",
    },
    **{"asin": "arcsin", "acos": "arccos", "atan2": "arctan2"},
    **{"asinh": "arcsinh", "acosh": "arccosh", "atanh": "arctanh", "bitwise_not": "invert"},
    **{f"__{name}__": f"bitwise_{name}" for name in nodes.BITWISE},
    **{"__lshift__": "left_shift", "__rshift__": "right_shift"},
    **{"bitwise_left_shift": "left_shift", "bitwise_right_shift": "right_shift"},
}
_REDUCTIONS: dict[str, Rule] = {
    "sum": partial(_accumulating, reductions.summed),
    "nansum": lambda x, axes, dtype=None: _REDUCTIONS["sum"](where(arithmetic.isnan(x), 0, x), axes, dtype),
    "prod": partial(_accumulating, reductions.product),
    "mean": _mean,
    "amax": reductions.extreme,
    "amin": partial(reductions.extreme, least=True),
    "aminmax": lambda x, axes: (reductions.extreme(x, axes, least=True), reductions.extreme(x, axes)),
    "any": reductions.any_of,
    "all": reductions.all_of,
    "count_nonzero": lambda x, axes: nodes.total(truth(x), axes),
    "logsumexp": lambda x, axes: reductions.logsumexp(cast(x, _real(x.fmt)), axes),
}


def _filling(suffix: str, fill: float) -> dict[str, Rule]:
    return {
        suffix: lambda shape, dtype=None: _full(shape, fill, dtype or _real(INT64)),
        f"{suffix}_like": lambda x, dtype=None: _full(x.shape, fill, dtype or x.fmt),
        f"new_{suffix}": lambda x, shape, dtype=None: _full(shape, fill, dtype or x.fmt),
    }


# By an operator's name, or by that and its overload. One that has no rule is decomposed.
RULES: dict[str, Rule] = {
    **{name: partial(_elementwise, name) for name in arithmetic.NAMES - {"divide", "clip"}},
    **{name: partial(_elementwise, own) for name, own in _RENAMED.items()},
    **{name: partial(_reduction, function) for name, function in _REDUCTIONS.items()},
    **LAYERS,
    **LOSSES,
    **NORMS,
    **IMAGES,
    **BACKWARD,
    **_filling("zeros", 0),
    **_filling("ones", 1),
    **_filling("empty", 0),
    "full": _full,
    "full_like": lambda x, fill, dtype=None: _full(x.shape, fill, dtype or x.fmt),
    "new_full": lambda x, shape, fill, dtype=None: _full(shape, fill, dtype or x.fmt),
    "empty_strided": lambda shape, strides, dtype=None: _full(shape, 0.0, dtype),
    "scalar_tensor": lambda fill, dtype=None: _full((), fill, dtype or _real(INT64)),
    "arange": _arange,
    "linspace": _linspace,
    "eye": _eye,
    **dict.fromkeys(("clone", "_to_copy", "lift_fresh_copy"), lambda x, dtype=None: cast(x, dtype or x.fmt)),
    "copy": lambda x, source, non_blocking=False: shapes.expand(converted(source, x.fmt), x.shape),
    "fill": lambda x, fill: broadcast(converted(fill, x.fmt), x.shape),
    "zero": lambda x: _full(x.shape, 0, x.fmt),
    **{"add": partial(_add, "add"), **dict.fromkeys(("sub", "subtract"), partial(_add, "subtract"))},
    "rsub": lambda a, b, alpha=1: _add("subtract", b, a, alpha),
    "div": _divide,
    "addcmul": lambda x, a, b, value=1: computed("addcmul", promoted(x, a, b), x, a, b, value),
    "addcdiv": lambda x, a, b, value=1: computed("addcdiv", promoted(x, a, b), x, a, b, value),
    **dict.fromkeys(("clamp", "clamp_min"), _clamp),
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "logit": lambda x, eps=None: _elementwise("logit", x if eps is None else _clamp(x, eps, 1 - eps)),
    "round": arithmetic.rounded,
    "nan_to_num": arithmetic.nan_to_num,
    "isposinf": lambda x: arithmetic.equal(x, math.inf),
    "isneginf": lambda x: arithmetic.equal(x, -math.inf),
    "isclose": _isclose,
    "where": lambda c, a=None, b=None: (
        indexing.nonzero(c) if a is None else where(truth(c), a, b, promoted(a, b))
    ),
    "masked_fill": lambda x, mask, fill: where(mask, converted(fill, x.fmt), x),
    **{"max": partial(_extreme, False), "min": partial(_extreme, True)},
    **{"sort": _sort, "topk": _top, "kthvalue": _kth, "median": _median},
    **{"argmax": partial(_place, False), "argmin": partial(_place, True)},
    **{
        "var.correction": partial(_spread, False, False),
        "var_mean.correction": partial(_spread, False, True),
    },
    **{"std.correction": partial(_spread, True, False), "std_mean.correction": partial(_spread, True, True)},
    **dict.fromkeys(("linalg_vector_norm", "norm"), _norm),
    **dict.fromkeys(("softmax", "_softmax"), partial(_along, reductions.softmax)),
    **dict.fromkeys(("log_softmax", "_log_softmax"), partial(_along, reductions.log_softmax)),
    "_safe_softmax": lambda x, dim, dtype=None: safe_softmax(cast(x, dtype or x.fmt), dim),
    "logcumsumexp": lambda x, dim: cast(
        reductions.scanned(widened(x), axis_of(dim, x.ndim), arithmetic.logaddexp), x.fmt
    ),
    **{"cummax": partial(_running, False), "cummin": partial(_running, True)},
    "cumsum": partial(_scan, reductions.running_sum),
    "cumprod": partial(_scan, reductions.running_product),
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot", "vdot"), _matmul),
    "_int_mm": lambda a, b: products.matmul(a, b, formats.find("int32")),
    "einsum": lambda equation, operands, path=None: products.einsum(equation, operands, promoted(*operands)),
    "cat": _cat,
    "stack": lambda parts, dim=0: shapes.stack(parts, dim, promoted(*parts)),
    "roll": lambda x, shifts, dims=(): shapes.roll(x, shifts, dims or None),
    **{"flip": shapes.flip, "repeat": shapes.tile, "tril": shapes.tril, "triu": shapes.triu},
    **{"pad": _pad, "constant_pad_nd": lambda x, widths, fill=0: _pad(x, widths, "constant", fill)},
    **{
        f"{name}_pad{rank}d": partial(_pad, mode=mode)
        for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
        for rank in (1, 2, 3)
    },
    **{"diag_embed": shapes.from_diagonal, "unfold": indexing.windows, "one_hot": indexing.one_hot},
    **dict.fromkeys(
        ("repeat_interleave.self_int", "repeat_interleave.self_Tensor"),
        lambda x, counts, dim=None, output_size=None: indexing.repeat_each(x, counts, dim),
    ),
    **dict.fromkeys(("index", "_unsafe_index"), indexing.get),
    **dict.fromkeys(("index_put", "_unsafe_index_put"), indexing.put),
    "index_select": partial(_indexed, lambda x, dim, index: indexing.take(x, flat(index), dim)),
    "take": lambda x, index: indexing.take(flat(x), indexing.wrapped(index, x.size), 0),
    "embedding": indexing.embedding,
    "gather": _gather,
    **dict.fromkeys(("scatter", "scatter_reduce"), partial(_indexed, indexing.scatter)),
    "scatter_add": partial(_indexed, indexing.scatter, reduce="add"),
    "index_add": partial(_indexed, partial(_index_put, True)),
    **dict.fromkeys(("index_copy", "index_fill"), partial(_indexed, partial(_index_put, False))),
    "masked_select": _masked_select,
    "masked_scatter": _masked_scatter,
    "nonzero": lambda x: nodes.constant(np.argwhere(value(truth(x)))),
    **dict.fromkeys(("item", "_local_scalar_dense"), lambda x: value(x).item()),
    "is_nonzero": lambda x: value(truth(x)).item(),
    "equal": lambda a, b: a.shape == b.shape and _holds(arithmetic.equal(a, b)),
    "allclose": lambda *args: _holds(_isclose(*args)),
}
