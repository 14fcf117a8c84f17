"""x itself: all that is judged is its rounding to the format `to`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.call import Array, Budget, Call, Params
from ...core.formats import REALS, Format
from ..elementwise import Elementwise
from ..inputs.draw import Draw
from ..inputs.hard import ROUNDED, nudged
from ..numbers.ranges import attainable, unless_unspecified
from ..numbers.real import Real, where
from ..numbers.tiers import Tier
from ..oracle import Expected, Standard


def _right_for(x: Real, got: Real, fmt: Format) -> Real:
    """A zero that the format lacks is its smallest number in PyTorch, and NaN in ml_dtypes."""
    return attainable(x, fmt) if fmt.zero else where(x.iszero() & got.isnan(), got, attainable(x, fmt))


def _scale(x: Real, fmt: Format) -> Real:
    size = abs(attainable(x, fmt))
    return unless_unspecified(where(size.isfinite(), size, size.like(0)), x, fmt)


class Cast(Elementwise):
    name = "cast"
    exact_terms = True

    def value(self, x: Real, to: str) -> Real:
        return x

    def partials(self, x: Real, to: str) -> tuple[int, ...]:
        return (1,)

    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        (found,), (due,) = super().expected(tier, call, standard), self.signature.due(call, standard.widened)
        assert found and due
        if (fmt := due.fmt).nan and fmt.signed:
            return [found]

        def nearest(got: Array) -> Array:
            value = found.nearest(got) if found.nearest else found.value
            return tier.map(_right_for, value, got, fmt=fmt)  # type: ignore[no-any-return]

        def scale_for(got: Array) -> Array:
            return tier.map(_scale, found.value, fmt=fmt)  # type: ignore[no-any-return]

        return [replace(found, nearest=nearest, scale_for=scale_for)]

    def variants(self, fmt: Format) -> Sequence[Params]:
        return [{"to": other.name} for other in REALS if other is not fmt]

    def budgets(self, fmt: Format, params: Params, allow: frozenset[str]) -> tuple[Budget, Budget]:
        return ROUNDED, ROUNDED

    def hard(self, draw: Draw, count: int) -> list[Sequence[Array]]:
        to = draw.out_format
        bits = min(to.precision, 52)
        odd = (draw.integers(2**bits, 2 ** (bits + 1) - 1, count) | 1) * draw.pick([1.0, -1.0], count)
        midpoints = [
            np.ldexp(odd, draw.integers(to.emin, to.emax, count) - bits),
            np.ldexp(odd, draw.integers(-4, 4, count) - bits),
            (draw.integers(0, 2**bits, count) >> draw.integers(0, bits, count) | 1) * to.tiny / 2,
            np.sign(odd) * (to.largest + 2.0 ** (to.emax - to.precision)),
        ]
        # One step off a midpoint is what a second rounding gets wrong.
        return [(nudged(draw, x, 1),) for x in midpoints]


ORACLE = Cast()
