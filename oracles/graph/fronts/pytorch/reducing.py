"""PyTorch's reductions, scans and sorts. Each takes the arguments of the operator of its name."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .....core.formats import INT64, Format
from ... import nodes
from ...nodes import Node, cast, where, working
from .. import arithmetic, reductions, shapes, sorting
from ..arithmetic import compute, sqrt, truth, widened
from ..shapes import Axes, axes_of, axis_of, flat, squeeze
from .layers import safe_softmax
from .promotion import promoted, real
from .slopes import times, with_slopes

Rule = Callable[..., Any]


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
        own, size = compute("power", x.fmt, abs(x), p - 1), compute("power", x.fmt, size, abs(p - 1))
        own = where(x < 0, -own, own)
        return where(arithmetic.equal(x, 0), 0, own * g * size if p < 1 else own * (g / size))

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
        return compute("minimum" if least else "maximum", promoted(x, dim), x, dim)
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


def _log_scan(x: Node, dim: int) -> Node:
    def scan(x: Node) -> Node:
        return cast(reductions.scanned(widened(x), axis_of(dim, x.ndim), arithmetic.logaddexp), x.fmt)

    def slope(g: Node, x: Node) -> Node:
        """Autograd adds up the terms of either sign as logarithms."""
        logs = (where(own > 0, arithmetic.log(own), -math.inf) - scan(x) for own in (g, -g))
        gains, losses = (arithmetic.exp(shapes.flip(scan(shapes.flip(own, dim)), dim) + x) for own in logs)
        return gains - losses

    return with_slopes(scan(x), [x], [slope])


def _running(least: bool, x: Node, dim: int) -> tuple[Node, Node]:
    """Each extreme so far, and its place, which is the last of equals."""
    if not x.ndim:
        return x, nodes.scalar(0, INT64)
    axis, keys = axis_of(dim, x.ndim), nodes.detach(-x if least else x)
    places = shapes.places(x.shape[axis], x.ndim - 1 - axis)
    places = where(keys < reductions.scanned(keys, axis, nodes.maximum), 0, places)
    places = reductions.scanned(places, axis, nodes.maximum)
    return nodes.gather(x, places, axis), places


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
    "logsumexp": lambda x, axes: reductions.logsumexp(cast(x, real(x.fmt)), axes),
}
REDUCING: dict[str, Rule] = {
    **{name: partial(_reduction, function) for name, function in _REDUCTIONS.items()},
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
    "logcumsumexp": _log_scan,
    **{"cummax": partial(_running, False), "cummin": partial(_running, True)},
    "cumsum": partial(_scan, reductions.running_sum),
    "cumprod": partial(_scan, reductions.running_product),
}
