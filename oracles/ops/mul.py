"""a * b, with the infinities of C's Annex G for complex numbers."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, nan

import numpy as np

from ...core.call import Array, Budget, Call, Params
from ...core.formats import Format
from ..elementwise import Elementwise
from ..inputs.draw import Draw
from ..inputs.hard import ROUNDED, any_exponents, complex_of, end_exponents, near_ties, nudged
from ..numbers.real import Complex, Number, Real, where
from ..numbers.tiers import Tier, as_double
from ..oracle import Expected, Standard


def hard_products(draw: Draw, count: int) -> list[Sequence[Array]]:
    fmt, exponents = draw.fmt, any_exponents(draw, count)
    precision, zeros = fmt.precision, np.zeros(count, int)
    x, y = near_ties(draw, count, precision)
    a, ends = draw.scaled(exponents), end_exponents(draw, count)
    underflow = fmt.emin - exponents - draw.integers(0, precision + 1, count)
    return [
        (np.ldexp(x, -precision), np.ldexp(y, exponents // 2 - precision)),
        (a, draw.pick([1.5, -1.5, 0.75, 1.25], count)),  # many are ties
        (a, draw.scaled(underflow)),
        (
            draw.scaled(zeros + fmt.emin - 1, precision - 1),
            draw.pick([0.5, 0.25, -0.5], count),
        ),  # subnormal ties
        (a, nudged(draw, fmt.largest / a, 2)),  # the overflow threshold
        (draw.scaled(ends), draw.scaled(-ends)),
    ]


def _size(z: Complex) -> Real:
    return where(z.isfinite(), abs(z), 0)


class Mul(Elementwise):
    name = "mul"
    annex_g = True

    def value(self, a: Number, b: Number) -> Number:
        if not isinstance(a, Complex):
            return a * b
        infinite = (a.isinf() & ~(b.iszero() | b.isnan())) | (b.isinf() & ~(a.iszero() | a.isnan()))
        return where(a.isfinite() & b.isfinite(), a * b, where(infinite, a.like(inf), nan))

    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        found = super().expected(tier, call, standard)
        if (
            not found[0]
            or call.mode != "forward"
            or call.fmt.kind != "complex"
            or call.inputs[0].dtype == object
        ):
            return found
        # Annex G leaves an infinity times a NaN open, and its own routine gives an infinity for some.
        a, b = (as_double(x) for x in call.inputs)
        if b.dtype == object or not (either := np.isinf(a) & np.isnan(b) | np.isnan(a) & np.isinf(b)).any():
            return found
        return [replace(found[0], scale=tier.map(_size, found[0].value)).never_finite(tier, either)]

    def partials(self, a: Number, b: Number) -> tuple[Number, ...]:
        return b, a

    def budgets(self, fmt: Format, params: Params, allow: frozenset[str]) -> tuple[Budget, Budget]:
        if fmt.kind == "real":
            return ROUNDED, Budget(1.5, "terms", "two products and their sum, each rounded once")
        return (
            Budget(2.25, "norm", "the textbook product is within sqrt(5) u (Brent, Percival and Zimmermann)"),
            Budget(3.25, "norm", "two textbook products and their sum"),
        )

    def hard(self, draw: Draw, count: int) -> list[Sequence[Array]]:
        families = hard_products(draw, count)
        if draw.fmt.kind == "complex":  # one component cancels
            re, im = (draw.scaled(draw.integers(-4, 4, count)) for _ in range(2))
            families.append((complex_of(re, im), complex_of(nudged(draw, im, 2), nudged(draw, re, 2))))
        return families


ORACLE = Mul()
