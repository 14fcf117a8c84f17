"""A derivative as kernels work it out: first the partial derivative, and then its product with the gradient.

The partial may leave the dtype's range where the product does not, as e^-120 does beside a gradient of 1e37.
No kernel that takes these two steps can do better, so what they give is excused. An overflow on the way to a
partial that is itself in range, such as that of b^2 in a / b^2, is not.

The arrays here are plain float64 or complex128. They only decide how much is allowed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.call import Array
from ..core.formats import Format
from .bounds import unspecified
from .numbers.rounding import rounded, ulp_of
from .numbers.tiers import Tier, as_double
from .oracle import Expected, Standard


class Term(NamedTuple):
    partial: Array
    direction: Array  # the tangent or the gradient
    # How much larger the partial is than its smallest factor, which therefore underflows first.
    gain: Array | float = 1.0


def _same(x: Array) -> Array:
    return x


def excusing_two_steps(
    tier: Tier,
    found: Expected,
    standard: Standard,
    fmt: Format,
    terms: Sequence[Term],
    add: Callable[[Array], Array] = _same,
) -> Expected:
    """Leave unjudged what the two steps can give, where a partial or a term leaves the range of `fmt`.

    `add` sums an array like the terms over the axes along which an input was broadcast.
    """
    if not standard.two_step:
        return found
    ulps = standard.budget.ulps
    top = fmt.largest * max(1 - ulps * 2.0 ** (1 - fmt.precision), 0.5)
    off = fmt.normal if "flush-subnormals" in standard.allow else ulps * fmt.tiny  # of a subnormal partial

    @np.errstate(all="ignore")
    def scale_for(got: Array) -> Array:
        scale = found.scale_for(got) if found.scale_for else found.scale
        assert scale is not None
        got = as_double(got)
        lost, up, down, lone = np.zeros((4, *got.shape))
        for partial, direction, gain in terms:
            product = partial * direction
            over = (abs(partial) >= top) | (abs(product) >= top)
            lost = lost + add(np.where(abs(partial) < fmt.normal * gain, abs(direction) * gain * off, 0))
            up, down = up + add(over & (product.real > 0)), down + add(over & (product.real < 0))
            lone = lone + add(over & ~(abs(product.real) > 0))  # infinity times zero
        overflows = up + down + lone > 0
        if "saturate" in standard.allow:  # the partial stops at the largest number, and the product is finite
            wild = overflows
        elif got.dtype.kind == "c" or not fmt.infinities:
            wild = overflows & ~np.isfinite(got)
        else:
            nan = np.isnan(got) & ((lone > 0) | ((up > 0) & (down > 0)))
            wild = nan | (np.isinf(got) & (np.where(got > 0, up, down) > 0))
        near = (lost > 0) & (abs(got - tier.nearby(found.value)) <= lost + _limit(tier, found, ulps, fmt))
        return unspecified(tier, scale, wild | near)

    return replace(found, scale_for=scale_for)


def _limit(tier: Tier, found: Expected, ulps: float, fmt: Format) -> Array:
    """The error that passes anyway, and one ulp more for the float64 in which it is measured here."""
    assert found.scale is not None
    scale = np.minimum(tier.nearby(found.scale), fmt.largest)
    if found.slack is not None and found.floor is not None:
        return np.asarray(1.5 * ulp_of(scale, fmt) + found.slack * scale + found.floor * fmt.tiny)
    return np.asarray((1 + ulps + (0 if found.extra is None else found.extra)) * ulp_of(scale, fmt))


@np.errstate(all="ignore")
def stored_error(y: Array, fmt: Format, ulps: float) -> Array:
    """How far from `y` the output may be that a forward pass within `ulps` has stored.

    It is the real rounding, and not half an ulp: where tanh is stored as 1, 1 - y^2 is nearly right.
    """
    work = (ulps - 0.5) * ulp_of(y, fmt)
    return np.asarray(np.maximum(*(abs(rounded(y + side * work, fmt) - y) for side in (-1, 1))) + 2 * work)
