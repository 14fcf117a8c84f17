"""a @ b, as in NumPy. In every mode each result is a dot product."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from ...core.call import Array, Budget, Call, Check, Shape, Target, map_present
from ...core.ops import SIGNATURES
from ..inputs.draw import Draw
from ..inputs.matrices import MatrixGenerator
from ..numbers.tiers import Tier
from ..oracle import Expected, Oracle, Standard
from ..reductions.dots import dots


def _matrices(call: Call) -> Call:
    """With a vector as a row or a column, and every array of one rank."""
    a, b = call.inputs
    rank = max(a.ndim, b.ndim, 2)

    def extended(x: Array, axes: tuple[int, ...]) -> Array:
        x = np.expand_dims(x, axes)
        return x.reshape((1,) * (rank - x.ndim) + x.shape)

    added = (-2,) * (a.ndim == 1), (-1,) * (b.ndim == 1)
    return replace(
        call,
        inputs=tuple(map(extended, call.inputs, added)),
        tangents=tuple(
            extended(t, axes) for t, axes in zip(call.tangents, added, strict=False) if t is not None
        ),
        grads=tuple(extended(g, added[0] + added[1]) for g in call.grads if g is not None),
    )


def _factors(call: Call, output: int) -> tuple[Array, Array]:
    """The axes are: the batch, the result's row (on the left) or column (on the right), pieces and terms."""
    a, b = call.inputs
    if call.mode != "vjp":
        lefts, rights = ([call.arrays[2], a], [b, call.arrays[3]]) if call.tangents else ([a], [b])
        return np.stack(lefts, -2), np.stack([x.mT for x in rights], -2)
    own, batch = call.inputs[output].shape[:-2], call.grad.shape[:-2]
    summed = [i for i, n in enumerate(batch) if own[i] != n]

    def pieces(x: Array) -> Array:
        moved = np.moveaxis(x, summed, range(-1 - len(summed), -1))
        kept = [1 if i in summed else n for i, n in enumerate(x.shape[:-1])]
        return moved.reshape(*kept, prod(batch[i] for i in summed), x.shape[-1])

    left, right = (call.grad, b) if output == 0 else (a.mT, call.grad.mT)
    return pieces(left), pieces(right)


def _shape_of(call: Call, output: int) -> Shape:
    due = SIGNATURES[call.op].due(call)[output]
    assert due
    return due.shape


class Matmul(Oracle):
    name = "matmul"

    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        reason = "one rounding, plus what the products and any order of summation may add"
        return Budget(0.5, "terms" if check.fmt.kind == "real" else "norm", reason)

    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        found, whole = [], _matrices(call)
        for output in range(2 if call.mode == "vjp" else 1):
            left, right = _factors(whole, output)
            both = dots(tier, call, standard, left[..., :, None, :, :], right[..., None, :, :, :])
            found.append(both.reshaped(_shape_of(call, output)))
        return found

    def focus(self, call: Call, output: int, index: int) -> tuple[Call, int]:
        call = _matrices(call)
        shape = _shape_of(call, output)
        *batch, i, j = (slice(n, n + 1) for n in np.unravel_index(index, shape))
        every = slice(None)
        # By a's rows, the shared axis and b's columns: one of the three is summed over.
        row, inner, column = (i, every, j) if call.mode != "vjp" else ((i, j, every), (every, i, j))[output]

        def cut(x: Array, *last: slice) -> Array:
            key = [at if own == n else every for at, own, n in zip(batch, shape, x.shape, strict=False)]
            return x[*key, *last].copy()

        def both(arrays: Sequence[Array]) -> tuple[Array, ...]:
            return (cut(arrays[0], row, inner), cut(arrays[1], inner, column)) if arrays else ()

        grads = map_present(lambda g: cut(g, row, column), call.grads)
        tangents = both([t for t in call.tangents if t is not None])
        return replace(call, inputs=both(call.inputs), tangents=tangents, grads=grads), 0

    def generate(self, draw: Draw) -> Iterator[Call]:
        return MatrixGenerator(draw).calls()


ORACLE = Matmul()
