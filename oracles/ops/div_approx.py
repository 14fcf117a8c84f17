"""a / b, component by component. The PTX ISA gives bounds, not bits, so CUDA is held to that envelope."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import log2, nan

import numpy as np

from ...core.call import Array, Budget, Call, Check, Params, Shape, Target
from ...core.formats import F32, F64, Format
from ...core.ops import OVERLOADS
from ...core.shapes import trailing_axes
from ..inputs.draw import to_ordinal
from ..numbers.real import Condition, Number, Real, where
from ..numbers.rounding import to_format
from ..numbers.tiers import Tier, as_double
from ..oracle import Expected, Standard
from .div import DERIVATIVE, Div

_COMPONENTS = {"scalar": (), "vector": (3,), "matrix": (2, 3), "quaternion": (4,)}
# The budget for float64 is lastbit's own: the instruction keeps 20 fraction bits and has no stated bound.
_DOUBLE_ULPS = 2.0 ** (F64.precision - 18)
# NVIDIA counts steps from the correctly rounded result. Two of them past a power of two are four of the
# exact value's ulps, beside the rounding's half.
_STEPS, _MOST = 2, 4.5


def _inside(b: Real, least: float) -> Condition:
    return ~((abs(b) < least) | (abs(b) > 1 / least)) & b.isfinite()


def _envelope(a: Real, b: Real, least: float) -> tuple[Real, Real]:
    value, inside = a / b, _inside(b, least)
    if least == F32.normal:  # the reciprocal of a larger divisor is flushed to zero
        large = (abs(b) > 1 / least) & b.isfinite()
        value, inside = where(large, a * where(b.signbit(), b.like(-0.0), 0), value), inside | large
    return value, where(inside, where(value.isnan(), 0, abs(value)), nan)


@np.errstate(all="ignore")
def _in_steps(a: Array, b: Array, got: Array) -> Array:
    """The ulps beyond the budget that make it a count of steps, which change size at a power of two."""
    nearest = to_format(as_double(a) / as_double(b), F32)
    steps = abs(to_ordinal(got, F32) - to_ordinal(nearest, F32))
    return np.where(steps <= _STEPS, _MOST - (_STEPS + 0.5), 0.5 - _STEPS)


def _least(fmt: Format) -> float:
    """The envelope holds for divisors from this up to its reciprocal."""
    return (F64 if fmt is F64 else F32).normal


def _outside(call: Call) -> Array:
    with np.errstate(invalid="ignore"):
        size, least = abs(as_double(call.inputs[1])), _least(call.fmt)
        return np.asarray(((size < least) & (size > 0)) | ((size > 1 / least) & (size < np.inf)))


class DivApprox(Div):
    name = "div_approx"

    def value(self, a: Number, b: Number, **params: object) -> Number:
        return a / b

    def variants(self, fmt: Format) -> Sequence[Params]:
        return [{"overload": overload} for overload in OVERLOADS]

    def trailing(self, params: Params) -> Sequence[int]:
        return trailing_axes(params["overload"])

    def scalar_params(self, params: Params) -> Params:
        return {"overload": "scalar/scalar"}

    def components(self, params: Params) -> Sequence[Shape]:
        return [_COMPONENTS[kind] for kind in params["overload"].split("/")]

    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        if target == "cpu":
            return super().budget(check, output, allow, target)
        if check.fmt is F64:
            ulps, reason = _DOUBLE_ULPS, "2^-18 relative, lastbit's own bound for rcp.approx.ftz.f64"
        else:
            narrow = 0.5 + _MOST * 2.0 ** (check.fmt.precision - F32.precision)
            ulps = _STEPS + 0.5 if check.fmt is F32 else narrow
            reason = "div.approx.f32 is within two steps of the correctly rounded result (PTX ISA)"
        if check.mode == "forward":
            return Budget(ulps, "flat", reason)
        # An ulp is up to 2 u, and a derivative may divide twice.
        return Budget(DERIVATIVE.ulps + 4 * ulps, "terms", f"{reason}, for each of two divisions")

    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        if standard.target == "cpu":
            return super().expected(tier, call, standard)
        if call.mode == "forward":
            a, b = self.aligned(call).inputs
            in_steps = partial(_in_steps, a, b) if standard.result_format(call) is F32 else None
            value, scale = tier.map(_envelope, a, b, least=_least(call.fmt))
            return [Expected(value, scale, extra_for=in_steps)]
        # Outside the envelope a derivative is unspecified, as it is at a pole.
        a, b = call.inputs
        return super().expected(
            tier, replace(call, inputs=(a, np.where(_outside(call), b.dtype.type(0), b))), standard
        )

    def has_fast_tier(self, standard: Standard) -> bool:
        return standard.target == "cpu"

    def remark(self, call: Call, target: Target) -> str | None:
        if target == "cuda" or not (count := int(_outside(call).sum())):
            return None
        bound = round(-log2(_least(call.fmt)))
        return f"on a GPU, {count:,} of these divisors would be outside the envelope [2^-{bound}, 2^{bound}]"


ORACLE = DivApprox()
