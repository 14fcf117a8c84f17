"""PyTorch's operators on nodes. A rule takes its operator's arguments, with nodes and formats among them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .....core import formats
from .....core.formats import F64, INT64, Format
from ... import nodes
from ...functions import FUNCTIONS
from ...nodes import Node, Term, broadcast, cast, where, working
from .. import arithmetic, indexing, products, reductions, shapes
from ..arithmetic import compute, converted, truth
from ..recording import value
from ..shapes import axis_of, flat
from .backward import BACKWARD
from .images import IMAGES
from .layers import LAYERS, one_format
from .losses import LOSSES
from .norms import NORMS
from .promotion import format_of, promoted, real
from .reducing import REDUCING
from .slopes import computed

Rule = Callable[..., Any]


def _elementwise(name: str, *terms: Term) -> Node:
    fmt = promoted(*terms)
    if name in arithmetic.REAL or name in FUNCTIONS or name == "divide":
        fmt = real(fmt)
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


def _repeat(x: Node, counts: Sequence[int]) -> Node:
    """Autograd sums over each new axis by itself."""
    new = len(counts) - x.ndim
    x = shapes.tile(x, counts[new:])
    for count in reversed(counts[:new]):
        x = broadcast(shapes.unsqueeze(x, 0), (count, *x.shape))
    return x


def _full(shape: Sequence[int], fill: float, dtype: Format | None = None) -> Node:
    return broadcast(converted(fill, dtype or format_of(fill)), shape)


def _arange(*given: float, dtype: Format | None = None) -> Node:
    start, stop, step = (0, given[0], 1) if len(given) == 1 else (*given, 1)[:3]
    counted = np.arange(math.ceil((stop - start) / step))
    fmt = dtype or promoted(*given)
    if all(float(own).is_integer() for own in (start, step)):
        counted = counted * int(step) + int(start)
        if fmt.floating and max(abs(start), abs(stop)) <= 2**fmt.precision:
            return nodes.constant(counted.astype(fmt.dtype))
        return cast(nodes.constant(counted), fmt)
    return arithmetic.inside(fmt, lambda: start + step * cast(nodes.constant(counted), working(real(fmt))))


def _linspace(start: Term, stop: Term, steps: int, dtype: Format | None = None) -> Node:
    fmt = dtype or real(INT64)
    if fmt.floating and fmt.bits < 32:  # in steps of the dtype, from the nearer end
        start, stop, places = converted(start, fmt), converted(stop, fmt), shapes.places(steps)
        step = (stop - start) / max(steps - 1, 1)
        up, down = (step * cast(own, fmt) for own in (places, steps - 1 - places))
        return where(places < max(steps // 2, 1), start + up, stop - down)
    weights = cast(shapes.places(steps), working(fmt) if fmt.floating else F64) / max(steps - 1, 1)
    return cast(compute("lerp", weights.fmt, start, stop, weights), fmt)


def _logspace(start: Term, stop: Term, steps: int, base: float = 10, dtype: Format | None = None) -> Node:
    """The ends and the exponents are rounded to the dtype."""
    fmt = real(dtype or INT64)
    return cast(
        compute("power", fmt, base, _linspace(converted(start, fmt), converted(stop, fmt), steps, fmt)),
        dtype or fmt,
    )


def _eye(n: int, m: int | None = None, dtype: Format | None = None) -> Node:
    return cast(
        arithmetic.equal(shapes.places(n, 1), shapes.places(n if m is None else m)), dtype or real(INT64)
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


def _matmul(a: Node, b: Node, out_dtype: Format | None = None) -> Node:
    return products.matmul(a, b, out_dtype or one_format(a, b))


def _holds(test: Node) -> bool:
    return bool(value(reductions.all_of(test, range(test.ndim))).item())


def _isclose(a: Node, b: Node, *args: Any) -> Node:
    return arithmetic.isclose(cast(a, real(a.fmt)), cast(b, real(b.fmt)), *args)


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


def _filling(suffix: str, fill: float) -> dict[str, Rule]:
    return {
        suffix: lambda shape, dtype=None: _full(shape, fill, dtype or real(INT64)),
        f"{suffix}_like": lambda x, dtype=None: _full(x.shape, fill, dtype or x.fmt),
        f"new_{suffix}": lambda x, shape, dtype=None: _full(shape, fill, dtype or x.fmt),
    }


# By an operator's name, or by that and its overload. One that has no rule is decomposed.
RULES: dict[str, Rule] = {
    **{name: partial(_elementwise, name) for name in arithmetic.NAMES - {"divide", "clip"}},
    **{name: partial(_elementwise, own) for name, own in _RENAMED.items()},
    **REDUCING,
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
    "scalar_tensor": lambda fill, dtype=None: _full((), fill, dtype or real(INT64)),
    "arange": _arange,
    "linspace": _linspace,
    "logspace": _logspace,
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
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot", "vdot"), _matmul),
    "_int_mm": lambda a, b: products.matmul(a, b, formats.find("int32")),
    "einsum": lambda equation, operands, path=None: products.einsum(equation, operands, promoted(*operands)),
    "cat": _cat,
    "stack": lambda parts, dim=0: shapes.stack(parts, dim, promoted(*parts)),
    "roll": lambda x, shifts, dims=(): shapes.roll(x, shifts, dims or None),
    **{"flip": shapes.flip, "repeat": _repeat, "tril": shapes.tril, "triu": shapes.triu},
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
