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
from .boxes import Box, cut, filled, reduced_axes, shape_of, size_of, sources
from .nodes import Node
from .plain import Plain, checked_index

# The place of an operand; or a step's name and its arguments' programs; or "scalar" and a value.
Program: TypeAlias = int | tuple[Any, ...]

_STEPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    "div": operator.truediv,
    "exp": exp,
}
_LONG = 512  # terms, from which a sum of exponentials repays its tables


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


class Tiered(Plain):
    """The inputs are floats, integers or the tier's numbers. No sum or product may be empty."""

    def __init__(self, tier: Tier, inputs: Sequence[Array]) -> None:
        super().__init__(inputs)
        self.tier, self._exponentials = tier, dict[tuple[Node, Box], Exponentials]()

    def load(self, array: Array) -> Array:
        return array if array.dtype.kind in "iub" else as_double(array)

    def numbers(self, node: Node, box: Box | None = None) -> Array:
        return self._as_numbers(self(node, box))

    def _as_numbers(self, x: Array) -> Array:
        return x if is_number(x) else self.tier.load(x)

    def products(self, node: Node, box: Box) -> Products:
        """The terms of a sum, of a matrix product, or of several added. A copy is a sum of one term.

        The factors must be floats. The sums come in C order, but not in the shape of the box.
        """
        if node.op == "reshape":
            return self.products(node.args[0], self._sources(node, box)[0])
        if node.op in ("add", "matmul"):
            parts = node.args if node.op == "add" else [node]
            a, b = zip(*(map(self, x.args, self._sources(x, box)) for x in parts), strict=True)
            return Products(np.concatenate(a, -1), np.concatenate(b, -2)) if a[1:] else Products(*a, *b)
        if node.op != "sum":
            return Products(self(node, box).reshape(-1, 1))
        rows = as_rows(self(node.args[0], self._sources(node, box)[0]), node.detail)
        return Products(rows.reshape(-1, rows.shape[-1]))

    @staticmethod
    def _sources(node: Node, box: Box) -> list[Box]:
        return [own for own in sources(node, box) if own is not None]

    def given(self, node: Node, box: Box) -> Array | None:
        if not node.args:
            return self.load(cut(self.inputs[node.detail] if node.op == "input" else node.detail, box))
        if node.elementwise:
            program, operands = _fused(node)
            found: Array = self.tier.map(_run, *(self.at(x, box) for x in operands), program=program)
            return found
        if node.op == "sum" and isinstance(self.tier, ExactTier) and size_of(box) == 1:
            return self._of_exponentials(self.tier, node.args[0], self._sources(node, box)[0])
        return None

    def _of_exponentials(self, tier: ExactTier, terms: Node, row: Box) -> Array | None:
        """The sum of a long row of e^(x - shift), or of those times a - b or |a|; None for other terms."""
        *factor, weight = terms.args if terms.op == "mul" else [terms]
        if size_of(row) < _LONG or weight.op != "exp" or _fused(weight)[0] != ("exp", ("sub", 0, 1)):
            return None
        program, operands = _fused(factor[0]) if factor else (None, [])
        x, shift, *parts = (self.at(node, row) for node in (*_fused(weight)[1], *operands))
        if program not in (None, ("abs", 0), ("sub", 0, 1)) or any(map(is_number, (x, shift, *parts))):
            return None
        near = (abs(x - shift) < WIDEST / 2) | (x == -np.inf)
        usable = shift.size == 1 and near.all() and all(np.isfinite(y).all() for y in (shift, *parts))
        if tier.precision > FINEST or not usable:
            return None
        if (key := (weight, row)) not in self._exponentials:
            self._exponentials[key] = Exponentials(filled(x, row).ravel(), shift.item(), tier.precision)
        first, *rest = (filled(y, row).ravel() for y in parts or [np.ones(())])
        return np.full((1,) * len(row), self._exponentials[key].total([first if rest else abs(first)], rest))

    def across(self, node: Node, box: Box, x: Array, other: Array | None = None) -> Array:
        tier, axes, shape = self.tier, reduced_axes(node), shape_of(box)
        if node.op == "sum":
            return tier.total(as_rows(self._as_numbers(x), axes)).reshape(shape)
        if other is not None and node.op == "matmul":
            if is_number(x) or is_number(other):
                return tier.total(tier.map(times, x[..., :, None, :], other.mT[..., None, :, :]))
            return Products(x, other).totals(tier)[0]
        if other is not None and node.op == "scatter_add":
            assert node.ndim == 1 and not is_number(x)
            cells = np.concatenate([np.arange(node.size), checked_index(node, other, node.size)])
            terms = np.concatenate([np.zeros(node.size, x.dtype), x])  # so that no cell is empty
            return cut(segment_sums(tier, cells, node.size, terms), box)
        if node.op == "max" and x.dtype == object:  # finite differences give exact numbers
            return np.asarray(np.frompyfunc(max, 2, 1).reduce(as_rows(x, axes), -1), object).reshape(shape)
        assert node.op == "gather" or (node.op in ("max", "argmax") and not is_number(x))
        return super().across(node, box, x, other)
