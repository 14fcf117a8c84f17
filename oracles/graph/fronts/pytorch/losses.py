"""PyTorch's losses that have kernels of their own. The others, such as cross-entropy, are made of these."""

from collections.abc import Callable
from typing import Any

from .....core.formats import INT64
from ... import nodes
from ...nodes import Node, cast, maximum, named, reshape, total, where
from ..arithmetic import REAL, Formula, equal, exp, log, log1p, minimum, sigmoid, widened
from ..indexing import take
from ..reductions import mean
from ..shapes import resized
from .layers import composite
from .slopes import times, with_slopes

NONE, MEAN, SUM = range(3)  # PyTorch's codes for `reduction`


_FLOOR = 1e-12  # of what the gradient of binary cross-entropy divides by
_log_sigmoid = composite(REAL["log_expit"])


def _reduced(x: Node, reduction: int) -> Node:
    if reduction == NONE:
        return x
    with named("mean" if reduction == MEAN else "sum"):
        return cast(reshape((mean if reduction == MEAN else total)(widened(x), range(x.ndim)), ()), x.fmt)


def _nll(
    x: Node, labels: Node, weight: Node | None = None, reduction: int = MEAN, ignored: int = -100
) -> tuple[Node, Node]:
    """With the total of the weights, which the backward pass divides by."""
    fmt, x, weight = x.fmt, widened(x), weight and widened(weight)
    axis = min(x.ndim - 1, 1)
    if labels.fmt.floating or labels.shape != (*x.shape[:axis], *x.shape[axis + 1 :]):
        raise ValueError(f"{labels.fmt} labels of shape {labels.shape} do not fit scores of shape {x.shape}")
    skipped = equal(labels := cast(labels, INT64), ignored)
    labels = where(skipped, 0, labels)
    index = reshape(labels, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    losses = -resized(nodes.gather(x, index, axis), axis)
    weights = take(weight, labels, 0) if weight else None
    losses = where(skipped, 0, losses * weights if weights else losses)
    with named("mean"):
        every = range(labels.ndim)
        count = total(where(skipped, 0, weights) if weights else equal(skipped, 0), every)
        count = reshape(cast(count, x.fmt), ())
        found = (
            reshape(total(losses, every), ()) / count if reduction == MEAN else _reduced(losses, reduction)
        )
    return cast(found, fmt), nodes.full((), 0, fmt) if found.ndim else nodes.detach(cast(count, fmt))


def _terms(g: Node, slope: Node, reduction: int) -> Node:
    return times(slope * g, 1 / max(slope.size, 1) if reduction == MEAN else 1)


def _squared(x: Node, y: Node, reduction: int = MEAN) -> Node:
    """The kernels of this loss and of the next two work in the dtype."""
    gap = x - y
    return _reduced(gap * gap, reduction)


def _huber(x: Node, y: Node, delta: float) -> Node:
    gap = abs(x - y)
    near = minimum(gap, delta)
    return near * (gap - 0.5 * near)


def _smooth_l1(x: Node, y: Node, reduction: int = MEAN, beta: float = 1) -> Node:
    return _reduced(_huber(x, y, beta) / beta if beta else abs(x - y), reduction)


def _binary(x: Node, y: Node, weight: Node | None = None, reduction: int = MEAN) -> Node:
    """PyTorch holds each logarithm above -100, and rounds each step."""
    hit = where(equal(x, 0), -100, maximum(log(where(equal(x, 0), 1, x)), -100))
    miss = where(equal(x, 1), -100, maximum(log1p(-where(equal(x, 1), 0, x)), -100))
    losses = (y - 1) * miss - y * hit
    slopes: list[Formula] = [
        lambda g, x, y, weight: _terms(g, (x - y) / maximum((1 - x) * x, _FLOOR) * weight, reduction),
        lambda g, x, y, weight: _terms(g, -log(x / (1 - x)) * weight, reduction),
    ]
    found = _reduced(losses * weight if weight else losses, reduction)
    return with_slopes(found, [x, y, nodes.detach(weight) if weight else nodes.scalar(1, x.fmt)], slopes)


def _binary_with_logits(
    x: Node, y: Node, weight: Node | None = None, positive: Node | None = None, reduction: int = MEAN
) -> Node:
    """PyTorch has no kernel for it or for its gradients, so each of their steps rounds."""

    def terms(g: Node, slope: Node, weight: Node) -> Node:
        return _terms(g, slope * weight, reduction)

    def of_logits(g: Node, x: Node, y: Node, weight: Node, scale: Node) -> Node:
        return terms(g, (scale * y + 1 - y) * sigmoid(x) - scale * y if positive else sigmoid(x) - y, weight)

    def of_targets(g: Node, x: Node, y: Node, weight: Node, scale: Node) -> Node:
        return terms(g, _log_sigmoid(-x) - scale * _log_sigmoid(x) if positive else -x, weight)

    hit = _log_sigmoid(x)
    losses = (1 - y) * x - (hit * ((positive - 1) * y + 1) if positive else hit)
    found = _reduced(losses * weight if weight else losses, reduction)
    factors = (nodes.detach(own) if own else nodes.scalar(1, x.fmt) for own in (weight, positive))
    return with_slopes(found, [x, y, *factors], [of_logits, of_targets])


def _soft_margin(x: Node, y: Node, reduction: int = MEAN) -> Node:
    """Likewise."""

    def slope(g: Node, x: Node, y: Node) -> Node:
        decay = exp(-y * x)
        return _terms(g, -y * decay / (decay + 1), reduction)

    return with_slopes(_reduced(log1p(exp(-x * y)), reduction), [x, nodes.detach(y)], [slope])


LOSSES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("nll_loss", "nll_loss_nd", "nll_loss2d"), lambda *given: _nll(*given)[0]),
    "nll_loss_forward": _nll,
    "nll_loss2d_forward": _nll,
    "soft_margin_loss": _soft_margin,
    "mse_loss": _squared,
    "smooth_l1_loss": _smooth_l1,
    "huber_loss": lambda x, y, reduction=MEAN, delta=1: _reduced(_huber(x, y, delta), reduction),
    "binary_cross_entropy": _binary,
    "binary_cross_entropy_with_logits": _binary_with_logits,
}
