"""The logistic and normal distribution functions, each as a limit plus a signed remainder.

Both rise from 0 through 1/2 to 1. Near one of those three, a result such as x / 2 or 1 is an exact number
of ulps from the limit, and only the remainder's sign says on which side of a budget it falls.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..numbers.real import Real, where
from .primitives import (
    density_at_zero,
    near_mills,
    refined,
    saturating_exp,
    saturating_exponential,
    small_integral,
)
from .taylor import SMALL


def distance(x: Real, most: int) -> Real:
    """|x|, or `most` for a finite x further out, where the exponential is clamped anyway."""
    return where((abs(x) > most) & x.isfinite(), most, abs(x))


def signed(size: Real, x: Real) -> Real:
    return where(x.signbit(), -size, size)


@dataclass(frozen=True)
class Gate:
    """Its value at x is `limit` + `rest`, and at -x is 1 minus that."""

    x: Real
    limit: Real
    rest: Real

    @staticmethod
    def of(x: Real, tail: Real, centred: Callable[[], Real]) -> "Gate":
        """From the value at -|x|, and a function that gives (the value at |x|) - 1/2 for a small x."""
        small = abs(x) < SMALL
        limit = refined(small, lambda: x.like(0.5), where(x.signbit(), x.like(0), 1))
        return Gate(x, limit, signed(refined(small, centred, -tail), x))

    def value(self) -> Real:
        return self.limit + self.rest

    def product(self) -> Real:
        """x times the gate."""
        return where(self.x.isinf() & self.x.signbit(), -0.0, self.x * self.value())

    def product_slope(self, stretch: Real) -> tuple[Real, Real]:
        """The terms of that product's derivative, where `stretch` is |x| times the gate's derivative.

        They are kept apart only where they have opposite signs and can cancel.
        """
        apart, second = self.x < -SMALL, signed(stretch, self.x)
        return self.limit + (self.rest + where(apart, 0, second)), where(apart, second, 0)


class Logistic:
    """1 / (1 + e^-u), for a u with the sign of x and the size given."""

    def __init__(self, x: Real, size: Real) -> None:
        self.x = x
        decay, self._less = saturating_exponential(-size)
        self._total = 1 + decay
        self.tail = decay / self._total

    def half_tanh(self) -> Real:
        """tanh(|u| / 2)."""
        return -self._less / self._total

    def gate(self) -> Gate:
        return Gate.of(self.x, self.tail, lambda: self.half_tanh() * 0.5)

    def slope(self, factor: int = 1) -> Real:
        """The derivative in u, times a power of two."""

        def centred() -> Real:
            tanh = self.half_tanh()
            return 1 - tanh * tanh

        return refined(abs(self.x) < SMALL, centred, self.tail * 4 / self._total) * (factor / 4)


def normal(x: Real) -> tuple[Gate, Real]:
    """Phi(x), and |x| Phi'(x)."""
    a, peak = where(x.isfinite(), distance(x, 256), 256), density_at_zero(x)
    density = peak * saturating_exp(a * a * -0.5)
    return Gate.of(x, density * near_mills(a), lambda: peak * small_integral(a)), a * density
