"""PyTorch's convolutions, pools and resampling. Each takes the arguments of the operator of its name."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from .....core.call import Array
from .....core.formats import INT64
from ... import nodes
from ...nodes import Node, cast, constant, named, reshape, where, working
from .. import windows
from ..arithmetic import widened
from ..indexing import add_along, put_along, take
from ..shapes import integers, move, resized
from ..windows import Slide
from .layers import composite, gradients, of_input, of_shape, one_format

Sizes = int | Sequence[int]
Pool = tuple[list[int], list[Slide]]


def _each(given: Sizes, rank: int) -> list[int]:
    """One for each axis."""
    if len(own := list(integers(given))) not in (1, rank):
        raise ValueError(f"{own} should be one number, or {rank}")
    return own * (rank // len(own))


def _convolution(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    *_: bool,
) -> Node:
    fmt, rank = one_format(x, weight), weight.ndim - 2
    given = (_each(own, rank) for own in (stride, padding, dilation, output_padding))
    slides = [
        Slide(1, (size - 1) * gap - low, (size - 1) * gap - low + more, gap, step)
        if transposed
        else Slide(step, low, low, gap)
        for step, low, gap, more, size in zip(*given, weight.shape[2:], strict=True)
    ]
    with named("convolution"):
        found = windows.convolve(
            x, windows.turned(weight, groups) if transposed else weight, slides, groups, working(fmt)
        )
    if x.size and not all(found.shape[2:]):
        raise ValueError(f"weights of shape {weight.shape} do not fit an input of shape {x.shape}")
    return cast(found + reshape(widened(bias), (bias.size, *[1] * rank)) if bias else found, fmt)


def _convolution_backward(
    g: Node, x: Node, weight: Node, bias_shape: Sequence[int] | None, *more: Any
) -> tuple[Node | None, ...]:
    *settings, wanted = more
    bias = nodes.full((g.shape[1],), 0, g.fmt)
    return gradients(
        lambda *own: _convolution(own[0], own[1], own[2], *settings), g, [x, weight, bias], wanted
    )


def _pool(
    rank: int, x: Node, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil: bool
) -> Pool:
    if x.ndim not in (rank + 1, rank + 2):
        raise ValueError(f"a pool over {rank} axes does not fit an input of shape {x.shape}")
    sizes, slides = _each(size, rank), []
    given = (_each(own, rank) for own in (stride or size, padding, dilation))
    for step, low, gap, taps, n in zip(*given, sizes, x.shape[-rank:], strict=True):
        slide = Slide(step, low, low + (step - 1) * ceil, gap)
        if min(step, gap, taps) < 1 or not 0 <= 2 * low <= (taps - 1) * gap + 1 or not slide.fit(n, taps):
            raise ValueError(f"windows of size {sizes} with this padding do not fit the shape {x.shape}")
        # A last window must not start in the padding.
        beyond = ceil and (slide.fit(n, taps) - 1) * step >= n + low
        slides.append(slide._replace(high=slide.high - step * beyond))
    return sizes, slides


def _largest(rows: Node, places: Node, axis: int) -> tuple[Node, Node]:
    """The maximum of each window and its place, which is the first of equals."""
    found = nodes.gather(nodes.broadcast(places, rows.shape), nodes.argmax(rows, axis), axis)
    return resized(nodes.largest(rows, [axis], first=True), axis), resized(found, axis)


def _numbered(x: Node, rank: int) -> Node:
    return constant(np.arange(math.prod(x.shape[-rank:])).reshape(x.shape[-rank:]))


def _max_pool(
    rank: int,
    x: Node,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil: bool = False,
) -> tuple[Node, Node]:
    pool = _pool(rank, x, size, stride, padding, dilation, ceil)
    rows, axis = windows.pooled(x, *pool, windows.lowest(x.fmt))
    return _largest(rows, windows.pooled(_numbered(x, rank), *pool, -1)[0], axis)


def _to_places(rank: int, g: Node, x: Node, *more: Any) -> Node:
    """A max pool's backward pass, from the places that it stored."""
    lead, places = x.shape[:-rank], more[-1]
    g, places = (reshape(own, (*lead, math.prod(g.shape[-rank:]))) for own in (g, places))
    return reshape(nodes.scatter_add(g, places, len(lead), math.prod(x.shape[-rank:])), x.shape)


