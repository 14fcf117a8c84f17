"""The logistic and normal distribution functions, which gate x in the activations.

Each is worked out from e^-|u|, so that nothing cancels in either tail.
"""

from ...core.compile.lanes import Lanes, fma, minimum
from ..words import Word
from .coefficients import DENSITY, MILLS, MILLS_LOW, MILLS_SHORT
from .exponential import exp_tail
from .numbers import Tail, Wide, choose, known, lift, multiply_add, plus, polynomial


def distance(x: Lanes, single: float = 210, double: float = 1500) -> Wide:
    """|x|, but no further out than where e^-|x| times any float, and times x, underflows."""
    return lift(minimum(single if x.type == "f32" else double, abs(x)))


def logistic(negative: Lanes, u: Wide) -> Tail:
    """1 / (1 + e^-v), where v is u >= 0, or -u if `negative`."""
    e = exp_tail(u, -1)
    return e.of(choose(negative, e.number, 1) / plus(1, e.number), negative)


def logistic_slope(u: Wide, rate: float = 1) -> Tail:
    """The derivative of the logistic function, at rate u >= 0."""
    e = exp_tail(u, -rate)
    total = plus(1, e.number)
    return e.of(e.number / (total * total))


def gated_slope(negative: Lanes, u: Wide, stretch: Wide) -> Tail:
    """The derivative of x logistic(v), where `stretch` is |x| dv/dx."""
    e = exp_tail(u, -1)
    total = plus(1, e.number)
    top = multiply_add(e.number, choose(negative, total - stretch, stretch), choose(negative, 0, total))
    return e.of(top / (total * total), negative)


def _mills(a: Wide) -> Wide:
    """e^(a^2 / 2) Phi(-a), for a >= 0."""
    inverse = 1 / (a + 4)
    if isinstance(inverse, Lanes):
        return polynomial(fma(inverse, -8, 1), MILLS_SHORT) * inverse
    z = 1 - inverse.times(8)
    total = Word(polynomial(z.hi, MILLS[len(MILLS_LOW) :]))
    for term in reversed(list(zip(MILLS, MILLS_LOW, strict=False))):
        total = plus(known(term, z), total * z)
    return total * inverse


def normal(x: Lanes, slope: bool = False) -> Tail:
    """Phi(x); or the derivative of x Phi(x), which has the same symmetry."""
    a = distance(x, 21, 56)
    e, ratio = exp_tail(a * a, -0.5), _mills(a)
    lower = e.number * (multiply_add(a, -known(DENSITY, a), ratio) if slope else ratio)
    return e.of(choose(x < 0, lower, plus(1, -lower)), x < 0)
