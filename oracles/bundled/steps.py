"""The steps that NumPy lacks. Each works on real arrays, and on the tracers that stand for them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.call import Array
from ...core.errors import InputError
from ...core.formats import of
from ..graph import nodes
from ..graph.fronts.numpy_front import Tracer
from ..graph.fronts.recording import origin
from ..graph.fronts.slots import Slot
from ..graph.functions import FUNCTIONS
from ..graph.nodes import Node, working
from ..graph.plain import STEPS


def wide(x: Array) -> Array:
    """In float32, unless it is wider."""
    return x.astype(working(of(x.dtype)).dtype)


def rounded(y: Array, like: Array) -> Array:
    """A kernel may store `y` in the dtype of `like`, and load it again."""
    return wide(y.astype(like.dtype))


def _traced(name: str, step: Callable[..., Node], *tracers: Any) -> Any:
    with nodes.at(origin(name)):
        return Tracer(Slot(step(*(x.slot.node for x in tracers))))


def _function(name: str, x: Any) -> Any:
    if isinstance(x, Tracer):
        return _traced(name, lambda node: nodes.apply(name, node), x)
    return FUNCTIONS[name].plain(x).astype(x.dtype)


def sigmoid(x: Array) -> Any:
    return _function("sigmoid", x)


def erf(x: Array) -> Any:
    return _function("erf", x)


def binade(x: Any) -> Any:
    """The largest power of two that is not above `x`, exactly."""
    if isinstance(x, Tracer):
        return _traced("binade", lambda node: nodes.apply("binade", node), x)
    return STEPS["binade"](x)


def blocks(x: Array, length: int) -> Array:
    """With the last axis cut into blocks, along a new one."""
    if length < 1 or not x.ndim or x.shape[-1] % length:
        raise InputError(f"rows of shape {x.shape[-1:]} do not divide into blocks of {length}")
    return x.reshape(*x.shape[:-1], x.shape[-1] // length, length)


def saved(name: str, y: Any, x: Any) -> Any:
    """`y` is the softmax, log_softmax or logsumexp of the rows of `x`. A backward pass starts from it."""
    if not isinstance(y, Tracer):
        return y
    return _traced(name, lambda y, x: nodes.with_rule(name, y, x, [x.ndim - 1]), y, x)


def softmax(x: Array) -> Any:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return saved("softmax", weights / weights.sum(-1, keepdims=True), x)
