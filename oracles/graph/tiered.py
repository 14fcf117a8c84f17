"""A graph's exact values, in the numbers of a tier.

Values stay plain floats for as long as they are only moved or selected. A run of element-wise steps becomes
one formula for `Tier.map`. The steps are those that the built-in ops need.
"""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from ...core.call import Array
from ..functions.primitives import exp
from ..numbers.axes import as_rows
from ..numbers.tiers import ExactTier, Tier, as_double
from ..reductions.exponentials import FINEST, WIDEST, Exponentials
from ..reductions.products import Products
from ..reductions.segments import segment_sums, times
from .boxes import Box, cut, within
from .nodes import Node

# The place of an operand; or a step's name and its arguments' programs; or "scalar" and a value.
Program: TypeAlias = int | tuple[Any, ...]

_STEPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    "div": operator.truediv,
    "exp": exp,
}
_LONG = 256  # terms, from which a sum of exponentials repays its tables


def is_number(x: Array) -> bool:
    """Whether it holds a tier's numbers, and not floats or integers."""
    return x.dtype.type in (np.object_, np.void)


def _run(*operands: Any, program: Program) -> Any:
    if isinstance(program, int):
        return operands[program]
    name, *args = program
    return args[0] if name == "scalar" else _STEPS[name](*(_run(*operands, program=x) for x in args))


@lru_cache(maxsize=4096)
def _fused(root: Node) -> tuple[Program, list[Node]]:
    """The element-wise steps that end at this one, and their operands. A costly e^x is one of those."""
    operands: dict[Node, int] = {}

    def program(node: Node) -> Program:
        if node is root or (node.elementwise and node.op != "exp"):
            return node.op, *map(program, node.args)
        source = node
        while source.op in ("broadcast", "reshape"):
            source = source.args[0]
        if source.op == "scalar":
            return "scalar", source.detail
        return operands.setdefault(node, len(operands))

    return program(root), list(operands)


class Tiered:
    """The inputs are floats, integers or the tier's numbers. No sum or product may be empty.

    Only a reshape and a broadcast result take their lengths from the graph. All other steps take them from
    the arrays, so such a graph serves all inputs that have the same axes of length one.
    """

    def __init__(self, tier: Tier, inputs: Sequence[Array], widens: bool = True) -> None:
        """Unless it `widens`, floats keep their dtype, which serves steps that only move them."""
        self.tier, self.inputs, self.widens = tier, inputs, widens
        self._known: dict[tuple[Node, Box | None], Array] = {}
        self._exponentials: dict[Node, Exponentials] = {}

    def __call__(self, node: Node) -> Array:
        x = self.at(node)
        shape = tuple(own if n == 1 else n for n, own in zip(x.shape, node.shape, strict=True))
        return x if shape == x.shape else np.broadcast_to(x, shape)

    def numbers(self, node: Node, element: Box | None = None) -> Array:
        x = self(node) if element is None else self.at(node, element)
        return x if is_number(x) else self.tier.load(x)

    def at(self, node: Node, box: Box | None = None) -> Array:
        """An array that broadcasts to the box, or to the whole node."""
        if (found := self._known.get((node, box))) is None:
            if node.elementwise:
                program, operands = _fused(node)
                found = self.tier.map(_run, *(self.at(x, box) for x in operands), program=program)
            elif node.op in ("broadcast", "detach"):
                found = self.at(node.args[0], box)
            else:
                found = self._whole(node) if box is None else cut(x := self.at(node), within(box, x.shape))
            self._known[node, box] = found
        return found

    def _whole(self, node: Node) -> Array:
        tier = self.tier
        if not node.args:
            given: Array = self.inputs[node.detail] if node.op == "input" else node.detail
            return given if given.dtype.kind in "iub" or not self.widens else as_double(given)
        if node.op == "sum" and (quick := self._of_exponentials(node)) is not None:
            return quick
        x, *others = map(self, node.args)
        match node.op:
            case "reshape":
                return x.reshape(node.shape)
            case "permute":
                return x.transpose(node.detail)
            case "sum":
                sums = tier.total(as_rows(x if is_number(x) else tier.load(x), node.detail))
                return sums.reshape([1 if i in node.detail else n for i, n in enumerate(x.shape)])
            case "matmul":  # `products` is the quick way, for floats
                return tier.total(tier.map(times, x[..., :, None, :], others[0].mT[..., None, :, :]))
            case "max":  # finite differences give exact numbers, which Python can compare
                larger = np.frompyfunc(max, 2, 1) if x.dtype == object else np.maximum
                return np.asarray(larger.reduce(x, node.detail[0], keepdims=True))
            case "argmax":
                return np.asarray(x.argmax(node.detail, keepdims=True))
            case "gather":
                return np.take_along_axis(x, others[0], node.detail)
            case "scatter_add" if node.ndim == 1:  # each cell starts from a zero, so that none is empty
                cells, zeros = np.concatenate([np.arange(node.size), *others]), np.zeros(node.size, x.dtype)
                return segment_sums(tier, cells, node.size, np.concatenate([zeros, x]))
        raise NotImplementedError(node)

    def products(self, node: Node) -> Products:
        """The terms of a sum, of a matrix product, or of several added. A copy is a sum of one term.

        The factors must be floats. The sums come in C order, but not in the node's shape.
        """
        if node.op == "reshape":
            return self.products(node.args[0])
        if node.op in ("add", "matmul"):
            a, b = zip(*(map(self, x.args) for x in (node.args if node.op == "add" else [node])), strict=True)
            return Products(np.concatenate(a, -1), np.concatenate(b, -2)) if a[1:] else Products(*a, *b)
        rows = as_rows(self(node.args[0]), node.detail) if node.op == "sum" else self(node)[..., None]
        return Products(rows.reshape(-1, rows.shape[-1]))

    def _of_exponentials(self, node: Node) -> Array | None:
        """In the exact tier, one long sum of e^(x - shift), or of those times a - b or |a|. Else None."""
        if not isinstance(self.tier, ExactTier) or self.tier.precision > FINEST or node.size > 1:
            return None
        *factor, weight = node.args[0].args if node.args[0].op == "mul" else node.args
        if weight.op != "exp" or _fused(weight)[0] != ("exp", ("sub", 0, 1)):
            return None
        program, operands = _fused(factor[0]) if factor else (None, [])
        x, shift, *parts = map(self.at, (*_fused(weight)[1], *operands))
        if program not in (None, ("abs", 0), ("sub", 0, 1)) or any(map(is_number, (x, shift, *parts))):
            return None
        if x.size < _LONG or shift.size > 1 or not all(np.isfinite(y).all() for y in (shift, *parts)):
            return None
        if not ((abs(x - shift) < WIDEST / 2) | (x == -np.inf)).all():
            return None
        if weight not in self._exponentials:
            self._exponentials[weight] = Exponentials(x.ravel(), shift.item(), self.tier.precision)
        first, *rest = (np.broadcast_to(y, x.shape).ravel() for y in parts or [np.ones(())])
        return np.full(node.shape, self._exponentials[weight].total([first if rest else abs(first)], rest))
