"""a @ b, as in NumPy. In every mode each result is a dot product."""

from collections.abc import Iterable, Iterator
from itertools import product
from math import isqrt, prod

import numpy as np

from ...core.call import Budget, Call, Check, Shape, Target
from ..dots import dots
from ..graph.boxes import Box, pieces, tiles, whole
from ..graph.nodes import Node, matmul, reshape
from ..graph.parts import PART
from ..graphed import Graphed
from ..inputs.draw import Draw
from ..inputs.matrices import MatrixGenerator
from ..numbers.tiers import Tier
from ..oracle import Expected, Standard
from ..reductions.filters import filter_of

_FILTER_FROM = 2**22  # terms
_LEAST_SIDE = 32  # of a box of results that goes to BLAS


class Matmul(Graphed):
    name = "matmul"

    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        reason = "one rounding, plus what the products and any order of summation may add"
        return Budget(0.5, "terms" if check.fmt.kind == "real" else "norm", reason)

    @staticmethod
    def forward(a: Node, b: Node) -> Node:
        """A vector is a row on the left and a column on the right, and the result lacks that axis."""
        y = matmul(a if a.ndim > 1 else reshape(a, (1, a.size)), b if b.ndim > 1 else reshape(b, (b.size, 1)))
        return reshape(y, (*y.shape[:-2], *a.shape[-2:-1], *b.shape[1:][-1:]))

    def held(self, tier: Tier, call: Call, standard: Standard, output: int, index: int | None) -> Expected:
        # Autodiff adds up finished products: a jvp's two, or one for each batch that shares an operand.
        pieces = 2 if call.mode == "jvp" else 1
        if call.mode == "vjp":
            batches = [x.shape[:-2] for x in call.inputs]
            pieces = prod(np.broadcast_shapes(*batches)) // prod(batches[output])
        node = self.graph(call).outputs[output]
        return dots(tier, call, standard, node, node.shape, pieces)

    def boxes(self, call: Call, shape: Shape) -> Iterable[Box]:
        """Square ones, so that each operand is used many times. Longer sums make them smaller."""
        a = call.inputs[0]
        length = self.graph(call).value.size * a.shape[-1] // prod(shape)
        room = max(sum(x.size for x in call.arrays) // 32, 2 * PART)  # for each operand of a box
        if len(shape) < 2 or min(x.ndim for x in call.inputs) < 2:
            return tiles(whole(shape), min(PART, room // length))
        side, (*batch, rows, columns) = min(max(room // length, _LEAST_SIDE), isqrt(PART // 2)), whole(shape)
        down, across = pieces(rows, side), pieces(columns, side)
        each = max(len(down[0]) * len(across[0]), length * max(len(down[0]), len(across[0])))
        return ((*outer, i, j) for outer, i, j in product(tiles(tuple(batch), PART // each), down, across))

    def filter_for(self, call: Call) -> Tier | None:
        a, b = call.inputs
        terms = self.graph(call).value.size * a.shape[-1]
        # Unless each operand is used many times, reading it is the work, and BLAS saves none.
        if terms < max(_FILTER_FROM, 4 * (a.size + b.size)):
            return None
        return filter_of(call)

    def generate(self, draw: Draw) -> Iterator[Call]:
        return MatrixGenerator(draw).calls()


ORACLE = Matmul()