def _unpool(x: Node, places: Node, sizes: Sequence[int], *_: Sizes) -> Node:
    """Overlapping windows name a place twice. It is written once, but each of them gets its gradient."""
    lead = x.shape[: -len(sizes)]
    x, places = (reshape(own, (*lead, math.prod(x.shape[len(lead) :]))) for own in (x, places))
    blank = nodes.full((*lead, math.prod(sizes)), 0, x.fmt)
    found = (write(blank, places, x, len(lead)) for write in (put_along, add_along))
    return reshape(nodes.with_slope(*found), (*lead, *sizes))


def _averaged(rows: Node, axis: int, counts: Sequence[Array]) -> Node:
    """`counts` has the length of each window along each axis."""
    count = reduce(np.multiply.outer, counts)
    sums = resized(nodes.total(rows, [axis]), axis)
    if not rows.fmt.floating:
        return cast(nodes.apply("quotient", sums, constant(count), fmt=working(rows.fmt)), INT64)
    same = (count == count.flat[0]).all()
    return sums / (int(count.flat[0]) if same else constant(count.astype(rows.fmt.dtype)))


def _avg_pool(
    rank: int,
    x: Node,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    ceil: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Node:
    (sizes, slides), counts = _pool(rank, x, size, stride, padding, 1, ceil), []
    for taps, own, n in zip(sizes, slides, x.shape[-rank:], strict=True):
        starts, margin = np.arange(own.fit(n, taps)) * own.stride - own.low, own.low * counts_padding
        counts.append(np.minimum(starts + taps, n + margin) - np.maximum(starts, -margin))
    return _averaged(*windows.pooled(x, sizes, slides), [np.array(divisor)] if divisor else counts)


def _adaptive(rank: int, x: Node, counts: Sizes, fill: float) -> tuple[Node, int, list[Array]]:
    """As `windows.pooled`, with the lengths of the windows. Those that are shorter are filled."""
    lead, counts, lengths = x.ndim - rank, _each(counts, rank), []
    if lead < 0 or not all(x.shape[lead:]):
        raise ValueError(f"a pool over {rank} axes does not fit an input of shape {x.shape}")
    for k, count in enumerate(counts):
        n, axis = x.shape[lead + 2 * k], lead + 2 * k
        starts = np.arange(count) * n // max(count, 1)
        lengths.append(-(-np.arange(1, count + 1) * n // max(count, 1)) - starts)
        if count and not n % count:
            x = resized(x, axis, count, n // count)
            continue
        taps = np.arange(lengths[-1].max(initial=1))
        x = take(x, constant(np.minimum(starts[:, None] + taps, n - 1)), axis)
        inside = constant((taps < lengths[-1][:, None]).reshape(count, len(taps), *[1] * (rank - 1 - k)))
        x = where(inside, x, fill)
    x = move(x, range(lead + 1, x.ndim, 2), range(lead, lead + rank))
    return reshape(x, (*x.shape[:lead], math.prod(x.shape[lead:-rank]), *counts)), lead, lengths


def _adaptive_avg(rank: int, x: Node, counts: Sizes) -> Node:
    rows, axis, lengths = _adaptive(rank, x, counts, 0)
    return _averaged(rows, axis, lengths) if rows.size else resized(nodes.total(rows, [axis]), axis)


def _adaptive_max(rank: int, x: Node, counts: Sizes) -> tuple[Node, Node]:
    rows, axis, _ = _adaptive(rank, x, counts, windows.lowest(x.fmt))
    return _largest(rows, _adaptive(rank, _numbered(x, rank), counts, -1)[0], axis)


def _nearest(shift: float, x: Node, counts: Sequence[int], *scales: float | None) -> Node:
    """PyTorch works out the source of each place in float32."""
    for axis, count in enumerate(counts, 2):
        n, scale = x.shape[axis], (*scales, None, None, None)[axis - 2]
        step = np.float32(1 / scale) if scale else np.float32(n) / np.float32(count)
        sources = ((np.arange(count) + shift) * step).astype(np.float32).astype(np.int64).clip(0, n - 1)
        x = x if count == n else take(x, constant(sources), axis)
    return x


def _linear(x: Node, counts: Sequence[int], corners: bool, *scales: float | None) -> Node:
    for axis, count in reversed(list(enumerate(counts, 2))):
        n, scale = x.shape[axis], (*scales, None, None, None)[axis - 2]
        if count == n:
            continue
        step = (n - 1) / max(count - 1, 1) if corners else 1 / scale if scale else n / count
        shift = 0 if corners else 0.5
        centres = (np.arange(count) + shift).reshape(count, *[1] * (x.ndim - 1 - axis))
        below = np.floor(centres * step - shift).clip(0, n - 1)
        source = nodes.maximum(constant(centres.astype(x.fmt.dtype)) * step - shift, 0)
        weight = source - constant(below.astype(x.fmt.dtype))
        low, high = (
            take(x, constant(at.ravel().astype(np.int64).clip(0, n - 1)), axis) for at in (below, below + 1)
        )
        x = low * (1 - weight) + high * weight
    return x


def _unfold(x: Node, size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Node:
    given = (_each(own, 2) for own in (stride, padding, padding, dilation))
    rows, axis = windows.pooled(x, _each(size, 2), [Slide(*own) for own in zip(*given, strict=True)])
    return reshape(rows, (*x.shape[:-3], x.shape[-3] * rows.shape[axis], math.prod(rows.shape[-2:])))


def _resampled_backward(forward: Callable[..., Node], g: Node, counts: Any, shape: Any, *more: Any) -> Any:
    return of_shape(forward, g, shape, counts, *more)


def _rules(rank: int) -> dict[str, Callable[..., Any]]:
    average, adaptive = composite(partial(_avg_pool, rank)), composite(partial(_adaptive_avg, rank))
    resampled = {
        f"upsample_nearest{rank}d": composite(partial(_nearest, 0)),
        f"_upsample_nearest_exact{rank}d": composite(partial(_nearest, 0.5)),
        f"upsample_{('', 'bi', 'tri')[rank - 1]}linear{rank}d": composite(_linear),
    }
    return {
        f"max_pool{rank}d": lambda *args: _max_pool(rank, *args)[0],
        f"max_pool{rank}d_with_indices": partial(_max_pool, rank),
        f"max_pool{rank}d_with_indices_backward": partial(_to_places, rank),
        f"adaptive_max_pool{rank}d": partial(_adaptive_max, rank),
        f"adaptive_max_pool{rank}d_backward": partial(_to_places, rank),
        f"max_unpool{rank}d": _unpool,
        f"avg_pool{rank}d": average,
        f"avg_pool{rank}d_backward": partial(of_input, average),
        **dict.fromkeys((f"adaptive_avg_pool{rank}d", f"_adaptive_avg_pool{rank}d"), adaptive),
        f"_adaptive_avg_pool{rank}d_backward": lambda g, x: of_input(adaptive, g, x, g.shape[-rank:]),
        **{f"{name}.default": rule for name, rule in resampled.items()},
        **{f"{name}_backward": partial(_resampled_backward, rule) for name, rule in resampled.items()},
    }


IMAGES: dict[str, Callable[..., Any]] = {
    "convolution": _convolution,
    "_convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "im2col": _unfold,
    **_rules(1),
    **_rules(2),
    **_rules(3),
}
