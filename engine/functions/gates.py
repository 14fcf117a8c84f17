"""The logistic and normal distribution functions, which gate x in the activations.

Each is worked out from e^-|u|, so that nothing cancels in either tail.
"""

from ...core.compile.lanes import Lanes, fma, minimum
from ..words import Word
from .coefficients import DENSITY, MILLS, MILLS_LOW, MILLS_SHORT
from .exponential import exp_shifted
from .numbers import Shifted, Wide, choose, constant_like, lift, multiply_add, plus, polynomial


def magnitude(x: Lanes, single: float = 210, double: float = 1500) -> Wide:
    """|x|, capped for float32 or float64 where the result underflows to zero whatever the tangent is."""
    return lift(minimum(single if x.type == "f32" else double, abs(x)))


def logistic(negative: Lanes, u: Wide) -> Shifted:
    """1 / (1 + e^-v), where v is u >= 0, or -u if `negative`."""
    e = exp_shifted(u, -1)
    return e.with_number(choose(negative, e.number, 1) / plus(1, e.number), negative)


def logistic_slope(u: Wide, rate: float = 1) -> Shifted:
    """The derivative of the logistic function, at rate u >= 0."""
    e = exp_shifted(u, -rate)
    total = plus(1, e.number)
    return e.with_number(e.number / (total * total))


def gated_slope(negative: Lanes, u: Wide, stretch: Wide) -> Shifted:
    """The derivative of x logistic(v), where `stretch` is |x| dv/dx."""
    e = exp_shifted(u, -1)
    total = plus(1, e.number)
    top = multiply_add(e.number, choose(negative, total - stretch, stretch), choose(negative, 0, total))
    return e.with_number(top / (total * total), negative)


def _mills(a: Wide) -> Wide:
    """e^(a^2 / 2) Phi(-a) for a >= 0: Mills's ratio over sqrt(2 pi). It is smooth, so a polynomial fits."""
    inverse = 1 / (a + 4)
    if isinstance(inverse, Lanes):
        return polynomial(fma(inverse, -8, 1), MILLS_SHORT) * inverse
    z = 1 - inverse.times(8)
    total = Word(polynomial(z.hi, MILLS[len(MILLS_LOW) :]))
    for term in reversed(list(zip(MILLS, MILLS_LOW, strict=False))):
        total = plus(constant_like(term, z), total * z)
    return total * inverse


def normal(x: Lanes, slope: bool = False) -> Shifted:
    """Phi(x); or the derivative of x Phi(x), which has the same symmetry."""
    a = magnitude(x, 21, 56)
    e, ratio = exp_shifted(a * a, -0.5), _mills(a)
    lower = e.number * (multiply_add(a, -constant_like(DENSITY, a), ratio) if slope else ratio)
    return e.with_number(choose(x < 0, lower, plus(1, -lower)), x < 0)
