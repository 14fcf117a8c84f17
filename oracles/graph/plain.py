"""A graph's values in plain NumPy, with no error analysis. It is the readable definition of each step."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from ...core.call import Array
from ...core.errors import InputError
from ...core.formats import Format
from ..numbers.rounding import rounded
from .boxes import Box, cut, filled, key_of, moved, reduced_axes, scattered, shape_of, size_of, sources, whole
from .functions import FUNCTIONS
from .nodes import VIEWS, Node

Step = Callable[..., Array]


def _on_integers(function: Step) -> Step:
    return lambda a, b: function(a.astype(np.int64), b.astype(np.int64))


STEPS: dict[str, Step] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **{name: _on_integers(getattr(np, f"bitwise_{name}")) for name in ("and", "or", "xor")},
    **{name: getattr(np, name) for name in ("less", "less_equal", "maximum", "floor", "trunc")},
    **dict.fromkeys(("equal", "reaches", "same"), np.equal),
    **dict.fromkeys(("div", "quotient"), operator.truediv),
    **{name: function.plain for name, function in FUNCTIONS.items()},
    "round": np.rint,
    "binade": lambda x: np.ldexp(np.sign(np.maximum(x, 0)), np.frexp(x)[1] - 1) + (x - x),
    "square": lambda x: x * x,
    "cast": lambda x: x,
    "roundoff": np.zeros_like,
    "isnan": lambda x: x != x,
    "where": lambda condition, yes, no: np.asarray(np.where(condition != 0, yes, no)),
}


def quantised(x: Array, fmt: Format, to_whole: Step = np.rint) -> Array:
    """Rounded, and in a format with no infinity saturated. With no sign either, a negative number is NaN."""
    if not fmt.infinities:
        x = (
            np.clip(x, -fmt.largest, fmt.largest)
            if fmt.signed
            else np.where(x < 0, x, np.clip(x, fmt.tiny, fmt.largest))
        )
    return rounded(x, fmt, to_whole)


def checked_index(node: Node, index: Array, length: int) -> Array:
    index = index.astype(np.int64)
    if index.size and not 0 <= index.min() <= index.max() < length:
        wrong = index.min() if index.min() < 0 else index.max()
        raise InputError(f"line {node.origin.line} of the reference: index {wrong} is not in [0, {length})")
    return index


def descending(x: Array, axis: int) -> Array:
    """The places from the largest element down. NaN comes first, and equal elements keep their order."""
    backward = np.flip(x.astype(float), axis).argsort(axis, kind="stable")
    return np.asarray(x.shape[axis] - 1 - np.flip(backward, axis))


class Plain:
    """Evaluates boxes of nodes on these inputs, and remembers them. A subclass may change any step."""

    def __init__(self, inputs: Sequence[Array]) -> None:
        self.inputs = inputs
        self.known: dict[tuple[Node, Box], Array] = {}

    def __call__(self, node: Node, box: Box | None = None) -> Array:
        box = whole(node.shape) if box is None else box
        with np.errstate(all="ignore"):
            return filled(self.at(node, box), box)

    def at(self, node: Node, box: Box) -> Array:
        stack = [(node, box)]  # not by recursion, since a reference with a loop makes a deep graph
        while stack:
            if (key := stack[-1]) in self.known:
                stack.pop()
            elif (given := self.given(*key)) is not None:
                self.known[key] = given
            else:
                boxes = sources(*key)
                needs = [None if own is None else (x, own) for x, own in zip(key[0].args, boxes, strict=True)]
                if missing := [need for need in needs if need and need not in self.known]:
                    stack += missing
                else:
                    self.known[key] = self._from(*key, boxes, [need and self.known[need] for need in needs])
        return self.known[node, box]

    def given(self, node: Node, box: Box) -> Array | None:
        """The values, if they need no arguments."""
        if not size_of(box):
            return self.load(np.zeros(shape_of(box)))
        if node.args:
            return None
        return self.load(
            cut(self.inputs[node.detail] if node.op == "input" else np.asarray(node.detail), box)
        )

    def load(self, array: Array) -> Array:
        return array.astype(float)

    def _from(self, node: Node, box: Box, boxes: list[Box | None], arrays: list[Array | None]) -> Array:
        if node.op in VIEWS:
            return moved(node, box, boxes, arrays)
        pairs = [(x, own) for x, own in zip(arrays, boxes, strict=True) if x is not None and own is not None]
        if node.elementwise:
            return self.step(node, *(x for x, _ in pairs))
        return self.across(node, box, *(filled(*pair) for pair in pairs))

    def step(self, node: Node, *args: Array) -> Array:
        if node.op == "quantise":
            return quantised(args[0], node.fmt)
        if node.op == "wrap":
            least = int(np.iinfo(node.fmt.dtype).min)
            return np.asarray((args[0] - least) % 2**node.fmt.bits + least)
        return np.asarray(STEPS[node.op](*args), float)

    def across(self, node: Node, box: Box, x: Array, other: Array | None = None) -> Array:
        axes = reduced_axes(node)
        if other is not None and node.op == "matmul":
            return np.asarray(x @ other)
        if other is not None and node.op == "gather":
            return np.take_along_axis(x, checked_index(node, other, x.shape[axes[0]]), axes[0])
        if other is not None:
            return scattered(x, checked_index(node, other, node.shape[axes[0]]), axes[0], box[axes[0]])
        if node.op == "cumsum":
            return x.cumsum(axes[0])[*[slice(None)] * axes[0], box[axes[0]].start :]
        if node.op == "argsort":
            return self.load(descending(x, axes[0]).take(node.detail.ranks[key_of(box)[axes[0]]], axes[0]))
        if node.op == "argmax":
            return self.load(x.argmax(axes[0], keepdims=True))
        return np.asarray((np.sum if node.op == "sum" else np.max)(x, axes, keepdims=True))
