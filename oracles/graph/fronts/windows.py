"""Convolutions and pools: sums and maxima over sliding windows of an array's last axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ....core.call import Shape
from ....core.formats import BOOL, Format
from .. import derivatives, nodes
from ..nodes import Node, Sliding, permute, reshape, sliced, spread
from .products import matmul
from .shapes import flip, pad, part, resized, swap


class Slide(NamedTuple):
    """How windows move along one axis. The input is dilated first, and then padded; a negative width cuts."""

    stride: int = 1
    low: int = 0
    high: int = 0
    dilation: int = 1  # between the taps of a window
    input_dilation: int = 1

    def fit(self, length: int, size: int) -> int:
        """How many windows of this size fit."""
        room = _extent(length, self.input_dilation) + self.low + self.high - _extent(size, self.dilation)
        return max(room // self.stride + 1, 0)

    def reversed(self, length: int, size: int) -> Slide:
        """That of the flipped kernel over the windows, which gives an array of this length again."""
        reach = _extent(size, self.dilation) - 1
        high = _extent(length, self.input_dilation) + self.low - _extent(self.fit(length, size), self.stride)
        return Slide(self.input_dilation, reach - self.low, high, self.dilation, self.stride)


def _extent(n: int, dilation: int) -> int:
    return n and (n - 1) * dilation + 1


def _dilated(x: Node, axis: int, step: int, fill: float = 0) -> Node:
    if step == 1 or (n := x.shape[axis]) < 2:
        return x
    x = pad(resized(x, axis, n, 1), axis + 1, 0, step - 1, fill=(fill, fill))
    return part(reshape(x, (*x.shape[:axis], n * step, *x.shape[axis + 2 :])), axis, 0, _extent(n, step))


def _padded(x: Node, axis: int, low: int, high: int, fill: float) -> Node:
    n, start = x.shape[axis], max(-low, 0)
    x = pad(x, axis, max(low, 0), max(high, 0), fill=(fill, fill))
    return part(x, axis, start, start + max(n + low + high, 0))


def windows(x: Node, sizes: Sequence[int], slides: Sequence[Slide], fill: float = 0) -> Node:
    """Over the last axes, which become (*taps, *windows). Padding and dilation bring `fill`."""
    lead, rank = x.ndim - len(sizes), len(sizes)
    if min((*sizes, *(n for own in slides for n in (own.stride, *own[3:]))), default=1) < 1:
        raise ValueError("the sizes, strides and dilations of windows must be positive")
    counts = [own.fit(n, size) for own, n, size in zip(slides, x.shape[lead:], sizes, strict=True)]
    if not all(counts):
        return nodes.full((*x.shape[:lead], *sizes, *counts), 0, x.fmt)
    for axis, own in enumerate(slides, lead):
        x = _padded(_dilated(x, axis, own.input_dilation, fill), axis, own.low, own.high, fill)
    x = reshape(x, (*x.shape[:lead], *[1] * rank, *x.shape[lead:]))
    for taps, (own, size, count) in enumerate(zip(slides, sizes, counts, strict=True), lead):
        axis = taps + rank
        if size == 1:
            x = sliced(x, axis, range(0, count * own.stride, own.stride))
        elif own.dilation == 1 and (own.stride == size or count == 1):  # no overlap, so a gradient has no sum
            x = swap(resized(part(x, axis, 0, count * size), axis, count, size), taps, axis + 1)
            x = resized(x, axis + 1)
        else:
            x = nodes.window(x, Sliding(taps, axis, own.stride, own.dilation), size, count)
    return x


def pooled(x: Node, sizes: Sequence[int], slides: Sequence[Slide], fill: float = 0) -> tuple[Node, int]:
    """The `windows` with all their taps on one axis, and that axis."""
    found, lead = windows(x, sizes, slides, fill), x.ndim - len(sizes)
    return reshape(found, (*x.shape[:lead], math.prod(sizes), *found.shape[x.ndim :])), lead


def lowest(fmt: Format) -> float:
    """What a maximum is padded with."""
    return -math.inf if fmt.floating else 0 if fmt is BOOL else np.iinfo(fmt.dtype).min


def _direct(x: Node, weight: Node, slides: Sequence[Slide], groups: int, fmt: Format) -> Node:
    """For each group, one product of its weights with all the windows."""
    outputs, terms = weight.shape[0], math.prod(weight.shape[1:])
    found = windows(x, weight.shape[2:], slides)
    counts = found.shape[x.ndim :]
    found = reshape(found, (x.shape[0], groups, terms, math.prod(counts)))
    found = matmul(reshape(weight, (groups, outputs // groups, terms)), found, fmt)
    return reshape(found, (x.shape[0], outputs, *counts))


def _product(x: Node, weight: Node, slides: Sequence[Slide], groups: int, fmt: Format) -> Node:
    """The zeros of a dilated input are left out of the sums.

    With a dilation of d, every d-th output meets every d-th tap. So each of the d phases is a plain
    convolution, and is worked out as further output channels.
    """
    axis = next((i for i, own in enumerate(slides, 2) if own.input_dilation > 1), None)
    if axis is None or not (count := slides[axis - 2].fit(x.shape[axis], weight.shape[axis])):
        return _direct(x, weight, slides, groups, fmt)
    stride, low, _, dilation, phases = slides[axis - 2]
    weight, outputs = _dilated(weight, axis, dilation), weight.shape[0]
    taps = -(-weight.shape[axis] // phases)
    weight = resized(spread(weight, axis, range(weight.shape[axis]), taps * phases), axis, taps, phases)
    weight = permute(
        flip(weight, axis + 1), [0, axis + 1, *(i for i in range(1, weight.ndim) if i != axis + 1)]
    )
    first, last = -(low // phases), -((low - (count - 1) * stride) // phases)
    plain = [*slides[: axis - 2], Slide(1, -first, last + taps - x.shape[axis]), *slides[axis - 1 :]]
    found = _product(x, reshape(weight, (outputs * phases, *weight.shape[2:])), plain, groups, fmt)
    shape = (x.shape[0], outputs, *found.shape[2:axis], found.shape[axis] * phases, *found.shape[axis + 1 :])
    found = resized(found, 1, outputs, phases)
    found = reshape(permute(found, [0, 1, *range(3, axis + 2), 2, *range(axis + 2, found.ndim)]), shape)
    start = phases - 1 - low - first * phases
    return sliced(found, axis, range(start, start + count * stride, stride))


def turned(weight: Node, groups: int) -> Node:
    """The kernel of the transposed convolution: flipped, with inputs for outputs in each group."""
    outputs, inputs, *sizes = weight.shape
    weight = swap(resized(flip(weight, range(2, weight.ndim)), 0, groups, outputs // groups), 1, 2)
    return reshape(weight, (groups * inputs, outputs // groups, *sizes))


def input_gradient(g: Node, shape: Shape, weight: Node, slides: Sequence[Slide], groups: int) -> Node:
    back = [own.reversed(n, size) for own, n, size in zip(slides, shape[2:], weight.shape[2:], strict=True)]
    return _product(g, turned(weight, groups), back, groups, nodes.working(g.fmt))


def convolve(x: Node, weight: Node, slides: Sequence[Slide], groups: int, fmt: Format) -> Node:
    """Of (batch, channels, *places) with (outputs, channels / groups, *taps). The kernel is not flipped.

    Each element of the result and of either gradient is one sum of all its terms, as in a kernel.
    """
    fits = x.ndim == weight.ndim == len(slides) + 2 and groups > 0 and not weight.shape[0] % groups
    if not fits or x.shape[1] != groups * weight.shape[1]:
        raise ValueError(f"weights of shape {weight.shape} do not fit an input of shape {x.shape}")
    product = partial(_product, slides=slides, groups=groups, fmt=fmt)

    def onto_input(g: Node, x: Node, weight: Node) -> Node:
        return input_gradient(g, x.shape, weight, slides, groups)

    def onto_weight(g: Node, x: Node, weight: Node) -> Node:
        own = nodes.detach(weight)  # a node of its own, in case `x` depends on the weight
        return derivatives.vjp([product(x, own)], [g], [own])[0]

    found = product(x, weight)
    return nodes.with_pullbacks(found, [x, weight], [onto_input, onto_weight]) if fmt.floating else found
