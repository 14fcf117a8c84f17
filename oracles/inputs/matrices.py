"""The input classes of matmul."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from math import isqrt, prod
from typing import TypeAlias

import numpy as np

from ...core.call import Array, Call, Shape
from ...core.errors import InputError
from ..graph.boxes import Box, cut, key_of, shape_of
from . import blocks, families
from .draw import Draw
from .families import Family, Pairing, by_component, exponents_by_row, in_blocks, probe_terms
from .generator import Generator
from .rows import repeats
from .sizes import ALIGNED, LONG

Maker: TypeAlias = Callable[[Draw, Shape, Shape], Call]


def _columns(family: Family, draw: Draw, shape: Shape) -> Array:
    if len(shape) < 2:
        return in_blocks(family, draw, shape)
    return in_blocks(family, draw, (*shape[:-2], shape[-1], shape[-2])).mT.copy()


def _from(left: Family, right: Family) -> Maker:
    """One family for the rows of a and of the gradient, and one for the columns of b."""

    def make(draw: Draw, a: Shape, b: Shape) -> Call:
        def pair() -> list[Array]:
            return [in_blocks(left, draw, a), _columns(right, draw, b)]

        out = draw.out_shape(a, b)
        grads = (
            [families.as_gradient(draw, in_blocks(left, draw, out or (1,))).reshape(out)]
            if draw.mode == "vjp"
            else None
        )
        return draw.call(pair(), pair() if draw.mode == "jvp" else None, grads)

    return make


def _paired(large: Callable[[Draw, Shape, int], Array], small: Family, other: Family) -> Maker:
    """Products of `large` and `other` that cancel in pairs, and leave those of `small` and `other`."""

    def make(draw: Draw, a: Shape, b: Shape) -> Call:
        out, vector = draw.out_shape(a, b), len(b) == 1

        def cancelling(pairing: Pairing, own: Shape) -> Array:
            return pairing.cancel(
                in_blocks(lambda draw, part: large(draw, part, a[-1]), draw, own), in_blocks(small, draw, own)
            )

        if draw.mode != "vjp":
            pairing = Pairing.of(draw, a[-1])

            def pair() -> list[Array]:
                left = blocks.by_shape(partial(cancelling, pairing), a, [-1])
                return [left, pairing.repeat(in_blocks(other, draw, b), vector - 2)]

            inputs = pair()
            # Small tangents are drawn in any mode, as the calls that follow go on from their random words.
            return draw.call(
                inputs, pair() if draw.mode == "jvp" or blocks.is_whole(max(a, b, key=prod)) else None
            )
        # The gradient cancels along its rows for a's sums, and along its columns for b's.
        full = (*np.broadcast_shapes(a[:-2], b[:-2]), *(a[-2:-1] or (1,)), 1 if vector else b[-1])
        down, across = Pairing.of(draw, full[-2]), Pairing.of(draw, full[-1])

        def rows(box: Box) -> Array:
            found = large(draw, shape_of(box), prod(full[:-2]) * max(full[-2:]))
            alone = (down.sign[box[-2], None] == 0) | (across.sign == 0)
            found = np.where(alone, small(draw, shape_of(box)), found)
            return across.cancel(found, found)

        grad = blocks.by_box(rows, full, [-1])
        for box in blocks.blocks_of(full, [-2]):
            grad[key_of(box)] = down.cancel(cut(grad, box), cut(grad, box), -2)
        left, right = in_blocks(other, draw, a), in_blocks(other, draw, b)
        left = down.repeat(left, -2) if len(a) > 1 else left
        right = right if vector else across.repeat(right)
        return draw.call([left, right], grads=[families.as_gradient(draw, grad).reshape(out)])

    return make


@by_component
def _roots(draw: Draw, shape: Shape) -> Array:
    """Rows whose products with one another span the format's range, and a little more."""
    fmt = draw.fmt
    return draw.scaled(exponents_by_row(draw, shape, (fmt.emin - fmt.precision) // 2, fmt.emax // 2 + 2))


@by_component
def _extreme(draw: Draw, shape: Shape) -> Array:
    """Rows whose products with one another are about to overflow, or are subnormal."""
    fmt = draw.fmt
    ends = draw.pick(
        [fmt.emax // 2, fmt.emax // 2 + 1, (fmt.emin - fmt.precision // 2) // 2], (*shape[:-1], 1)
    )
    return draw.scaled(ends - draw.integers(0, 1, shape))


def _typical(draw: Draw, shape: Shape) -> Array:
    return draw.typical(shape)


def _units(draw: Draw, shape: Shape) -> Array:
    return draw.units(shape)


_PLAIN, _PROBE = _from(families.plain, families.plain), _paired(probe_terms, _units, _units)
_PATTERNS = families.in_turn(
    families.sparse, families.rising, families.falling, families.outlying, families.plain
)


def _sparse(draw: Draw, a: Shape, b: Shape) -> Call:
    """Every sum has only a few terms that are not zero, and all of them are full-width products."""
    if draw.mode != "vjp":
        return _from(families.sparse, families.plain)(draw, a, b)
    out = draw.out_shape(a, b)
    *batch, height, width = (1, 1, *out)
    # At most one number in each row and column, as a's sums run along the rows, and b's along the columns.
    grad, steps = np.zeros((*batch, height, width), draw.out_format.dtype), np.arange(min(height, width))
    rows, columns = (draw.shuffled(n)[steps] for n in (height, width))
    grad[..., rows, columns] = draw.typical((*batch, len(steps)), draw.out_format)
    return draw.call([draw.typical(a), draw.typical(b)], grads=[grad.reshape(out)])


# For each class: how a call is made, the length of its sums, and its terms for each sample.
_PLANS: dict[str, list[tuple[Maker, int, float]]] = {
    "typical": [
        (_PLAIN, 19, 1),
        (_from(families.positive, families.positive), 67, 0.25),
        (_PROBE, 300, 0.25),
        (_sparse, 300, 0.25),
    ],
    "wide": [(_PLAIN, 3, 0.1), (_from(_roots, _roots), 19, 0.5)],
    "edges": [(_PLAIN, 2, 0.1), (_from(families.sprinkled, _typical), 19, 0.1)],
    "hard": [
        (_paired(lambda draw, shape, _: families.towering(draw, shape), _typical, _typical), 9, 0.1),
        (_from(_extreme, _extreme), 4, 0.05),
        (_from(families.whole, _units), 5, 0.05),
    ],
}
# By the rank of a: vectors, plain matrices, and batches that are alike, missing or broadcast.
_RANKED: dict[int, list[tuple[Shape, Shape]]] = {
    1: [((7,), (7,)), ((7,), (7, 3)), ((5, 67), (67,)), ((67,), (2, 67, 3)), ((2, 3, 7), (7,))],
    2: [((3, 7), (7, 5)), ((3, 7), (2, 7, 5)), ((1, 7), (7, 1))],
    3: [((2, 3, 7), (7, 5)), ((2, 3, 7), (2, 7, 5)), ((1, 3, 7), (2, 7, 5)), ((2, 3, 7), (1, 7, 5))],
    4: [((2, 3, 4, 7), (2, 3, 7, 5)), ((2, 1, 3, 7), (3, 7, 5))],
    5: [((2, 3, 2, 4, 7), (2, 3, 2, 7, 5)), ((2, 1, 2, 4, 3), (1, 3, 1, 3, 5))],
}


class MatrixGenerator(Generator):
    def sampled(self) -> Iterator[Call]:
        draw = self.draw
        for make, length, share in _PLANS[draw.inputs]:
            side = max(isqrt(int(draw.samples * share) // length), 2)
            if draw.mode == "vjp":  # its sums run along a's rows and b's columns
                side = max(side**2 // length, 2)
                yield make(draw, (length, side), (side, length + 1 if length < 100 else 3))
            else:
                yield make(draw, (side, length), (length, side + 1))

    def shaped(self) -> Iterator[Call]:
        draw = self.draw
        if len(draw.shapes) > 2:
            raise InputError(f"matmul takes two shapes, not {', '.join(map(str, draw.shapes))}")
        a, b = draw.shapes[0], draw.shapes[-1]
        terms = prod(draw.out_shape(a, b)) * a[-1]
        for make, _, share in _PLANS[draw.inputs]:
            yield from (make(draw, a, b) for _ in repeats(draw, share, terms))

    def ranked(self, shape: Shape) -> Iterator[Call]:
        alike = len(shape) > 1 and len(set(shape)) == 1
        for a, b in [(shape, shape)] if alike else _RANKED.get(len(shape), []):
            yield _PLAIN(self.draw, a, b)

    def on_matrices(self) -> Call:
        return _PLAIN(self.draw, (5, 19), (19, 7))

    def _summing(self, make: Maker, length: int, side: int) -> Iterator[Call]:
        """Calls whose sums have this length."""
        if self.draw.mode == "vjp":
            yield make(self.draw, (length, 2), (2, side))
            yield make(self.draw, (side, 2), (2, length))
        else:
            yield make(self.draw, (side, length), (length, 2))

    def _spanning(self, length: int, side: int) -> Iterator[Call]:
        """Calls in which each axis that is not summed has this length."""
        if self.draw.mode == "vjp":
            yield _PLAIN(self.draw, (side, length), (length, side))
        else:
            yield _PLAIN(self.draw, (length, 2), (2, side))
            yield _PLAIN(self.draw, (side, 2), (2, length))

    def of_length(self, length: int) -> Iterator[Call]:
        yield from self._summing(_PROBE, length, 2)
        if 1 < length < 100:
            yield _PLAIN(
                self.draw,
                *(((3, length), (length, 2)) if self.draw.mode == "vjp" else ((length, 3), (3, length))),
            )
        else:
            yield from self._spanning(length, 1 + (length < 300))

    def of_width(self, width: int) -> Iterator[Call]:
        """A batch of one, as in decoding, has kernels of its own."""
        rows, other = 1 if width % 2 else 4, min(width, 40) + 3
        yield _PROBE(self.draw, (rows, width), (width, other))
        yield _PROBE(self.draw, (other, width), (width, rows))

    def long(self, length: int) -> Iterator[Call]:
        if length == LONG[0]:
            return self._summing(_sparse, length, 1)
        return chain(self._summing(_PROBE, length, 1), self._spanning(length, 1))

    def special(self) -> Iterator[Call]:
        draw = self.draw
        if draw.inputs == "typical":
            yield _PLAIN(draw, (2, 33, 35), (2, 35, 37))
            yield _PROBE(draw, (131, 67), (67, 133))  # more than one tile each way
            yield _sparse(draw, ALIGNED, ALIGNED[::-1])
            yield from self._summing(_from(_PATTERNS, families.plain), 4099, 5)
            yield from self._summing(_sparse, 4096, 8)
