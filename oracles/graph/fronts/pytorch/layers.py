"""PyTorch's activations, products and attention. Each takes the arguments of the operator of its name."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from .....core.formats import BOOL, Format
from ... import derivatives, nodes
from ...functions import FUNCTIONS
from ...nodes import Node, apply, cast, maximum, named, reshape, where, working
from .. import indexing, products, reductions
from ..arithmetic import (
    REAL,
    Formula,
    clamp,
    equal,
    exp,
    expm1,
    log1p,
    minimum,
    sigmoid,
    tanh,
    widened,
)
from ..recording import Refused, value
from ..reductions import all_of
from ..shapes import axis_of, flat, lower, part, repeat, roll, select
from .slopes import times, with_slopes


def composite(formula: Formula) -> Formula:
    """Its float operands are widened to float32, and its result is rounded to the first one's format."""

    @wraps(formula)
    def rule(x: Node, *args: object, **kwargs: object) -> Node:
        wide = [widened(own) if isinstance(own, Node) else own for own in (x, *args)]
        return cast(formula(*wide, **kwargs), x.fmt)

    return rule


def gradients(
    forward: Formula, g: Node, operands: Sequence[Node], wanted: Sequence[bool] = (True,)
) -> tuple[Node | None, ...]:
    """A backward operator, as the derivative of the forward one."""
    own = list(map(nodes.detach, operands))  # apart, even if two are the same
    found = derivatives.vjp([forward(*own)], [g], own)
    return tuple(cast(y, x.fmt) if keep else None for y, x, keep in zip(found, own, wanted, strict=True))


def of_input(forward: Formula, g: Node, x: Node, *args: Any, **kwargs: Any) -> Node | None:
    """The backward operator that takes a gradient and then the forward one's arguments."""
    return gradients(lambda own: forward(own, *args, **kwargs), g, [x])[0]


def of_shape(forward: Formula, g: Node, shape: Sequence[int], *args: Any) -> Node | None:
    """For a linear operator, which stores only the shape of its input."""
    return of_input(forward, g, nodes.full(tuple(shape), 0, g.fmt), *args)


def _gelu(x: Node, approximate: str = "none") -> Node:
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * (1 + apply("erf", x * math.sqrt(0.5)))


def _softplus(x: Node, beta: float = 1, threshold: float = 20) -> Node:
    z = x if beta == 1 else x * beta
    soft = log1p(exp(minimum(z, threshold, tie=1)))
    return where(z > threshold, x, soft if beta == 1 else soft / beta)


def _mish(x: Node) -> Node:
    return x * tanh(maximum(x, 0) + log1p(exp(-abs(x))))


