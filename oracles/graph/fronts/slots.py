"""Mutable arrays over a graph that never changes. A write through a view gives its base a new node."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod

from ....core.call import Shape
from ....core.formats import BOOL
from .. import nodes
from ..boxes import _groups
from ..nodes import Node

View = Callable[[Node], Node]


def contiguous(shape: Shape) -> Shape:
    return tuple(prod(max(n, 1) for n in shape[i + 1 :]) for i in range(len(shape)))


class Slot:
    """What an array holds at present. Its strides, in elements, decide whether a reshape is a copy."""

    def __init__(self, node: Node, strides: Shape | None = None) -> None:
        self.strides = contiguous(node.shape) if strides is None else strides
        self._node = self._seen = node  # `_seen` is what the base held when `_node` was derived from it
        self._base: Slot | None = None
        self._steps: tuple[Node, ...] = ()

    @property
    def node(self) -> Node:
        if self._base and self._base._node is not self._seen:
            self._seen = self._base._node
            self._node = _replayed(self._steps, self._seen)[-1]
        return self._node

    def view(self, view: View, may_copy: bool = False) -> "Slot":
        """With `may_copy` it shares no memory if strides cannot express it, as in `reshape`."""
        now = self.node
        blank = nodes.argument(-1, now.shape, now.fmt)  # no step merges with it, so all can be read off
        steps = nodes.ordered([view(blank)])[1:]
        strides: Shape | None = self.strides
        for step in steps:
            strides = None if strides is None else _strides(step, strides)
        new = Slot(_replayed(steps, now)[-1], strides)
        if strides is not None or not may_copy:
            new._base, new._steps = self._base or self, (*self._steps, *steps)
            new._seen = new._base._node
        return new

    def write(self, new: Node) -> None:
        """The values are cast and broadcast to fit."""
        now = self.node
        extra = max(new.ndim - now.ndim, 0)
        lengths = zip(new.shape[::-1], (*now.shape[::-1], *[1] * extra), strict=False)
        if any(n not in (1, room) for n, room in lengths):
            raise ValueError(f"values of shape {new.shape} do not fit an array of shape {now.shape}")
        new = nodes.broadcast(nodes.reshape(nodes.cast(new, now.fmt), new.shape[extra:]), now.shape)
        if self._base is None:
            self._node = new
        elif new is not now and now.size:
            steps = [step for step in self._steps if step.op != "detach"]
            new = new if len(steps) == len(self._steps) else nodes.detach(new)
            olds = _replayed(steps, self._base._node)
            for step, old in zip(steps[::-1], olds[-2::-1], strict=True):
                new = _put(step, old, new)
            self._base._node = new


def _replayed(steps: Sequence[Node], x: Node) -> list[Node]:
    """`x`, and then what each step makes of it."""
    found = [x]
    for step in steps:
        with nodes.at(step.origin):
            x = nodes.reshape(x, step.shape) if step.op == "reshape" else replace(step, args=(x,))
        found.append(x)
    return found


def _put(step: Node, old: Node, new: Node) -> Node:
    """`old`, with `new` in the part of it that the step views."""
    if step.op == "reshape":
        return nodes.reshape(new, old.shape)
    if step.op == "permute":
        return nodes.permute(new, [step.detail.index(i) for i in range(old.ndim)])
    if step.op == "broadcast":
        raise ValueError("a broadcast array cannot be written to")
    axis, places = step.detail
    length = old.shape[axis]
    if places.step == 1 or len(places) == 1:
        before, after = (
            nodes.sliced(old, axis, r) for r in (range(places[0]), range(places[-1] + 1, length))
        )
        parts = [x for x in (before, new, after) if x.size]
        return nodes.concat(parts, axis) if parts[1:] else new
    marks = nodes.full(tuple(n if i == axis else 1 for i, n in enumerate(new.shape)), 1, BOOL)
    return nodes.where(
        nodes.spread(marks, axis, places, length), nodes.spread(new, axis, places, length), old
    )


def _strides(step: Node, strides: Shape) -> Shape | None:
    old = step.args[0].shape
    match step.op:
        case "permute":
            return tuple(strides[i] for i in step.detail)
        case "slice":
            axis, places = step.detail
            return tuple(s * places.step if i == axis else s for i, s in enumerate(strides))
        case "broadcast":
            return tuple(s if n == m else 0 for s, n, m in zip(strides, old, step.shape, strict=True))
        case "reshape":
            return _reshaped(strides, old, step.shape) if step.size else contiguous(step.shape)
    return strides


def _reshaped(strides: Shape, old: Shape, new: Shape) -> Shape | None:
    found: list[int] = []
    for before, after in _groups(old, new):
        axes = [(n, s) for n, s in zip(old[before], strides[before], strict=True) if n != 1]
        if any(outer != n * inner for (_, outer), (n, inner) in pairwise(axes)):
            return None
        found += [s * (axes[-1][1] if axes else 1) for s in contiguous(new[after])]
    return tuple(found)
