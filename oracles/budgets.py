"""The budgets of 16-bit formats, which follow from those of float32."""

from dataclasses import replace

from ..core.call import Budget
from ..core.formats import F32, Format


def narrowed(wide: Budget, fmt: Format, roundings: int = 0) -> Budget:
    """For work in float32 within `wide`, and one rounding to `fmt` at the end.

    A derivative may have more `roundings` to `fmt` on the way: of its partial, or of a stored output.
    """
    u, work = 2.0**-fmt.precision, wide.ulps * 2.0 ** (fmt.precision - F32.precision)
    if not roundings:
        return replace(wide, ulps=0.5 + work, reason=f"one rounding, after float32 work: {wide.reason}")
    # k roundings are within (1 + u)^k - 1, and each u is at most an ulp. More than one of them can carry
    # the result into the next binade, where the last rounding is twice as large.
    ulps = ((1 + u) ** roundings - 1) / u + (0.5 if roundings == 1 else 1) + work
    steps = "the partial derivative" if roundings == 1 else f"{roundings} steps"
    return replace(wide, ulps=ulps, reason=f"float32 work, with {steps} and the result rounded to the dtype")
