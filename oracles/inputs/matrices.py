"""The input classes of matmul."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import isqrt, prod
from typing import TypeAlias

import numpy as np

from ...core.call import Array, Call, Shape
from ...core.errors import InputError
from . import rows
from .draw import Draw, layouts
from .rows import LONG, Family, Pairing, by_component, exponents_by_row, probe_terms, repeats

Maker: TypeAlias = Callable[[Draw, Shape, Shape], Call]


def _columns(family: Family, draw: Draw, shape: Shape) -> Array:
    if len(shape) < 2:
        return family(draw, shape)
    return family(draw, (*shape[:-2], shape[-1], shape[-2])).mT.copy()


def _from(left: Family, right: Family) -> Maker:
    """One family for the rows of a and of the gradient, and one for the columns of b."""

    def make(draw: Draw, a: Shape, b: Shape) -> Call:
        def pair() -> list[Array]:
            return [left(draw, a), _columns(right, draw, b)]

        out = draw.out_shape(a, b)
        grads = [rows.as_gradient(draw, left(draw, out or (1,))).reshape(out)] if draw.mode == "vjp" else None
        return draw.call(pair(), pair() if draw.mode == "jvp" else None, grads)

    return make


def _paired(large: Callable[[Draw, Shape, int], Array], small: Family, other: Family) -> Maker:
    """Products of `large` and `other` that cancel in pairs, and leave those of `small` and `other`."""

    def make(draw: Draw, a: Shape, b: Shape) -> Call:
        out, vector = draw.out_shape(a, b), len(b) == 1
        if draw.mode != "vjp":
            pairing = Pairing.of(draw, a[-1])
            inputs, tangents = (
                [
                    pairing.cancel(large(draw, a, a[-1]), small(draw, a)),
                    pairing.repeat(other(draw, b), vector - 2),
                ]
                for _ in range(2)
            )
            return draw.call(inputs, tangents)
        # The gradient cancels along its rows for a's sums, and along its columns for b's.
        full = (*np.broadcast_shapes(a[:-2], b[:-2]), *(a[-2:-1] or (1,)), 1 if vector else b[-1])
        down, across = Pairing.of(draw, full[-2]), Pairing.of(draw, full[-1])
        grad = large(draw, full, prod(full[:-2]) * max(full[-2:]))
        grad = np.where((down.sign[:, None] == 0) | (across.sign == 0), small(draw, full), grad)
        grad = across.cancel(grad, grad)
        grad = down.cancel(grad, grad, -2)
        left, right = other(draw, a), other(draw, b)
        inputs = [down.repeat(left, -2) if len(a) > 1 else left, right if vector else across.repeat(right)]
        return draw.call(inputs, grads=[rows.as_gradient(draw, grad).reshape(out)])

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


_PLAIN, _PROBE = _from(rows.plain, rows.plain), _paired(probe_terms, _units, _units)
# For each class: how a call is made, the length of its sums, and its terms for each sample.
_PLANS: dict[str, list[tuple[Maker, int, float]]] = {
    "typical": [(_PLAIN, 19, 1), (_from(rows.positive, rows.positive), 67, 0.25), (_PROBE, 300, 0.25)],
    "wide": [(_PLAIN, 3, 0.1), (_from(_roots, _roots), 19, 0.5)],
    "edges": [(_PLAIN, 2, 0.1), (_from(rows.sprinkled, _typical), 19, 0.1)],
    "hard": [
        (_paired(lambda draw, shape, _: rows.towering(draw, shape), _typical, _typical), 9, 0.1),
        (_from(_extreme, _extreme), 4, 0.05),
        (_from(rows.whole, _units), 5, 0.05),
    ],
}
_VARIED = [((2, 1, 3, 7), (3, 7, 5)), ((67,), (2, 67, 3)), ((5, 67), (67,)), ((7,), (7,)), ((3, 0), (0, 2))]


def _user_shapes(draw: Draw) -> tuple[Shape, Shape]:
    if len(draw.shapes) > 2:
        raise InputError(f"matmul takes two shapes, not {', '.join(map(str, draw.shapes))}")
    return draw.shapes[0], draw.shapes[-1]


def calls(draw: Draw) -> Iterator[Call]:
    for make, length, share in _PLANS[draw.inputs]:
        if draw.shapes:
            a, b = _user_shapes(draw)
            yield from (make(draw, a, b) for _ in repeats(draw, share, prod(draw.out_shape(a, b)) * a[-1]))
            continue
        side = max(isqrt(int(draw.samples * share) // length), 2)
        if draw.mode == "vjp":  # its sums run along a's rows and b's columns
            yield make(
                draw, (length, side := max(side**2 // length, 2)), (side, length + 1 if length < 100 else 3)
            )
        else:
            yield make(draw, (side, length), (length, side + 1))
    if draw.inputs == "typical" and draw.number == 0 and not draw.shapes:
        yield _PROBE(draw, *(((2, 2), (2, LONG)) if draw.mode == "vjp" else ((2, LONG), (LONG, 2))))
        yield from (_PLAIN(draw, a, b) for a, b in _VARIED)
        call = _PLAIN(draw, (5, 19), (19, 7))
        (strided, *_), (*_, transposed) = map(layouts, call.inputs)
        yield replace(call, inputs=(strided, transposed))
