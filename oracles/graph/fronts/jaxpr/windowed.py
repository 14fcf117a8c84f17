"""XLA's convolution and its reductions over windows."""

from collections.abc import Sequence
from typing import Any

from .....core.call import Shape
from .....core.formats import Format
from ...nodes import Node, permute
from .. import reductions, shapes, windows
from ..recording import Refused
from ..windows import Slide


def _slides(
    strides: Shape, padding: Sequence[Shape], dilations: Shape, input_dilations: Shape
) -> list[Slide]:
    given = zip(strides, padding, dilations, input_dilations, strict=True)
    return [Slide(stride, low, high, *rest) for stride, (low, high), *rest in given]


def convolution(fmt: Format, x: Node, weight: Node, **params: Any) -> Node:
    if params["batch_group_count"] != 1:
        raise Refused("batch_group_count is not supported")
    slides = _slides(
        *(params[name] for name in ("window_strides", "padding", "rhs_dilation", "lhs_dilation"))
    )
    of_input, of_weight, of_result = params["dimension_numbers"]
    x, weight = permute(x, of_input), permute(weight, of_weight)
    found = windows.convolve(x, weight, slides, params["feature_group_count"], fmt)
    return shapes.move(found, range(found.ndim), of_result)


def _pooled(x: Node, fill: float, **params: Any) -> tuple[Node, int]:
    names = "window_strides", "padding", "window_dilation", "base_dilation"
    return windows.pooled(x, params["window_dimensions"], _slides(*map(params.__getitem__, names)), fill)


def window_sum(fmt: Format, x: Node, **params: Any) -> Node:
    rows, axis = _pooled(x, 0, **params)
    return shapes.squeeze(reductions.summed(rows, [axis], fmt), axis)


def window_max(fmt: Format, x: Node, **params: Any) -> Node:
    """Of equal elements, the first takes the gradient."""
    rows, axis = _pooled(x, windows.lowest(fmt), **params)
    return shapes.squeeze(reductions.extreme(rows, [axis], first=True), axis)


def window_min(fmt: Format, x: Node, **params: Any) -> Node:
    if not fmt.floating:
        raise Refused("it is supported on floats alone")
    return -window_max(fmt, -x, **params)
