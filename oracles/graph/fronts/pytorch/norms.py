"""PyTorch's norm layers. Each takes the arguments of its operator, and works in float32 inside."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .....core.formats import Format, find
from ... import nodes
from ...nodes import Node, cast, named, reshape, total
from ..arithmetic import rsqrt, widened
from ..reductions import count, mean, moments
from .layers import composite

Maybe = Node | None


class Updating(NamedTuple):
    """What an operator gives that also changes some of its arguments: each with its new value."""

    result: Any
    updates: list[tuple[Node, Node]]


def _affine(x: Node, weight: Maybe, bias: Maybe, shape: Sequence[int]) -> Node:
    for own in (weight, bias):
        if own and own.size != math.prod(shape):
            raise ValueError(
                f"a weight or bias of shape {own.shape} does not fit an array of shape {x.shape}"
            )
    x = x * reshape(widened(weight), shape) if weight else x
    return x + reshape(widened(bias), shape) if bias else x


def _saved(x: Node, *params: Maybe) -> Format:
    """The format of the statistics that a norm keeps for its backward pass."""
    return next(own for own in (*params, x) if own).fmt


def _last_axes(x: Node, shape: Sequence[int]) -> range:
    if x.shape[x.ndim - len(shape) :] != tuple(shape):
        raise ValueError(f"an array of shape {x.shape} does not end in the normalized shape {tuple(shape)}")
    return range(x.ndim - len(shape), x.ndim)


def _standardized(x: Node, axes: Sequence[int], eps: float) -> tuple[Node, Node, Node]:
    """With the mean and the inverse of the deviation."""
    centre, centred, variance = moments(widened(x), axes)
    return centred * (inverse := rsqrt(variance + eps)), centre, inverse


def _layer_norm(
    x: Node, shape: Sequence[int], weight: Maybe = None, bias: Maybe = None, eps: float = 1e-5, *_: bool
) -> tuple[Node, ...]:
    unit, *kept = _standardized(x, _last_axes(x, shape), eps)
    return cast(_affine(unit, weight, bias, shape), x.fmt), *(
        nodes.detach(cast(y, _saved(x, weight, bias))) for y in kept
    )


def _rms_norm(x: Node, shape: Sequence[int], weight: Maybe = None, eps: float | None = None) -> Node:
    with named("mean"):
        square = mean(x * x, _last_axes(x, shape))
    return _affine(
        x * rsqrt(square + (2.0 ** (1 - x.fmt.precision) if eps is None else eps)), weight, None, shape
    )


def _by_channel(x: Node) -> list[int]:
    return [x.shape[1], *[1] * (x.ndim - 2)]


def _grouped(x: Node, groups: int) -> Node:
    if x.shape[1] % groups:
        raise ValueError(f"{x.shape[1]} channels cannot be divided into {groups} groups")
    return reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))


def _group_norm(
    x: Node, groups: int, weight: Maybe = None, bias: Maybe = None, eps: float = 1e-5, *_: bool
) -> tuple[Node, ...]:
    unit, *kept = _standardized(_grouped(x, groups), [2], eps)
    found = cast(_affine(reshape(unit, x.shape), weight, bias, _by_channel(x)), x.fmt)
    return found, *(cast(reshape(y, y.shape[:2]), _saved(x, weight, bias)) for y in kept)


def _channel_norm(
    x: Node,
    weight: Maybe,
    bias: Maybe,
    old_mean: Maybe,
    old_variance: Maybe,
    training: bool,
    momentum: float,
    eps: float,
    per_sample: bool = False,
) -> Updating:
    """Batch norm or instance norm. Only in training has it statistics to save, and running ones to update."""
    fmt = _saved(x, weight, bias, old_mean)
    nothing = [nodes.full((0,), 0, fmt)] * 2
    if not x.size:
        return Updating((x, *nothing), [])
    if not training:
        if not (old_mean and old_variance):
            raise ValueError("outside training, a running mean and variance are needed")
        centre, variance = (reshape(widened(own), _by_channel(x)) for own in (old_mean, old_variance))
        # Kernels fold all but x into one scale and one shift, which cancel where x is near the mean.
        scale = _affine(rsqrt(variance + eps), weight, None, _by_channel(x))
        shift = _affine(-centre * scale, None, bias, _by_channel(x))
        return Updating((cast(widened(x) * scale + shift, x.fmt), *nothing), [])
    axes, updates = [*([] if per_sample else [0]), *range(2, x.ndim)], []
    (centre, centred, variance), n = moments(widened(x), axes), count(x, axes)
    for old, now in ((old_mean, centre), (old_variance, variance * (n / max(n - 1, 1)))):
        if old:
            now = reshape(mean(now, [0]) if per_sample else now, old.shape)
            updates.append((old, nodes.detach(momentum * now + (1 - momentum) * widened(old))))
    inverse = rsqrt(variance + eps)
    kept = (nodes.detach(cast(reshape(y, [y.size]), fmt)) for y in (centre, inverse))
    return Updating((cast(_affine(centred * inverse, weight, bias, _by_channel(x)), x.fmt), *kept), updates)


def _alone(found: Updating) -> Updating:
    return found._replace(result=found.result[0])


def _reserving(found: Updating) -> Updating:
    """With the workspace that only cuDNN fills."""
    return found._replace(result=(*found.result, nodes.full((0,), 0, find("uint8"))))


def _returning(found: Updating, *running: Node) -> tuple[Node, ...]:
    """The running statistics come back as further results."""
    return *found.result, *(cast(dict(found.updates).get(old, old), old.fmt) for old in running)


def _with(place: int, *fixed: Any) -> Callable[..., Updating]:
    """The operator that lacks these arguments."""
    return lambda *given: _channel_norm(*(*given[:place], *fixed, *given[place:])[:9])


def _backward(
    g: Node, x: Node, centre: Node, inverse: Node, weight: Maybe, axes: Sequence[int], over: Sequence[int]
) -> list[Node]:
    """The gradients of the input, the weight and the bias, from the stored statistics.

    Those were taken along `axes`, or are constants if there are none. The weight is the same `over` these.
    """
    g, unit = widened(g), (widened(x) - widened(centre)) * widened(inverse)
    scaled = g * widened(weight) if weight else g
    if axes:
        scaled = scaled - mean(scaled, axes) - unit * mean(scaled * unit, axes)
    return [scaled * widened(inverse), total(g * unit, over), total(g, over)]


def _wanted(
    found: Sequence[Node], x: Node, shape: Sequence[int], fmt: Format, wanted: Sequence[bool]
) -> tuple[Maybe, ...]:
    found = [cast(reshape(found[0], x.shape), x.fmt), *(cast(reshape(y, shape), fmt) for y in found[1:])]
    return tuple(y if keep else None for y, keep in zip(found, wanted, strict=True))


def _layer_norm_backward(
    g: Node,
    x: Node,
    shape: Sequence[int],
    centre: Node,
    inverse: Node,
    weight: Maybe,
    bias: Maybe,
    wanted: Any,
) -> tuple[Maybe, ...]:
    axes = _last_axes(x, shape)
    centre, inverse = (reshape(y, (*x.shape[: axes.start], *[1] * len(axes))) for y in (centre, inverse))
    found = _backward(g, x, centre, inverse, weight, axes, range(axes.start))
    return _wanted(found, x, shape, _saved(x, weight, bias), wanted)


def _group_norm_backward(
    g: Node, x: Node, centre: Node, inverse: Node, weight: Maybe, *sizes: Any
) -> tuple[Maybe, ...]:
    batch, channels, places, groups, wanted = sizes
    shape = (batch, groups, channels // groups, places)
    centre, inverse = (reshape(y, (batch, groups, 1, 1)) for y in (centre, inverse))
    weight = weight and reshape(weight, (*shape[1:3], 1))
    found = _backward(reshape(g, shape), reshape(x, shape), centre, inverse, weight, [2, 3], [0, 3])
    return _wanted(found, x, [channels], _saved(x, weight), wanted)


def _batch_norm_backward(g: Node, x: Node, weight: Maybe, *more: Any) -> tuple[Maybe, ...]:
    old_mean, old_variance, centre, inverse, training, eps, wanted = more[:7]
    kept = (centre, inverse) if training else (old_mean, rsqrt(widened(old_variance) + eps))
    centre, inverse = (reshape(y, _by_channel(x)) for y in kept)
    axes = [0, *range(2, x.ndim)]
    found = _backward(g, x, centre, inverse, weight and reshape(weight, centre.shape), axes * training, axes)
    return _wanted(found, x, x.shape[1:2], _saved(x, weight, old_mean), wanted)


NORMS: dict[str, Callable[..., Any]] = {
    "rms_norm": composite(_rms_norm),
    "layer_norm": lambda *given: _layer_norm(*given)[0],
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "group_norm": lambda *given: _group_norm(*given)[0],
    "native_group_norm": lambda x, weight, bias, *sizes: _group_norm(x, sizes[3], weight, bias, sizes[4]),
    "native_group_norm_backward": _group_norm_backward,
    "batch_norm": lambda *given: _alone(_channel_norm(*given[:8])),
    "instance_norm": lambda *given: _alone(_with(8, True)(*given)),
    **dict.fromkeys(("native_batch_norm", "_native_batch_norm_legit"), _channel_norm),
    "_native_batch_norm_legit.no_stats": _with(3, None, None),
    "_native_batch_norm_legit_no_training": _with(5, False),
    "_native_batch_norm_legit_functional": lambda *given: _returning(_channel_norm(*given), *given[3:5]),
    "_batch_norm_with_update": lambda *given: _reserving(_with(5, True)(*given)),
    "_batch_norm_no_update": lambda *given: _reserving(_with(5, False)(*given)),
    **dict.fromkeys(("native_batch_norm_backward", "batch_norm_backward"), _batch_norm_backward),
}
