"""a / b, with the infinities and zeros of C's Annex G for complex numbers."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, nan
from typing import Any

import numpy as np

from ...core.call import Array, Budget, Call, Params
from ...core.formats import Format
from ..elementwise import Elementwise
from ..inputs.draw import Draw
from ..inputs.hard import ROUNDED, any_exponents, complex_of, end_exponents, near_ties, nudged
from ..numbers.real import Complex, Number, Real, where
from ..numbers.tiers import Tier
from ..oracle import Expected, Standard

# A relative error of k u is at most k ulps. The textbook quotient has sqrt(5) u from its product, 2 u from
# |b|^2 and u from the division, or 2 u by way of a reciprocal; Smith's method stays below that.
COMPLEX = Budget(6.25, "norm", "the textbook quotient is within (4 + sqrt(5)) u")
COMPLEX_DERIVATIVE = Budget(16, "norm", "two quotients, a product and a sum")
DERIVATIVE = Budget(6, "terms", "the usual formulas take up to six roundings")


def quotient(a: Number, b: Number) -> Number:
    if not isinstance(b, Complex):
        return a / b
    infinite = (a.isinf() & b.isfinite()) | (b.iszero() & ~(a.iszero() | a.isnan()))
    special = where(infinite, b.like(inf), where(a.isfinite() & b.isinf(), b.like(0), nan))
    return where(a.isfinite() & b.isfinite() & ~b.iszero(), a / b, special)


def _where_invertible(value: Real, b: Real, least: float) -> Real:
    """A scale that is NaN where 1 / b is not a normal number."""
    ordinary = b.isfinite() & ~b.iszero()
    return where(
        ordinary & ((abs(b) < least) | (abs(b) > 1 / least)), nan, where(value.isnan(), 0, abs(value))
    )


class Div(Elementwise):
    name = "div"
    annex_g = True
    narrow_roundings = 3  # in (da - db y) / b
    stepwise = Elementwise.stepwise | {"reciprocal"}

    def value(self, a: Number, b: Number) -> Number:
        return quotient(a, b)

    def partials(self, a: Number, b: Number, **params: object) -> tuple[Number, ...]:
        return b, -a

    def denominator(self, a: Number, b: Number, **params: object) -> Number:
        return b * b

    def gains(self, *inputs: Array, **params: Any) -> Sequence[Array | float]:
        return 1.0, np.maximum(1 / abs(inputs[1]), 1)  # -y / b, where the stored y may have underflowed

    def budgets(self, fmt: Format, params: Params, allow: frozenset[str]) -> tuple[Budget, Budget]:
        if fmt.kind == "complex":
            return COMPLEX, COMPLEX_DERIVATIVE
        if "reciprocal" in allow:
            return Budget(1.5, "flat", "a reciprocal and a product, each rounded once"), DERIVATIVE
        return ROUNDED, DERIVATIVE

    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        found = super().expected(tier, call, standard)
        if found[0] and "reciprocal" in standard.allow and call.mode == "forward" and call.fmt.kind == "real":
            b = self.aligned(call).inputs[1]
            return [
                replace(found[0], scale=tier.map(_where_invertible, found[0].value, b, least=call.fmt.normal))
            ]
        return found

    def hard(self, draw: Draw, count: int) -> list[Sequence[Array]]:
        fmt, exponents, ends = draw.fmt, any_exponents(draw, count), end_exponents(draw, count)
        precision, b = fmt.precision, draw.scaled(exponents)
        # With b m = ±1 or ±3 modulo 2^(p + 1), a = b m / 2^(p + 1) puts a / b beside the midpoint m.
        divisors, midpoints = near_ties(draw, count, precision + 2)
        products = divisors.astype(object) * (midpoints % 2 ** (precision + 1)).astype(object)
        dividends = ((products + 2**precision) >> (precision + 1)).astype(float)
        top, subnormal = np.full(count, fmt.emax), np.full(count, fmt.emin - 1)
        families: list[Sequence[Array]] = [
            (np.ldexp(dividends, exponents // 2 - precision), np.ldexp(divisors, -precision)),
            (draw.scaled(subnormal, precision - 1), draw.pick([2.0, -2.0, 4.0, 6.0], count)),  # the only ties
            (
                draw.scaled(exponents + fmt.emin - draw.integers(0, precision + 1, count)),
                b,
            ),  # subnormal results
            (nudged(draw, fmt.largest * np.ldexp(b, -exponents - 1), 2), np.ldexp(b, -exponents - 1)),
            (b * draw.integers(1, 15, count), b),  # exact quotients, which a reciprocal misses
            (draw.scaled(ends), draw.scaled(ends)),  # b^2 leaves the range
            (draw.pick([0.0, 1.0, -1.0], count), draw.scaled(ends)),
            (draw.scaled(top), draw.scaled(draw.pick([0, 1, fmt.emax], count))),
        ]
        if fmt.kind == "complex":
            re, im = (draw.scaled(draw.integers(-4, 4, count)) for _ in range(2))
            apart = [
                complex_of(draw.scaled(e), draw.scaled(e // 2 - fmt.emax // 2)) for e in (exponents, ends)
            ]
            families += [
                (
                    complex_of(re, im),
                    complex_of(nudged(draw, re, 2), nudged(draw, im, 2)),
                ),  # a component cancels
                apart,  # Smith's method loses the small component
            ]
        return families


ORACLE = Div()