def _elu(x: Node, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Node:
    low = minimum(x, 0, tie=1)
    low, high = expm1(low if input_scale == 1 else low * input_scale), maximum(x, 0, tie=0)
    return (high if scale == 1 else high * scale) + (low if alpha * scale == 1 else low * (alpha * scale))


def _leaky(x: Node, slope: Node | float = 0.01) -> Node:
    return where(x > 0, x, x * slope)


def _prelu(x: Node, slope: Node) -> Node:
    slopes: list[Formula] = [
        lambda g, x, slope: where(x > 0, g, g * slope),
        lambda g, x, _: where(x > 0, 0, g * x),
    ]
    return with_slopes(_leaky(x, slope), [x, slope], slopes)


def _rrelu(x: Node, low: float = 1 / 8, high: float = 1 / 3, training: bool = False, *_: object) -> Node:
    return composite(_leaky)(_dropout(x, 1, training), (low + high) / 2)


def _glu(x: Node, axis: int = -1) -> Node:
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise ValueError(f"glu needs an axis of even length, not {x.shape[axis]}")
    a, b = part(x, axis, 0, half), part(x, axis, half)
    slopes: list[Formula] = [
        lambda g, a, b: g * sigmoid(b),
        lambda g, a, b: FUNCTIONS["sigmoid"].times_slope(g * a, b, sigmoid(b)),
    ]
    return with_slopes(cast(widened(a) * sigmoid(widened(b)), x.fmt), [a, b], slopes)


def one_format(*operands: Node) -> Format:
    if len({x.fmt for x in operands}) > 1:
        raise ValueError(
            f"the operands must have one dtype, not {' and '.join(x.fmt.name for x in operands)}"
        )
    return operands[0].fmt


def _addmm(bias: Node, a: Node, b: Node, beta: float = 1, alpha: float = 1) -> Node:
    fmt = one_format(a, b)
    with named("matmul"):
        found = products.matmul(a, b, working(fmt))
    found = found if alpha == 1 else found * alpha
    added = widened(bias)
    if beta not in (0, 1):  # autograd rounds each term of its gradient
        added = nodes.broadcast(bias, found.shape)
        added = nodes.with_pullbacks(widened(added) * beta, [added], [lambda g, x: times(cast(g, fmt), beta)])
    return cast(found + added if beta else found, fmt)


def _addbmm(bias: Node, a: Node, b: Node, beta: float = 1, alpha: float = 1) -> Node:
    """PyTorch has no kernel for it, and calls `addmm` for each matrix."""
    if not a.shape[0]:
        return _addmm(bias, reshape(a, (a.shape[1], 0)), reshape(b, (0, b.shape[2])), beta)
    for k in range(a.shape[0]):
        bias = _addmm(bias, select(a, 0, k), select(b, 0, k), 1 if k else beta, alpha)
    return bias


def _addr(x: Node, a: Node, b: Node, beta: float = 1, alpha: float = 1) -> Node:
    """This kernel and the next work in the dtype."""
    outer = reshape(a if alpha == 1 else a * alpha, (a.size, 1)) * b
    return outer + (x if beta == 1 else x * beta) if beta else outer


def _cross(a: Node, b: Node, dim: int = -1) -> Node:
    return roll(a, -1, dim) * roll(b, 1, dim) - roll(a, 1, dim) * roll(b, -1, dim)


def _embedding_bag(
    table: Node,
    index: Node,
    offsets: Node,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Node | None = None,
    closed: bool = False,
    padding: int | None = None,
) -> tuple[Node, ...]:
    """Of the operator's four results, `F.embedding_bag` uses only the first."""
    if mode == 2 or padding is not None:
        raise Refused("mode='max' and padding_idx are not supported")
    counts = np.diff(value(offsets) if closed else np.append(value(offsets), index.size))
    bags = nodes.constant(np.arange(len(counts)).repeat(counts)[:, None])
    rows = widened(indexing.embedding(table, flat(index), -1, by_frequency))
    rows = rows * reshape(widened(weights), (weights.size, 1)) if weights else rows
    found = nodes.scatter_add(part(rows, 0, 0, bags.size), bags, 0, len(counts))
    found = found / cast(nodes.constant(counts.clip(1)[:, None]), found.fmt) if mode == 1 else found
    return cast(found, table.fmt), offsets, offsets, offsets


def _linear(x: Node, weight: Node, bias: Node | None = None) -> Node:
    weight = nodes.transposed(weight) if weight.ndim > 1 else weight
    return _addmm(bias, x, weight) if bias else products.matmul(x, weight, one_format(x, weight))


def _scaled_mm(
    a: Node,
    b: Node,
    left: Node,
    right: Node,
    bias: Node | None = None,
    result_scale: Node | None = None,
    out_dtype: Format | None = None,
    use_fast_accum: bool = False,
) -> Node:
    """Of float8, with a scale for each operand or for each of its rows or columns."""
    if result_scale:
        raise Refused("scale_result is not supported")
    found = products.matmul(a, b, working(a.fmt)) * left * right
    return cast(found + bias if bias else found, out_dtype or a.fmt)


def safe_softmax(x: Node, axis: int, masked: Node | None = None) -> Node:
    """A row that is masked throughout gives zeros."""
    axes = [axis_of(axis, x.ndim)]
    masked = (
        equal(x, -math.inf)
        if masked is None
        else reshape(masked, (1,) * (x.ndim - masked.ndim) + masked.shape)
    )
    empty = all_of(masked, axes)
    return where(empty, 0, reductions.softmax(where(empty, 0, x), axes))


def shared_heads(x: Node, q: Node) -> Node:
    """Keys or values, with a head for each of the queries'."""
    return repeat(x, q.shape[-3] // x.shape[-3], -3)


def scores_of(q: Node, k: Node, mask: Node | None, dropout: float, causal: bool, scale: float | None) -> Node:
    if dropout:
        raise Refused("its dropout is random; pass dropout_p=0")
    with named("matmul"):
        scores = products.matmul(q, nodes.transposed(k), q.fmt)
    scores = scores * (1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale)
    if causal:
        scores = where(lower(q.shape[-2], k.shape[-2]), scores, -math.inf)
    if mask is None:
        return scores
    return where(mask, scores, -math.inf) if mask.fmt is BOOL else scores + mask


def _attended(scores: Node, v: Node, mask: Node | None) -> Node:
    with named("softmax"):
        if mask is None:
            weights = reductions.softmax(scores, [scores.ndim - 1])
        else:
            weights = safe_softmax(scores, -1, equal(mask, 0 if mask.fmt is BOOL else -math.inf))
    with named("matmul"):
        return products.matmul(weights, v, v.fmt)


def _attention(
    q: Node,
    k: Node,
    v: Node,
    mask: Node | None = None,
    dropout: float = 0,
    causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Node:
    if enable_gqa:
        k, v = shared_heads(k, q), shared_heads(v, q)
    return _attended(scores_of(q, k, mask, dropout, causal, scale), v, mask)


def _flash_attention(
    q: Node,
    k: Node,
    v: Node,
    dropout: float = 0,
    causal: bool = False,
    attn_mask: Node | None = None,
    scale: float | None = None,
) -> tuple[Node, Node]:
    """With each row's logsumexp, which is 0 for one that is masked throughout."""
    k, v = (widened(shared_heads(x, q)) for x in (k, v))
    scores = scores_of(widened(q), k, attn_mask, dropout, causal, scale)
    # It may add up the weights as they are rounded for the second product, which is all that it serves.
    sums = reductions.logsumexp(nodes.detach(scores), [scores.ndim - 1], q.fmt)
    sums = reshape(where(equal(sums, -math.inf), 0, sums), scores.shape[:-1])
    return cast(_attended(scores, v, attn_mask), q.fmt), sums


def _dropout(x: Node, p: float, train: bool) -> Node:
    if train and p:
        raise Refused("it is random; call .eval() on the module, or pass the mask as an argument")
    return x


_COMPOSITES: dict[str, Formula] = {
    "silu": lambda x: x * sigmoid(x),
    "gelu": _gelu,
    "softplus": _softplus,
    "mish": _mish,
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "leaky_relu": _leaky,
    "log_sigmoid": REAL["log_expit"],
    "hardsigmoid": lambda x: clamp(x + 3, 0, 6, tie=0) / 6,
    "hardswish": lambda x: x * clamp(x + 3, 0, 6, tie=0) / 6,
    "softshrink": lambda x, width=0.5: x - clamp(x, -width, width),
    "scaled_dot_product_attention": _attention,
}
LAYERS: dict[str, Callable[..., Any]] = {
    **{name: composite(formula) for name, formula in _COMPOSITES.items()},
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _addmm),
    **dict.fromkeys(("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"), _dropout),
    "_scaled_dot_product_flash_attention_for_cpu": _flash_attention,
    **{"addbmm": _addbmm, "addr": _addr, "linalg_cross": _cross},
    **{"glu": _glu, "_prelu_kernel": _prelu, "rrelu": _rrelu},
    "linear": _linear,
    "embedding_bag": _embedding_bag,
    "_scaled_mm": _scaled_mm,
    "relu": lambda x: maximum(x, 0, tie=0),
    "hardtanh": lambda x, low=-1, high=1: clamp(x, low, high, tie=0),
    "threshold": lambda x, threshold, value: where(x <= threshold, value, x),
    "hardshrink": lambda x, width=0.5: where(abs(x) <= width, 0, x),
}
