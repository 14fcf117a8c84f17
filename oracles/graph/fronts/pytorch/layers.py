"""PyTorch's activations, norms and attention. Each takes the arguments of the operator of its name."""

import math
from collections.abc import Callable, Sequence
from functools import wraps

import numpy as np

from .....core.formats import BOOL, Format
from ... import nodes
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
    rsqrt,
    sigmoid,
    tanh,
    widened,
)
from ..recording import Refused, value
from ..reductions import all_of, count, mean, moments
from ..shapes import axis_of, flat, lower, pad, part, repeat, swap


def composite(formula: Formula) -> Formula:
    """Its float operands are widened to float32, and its result is rounded to the first one's format."""

    @wraps(formula)
    def rule(x: Node, *args: object, **kwargs: object) -> Node:
        wide = [widened(own) if isinstance(own, Node) else own for own in (x, *args)]
        return cast(formula(*wide, **kwargs), x.fmt)

    return rule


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


def _glu(x: Node, axis: int = -1) -> Node:
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise ValueError(f"glu needs an axis of even length, not {x.shape[axis]}")
    return part(x, axis, 0, half) * sigmoid(part(x, axis, half))


def _affine(x: Node, weight: Node | None, bias: Node | None, shape: Sequence[int]) -> Node:
    for own in (weight, bias):
        if own and own.size != math.prod(shape):
            raise ValueError(
                f"a weight or bias of shape {own.shape} does not fit an array of shape {x.shape}"
            )
    x = x * reshape(weight, shape) if weight else x
    return x + reshape(bias, shape) if bias else x


def _last_axes(x: Node, shape: Sequence[int]) -> range:
    if x.shape[x.ndim - len(shape) :] != tuple(shape):
        raise ValueError(f"an array of shape {x.shape} does not end in the normalized shape {tuple(shape)}")
    return range(x.ndim - len(shape), x.ndim)


def _standardized(x: Node, axes: Sequence[int], eps: float) -> Node:
    _, centred, variance = moments(x, axes)
    return centred * rsqrt(variance + eps)


def _layer_norm(
    x: Node,
    shape: Sequence[int],
    weight: Node | None = None,
    bias: Node | None = None,
    eps: float = 1e-5,
    *_: bool,
) -> Node:
    return _affine(_standardized(x, _last_axes(x, shape), eps), weight, bias, shape)


def _rms_norm(x: Node, shape: Sequence[int], weight: Node | None = None, eps: float | None = None) -> Node:
    with named("mean"):
        square = mean(x * x, _last_axes(x, shape))
    return _affine(
        x * rsqrt(square + (2.0 ** (1 - x.fmt.precision) if eps is None else eps)), weight, None, shape
    )


def _by_channel(x: Node) -> list[int]:
    return [x.shape[1], *[1] * (x.ndim - 2)]


def _group_norm(
    x: Node, groups: int, weight: Node | None = None, bias: Node | None = None, eps: float = 1e-5, *_: bool
) -> Node:
    if x.shape[1] % groups:
        raise ValueError(f"{x.shape[1]} channels cannot be divided into {groups} groups")
    grouped = reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    return _affine(reshape(_standardized(grouped, [2], eps), x.shape), weight, bias, _by_channel(x))


def channel_norm(
    per_sample: bool, *given: Node | None, training: bool, momentum: float, eps: float
) -> list[Node]:
    """Batch norm or instance norm, and after it the running mean and variance if it changes them."""
    x, weight, bias, *running = (own and widened(own) for own in given)
    assert x and given[0]
    kept, new = [own for own in running if own], []
    if training:
        axes = [*([] if per_sample else [0]), *range(2, x.ndim)]
        centre, centred, variance = moments(x, axes)
        n = count(x, axes)
        for old, now in zip(kept, (centre, variance * (n / max(n - 1, 1))), strict=False):
            now = reshape(mean(now, [0]) if per_sample else now, old.shape)
            new.append(nodes.detach(momentum * now + (1 - momentum) * old))
    else:
        centre, variance = (reshape(own, _by_channel(x)) for own in kept)
        centred = x - centre
    return [cast(_affine(centred * rsqrt(variance + eps), weight, bias, _by_channel(x)), given[0].fmt), *new]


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
    return cast(found + (widened(bias) if beta == 1 else widened(bias) * beta) if beta else found, fmt)


def _conv1d(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] | str = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> Node:
    """For each group, a product of its weights with the windows."""
    fmt, (outputs, channels, taps), batch = one_format(x, weight), weight.shape, x.shape[:-2]
    reach = dilation[0] * (taps - 1)
    added = reach * (padding == "same") if isinstance(padding, str) else 2 * padding[0]
    if x.shape[-2] != groups * channels or x.shape[-1] + added <= reach:
        raise ValueError(f"weights of shape {weight.shape} do not fit an input of shape {x.shape}")
    x = pad(x, x.ndim - 1, added // 2, added - added // 2)
    windows = part(indexing.windows(x, -1, reach + 1, stride[0]), x.ndim, 0, reach + 1, dilation[0])
    length, terms = windows.shape[-2], channels * taps
    windows = reshape(swap(windows, -1, -2), (*batch, groups, terms, length))
    found = products.matmul(reshape(weight, (groups, outputs // groups, terms)), windows, working(fmt))
    found = reshape(found, (*batch, outputs, length))
    return cast(found + reshape(widened(bias), (outputs, 1)) if bias else found, fmt)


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
    if dropout:
        raise Refused("its dropout is random; pass dropout_p=0")
    if enable_gqa:
        k, v = (repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    with named("matmul"):
        scores = products.matmul(q, nodes.transposed(k), q.fmt)
    scores = scores * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    if causal:
        scores = where(lower(q.shape[-2], k.shape[-2]), scores, -math.inf)
    with named("softmax"):
        if mask is None:
            weights = reductions.softmax(scores, [scores.ndim - 1])
        elif mask.fmt is BOOL:
            weights = safe_softmax(where(mask, scores, -math.inf), -1, equal(mask, 0))
        else:
            weights = safe_softmax(scores + mask, -1, equal(mask, -math.inf))
    with named("matmul"):
        return products.matmul(weights, v, q.fmt)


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
    "_prelu_kernel": _leaky,
    "glu": _glu,
    "log_sigmoid": REAL["log_expit"],
    "hardsigmoid": lambda x: clamp(x + 3, 0, 6, tie=0) / 6,
    "hardswish": lambda x: x * clamp(x + 3, 0, 6, tie=0) / 6,
    "softshrink": lambda x, width=0.5: x - clamp(x, -width, width),
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "scaled_dot_product_attention": _attention,
}
LAYERS: dict[str, Callable[..., Node | tuple[Node, ...]]] = {
    **{name: composite(formula) for name, formula in _COMPOSITES.items()},
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _addmm),
    **dict.fromkeys(("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"), _dropout),
    "linear": _linear,
    "conv1d": _conv1d,
    "embedding_bag": _embedding_bag,
    "_scaled_mm": _scaled_mm,
    "relu": lambda x: maximum(x, 0, tie=0),
    "hardtanh": lambda x, low=-1, high=1: clamp(x, low, high, tie=0),
    "threshold": lambda x, threshold, value: where(x <= threshold, value, x),
    "hardshrink": lambda x, width=0.5: where(abs(x) <= width, 0, x),
}
