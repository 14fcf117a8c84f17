"""Each primitive encloses its function, in the kind of number that it is given.

They take any argument, exact or not, and compose freely. The exceptions say so: they are shortcuts for the
built-in formulas, which apply them to inputs.
"""

from collections.abc import Callable
from typing import Any, Protocol, cast

from ..numbers.exact import Exact
from ..numbers.float_ball import FloatBall
from ..numbers.ordinary import Ordinary
from ..numbers.ordinary_words import OrdinaryWords
from ..numbers.real import Condition, Real, where
from ..numbers.word_ball import WordBall
from . import on_exact, on_float_ball, on_word_ball


class _Primitives(Protocol):
    """What each of the three `on_` modules defines. Only the two finer tiers need the last two."""

    def exponential(self, x: Real, /) -> tuple[Real, Real]: ...
    def saturating_exponential(self, x: Real, /) -> tuple[Real, Real]: ...
    def log(self, x: Real, /) -> Real: ...
    def log1p(self, x: Real, /) -> Real: ...
    def sin(self, x: Real, quarters: int, /) -> Real: ...
    def mills(self, a: Real, /) -> Real: ...
    def near_mills(self, a: Real, /) -> Real: ...
    def density_at_zero(self, model: Real, /) -> Real: ...
    def small_tanh(self, x: Real, /) -> Real: ...
    def small_integral(self, x: Real, /) -> Real: ...


class _OnOrdinary:
    """Each is that of a ball with as many words."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def primitive(x: Ordinary, *args: int) -> Ordinary | tuple[Ordinary, ...]:
            derived: Callable[[Any], Ordinary]
            if isinstance(x, OrdinaryWords):
                found, derived = getattr(on_word_ball, name)(x.word_ball, *args), x.derived_from_words
            else:
                found, derived = getattr(on_float_ball, name)(x.ball, *args), x.derived
            return tuple(map(derived, found)) if isinstance(found, tuple) else derived(found)

        return primitive


def _on(x: Real) -> _Primitives:
    if isinstance(x, Ordinary):
        return _OnOrdinary()
    module = on_exact if isinstance(x, Exact) else on_word_ball if isinstance(x, WordBall) else on_float_ball
    return cast("_Primitives", module)


def exponential(x: Real) -> tuple[Real, Real]:
    """e^x and e^x - 1."""
    return _on(x).exponential(x)


def exp(x: Real) -> Real:
    return exponential(x)[0]


def saturating_exponential(x: Real) -> tuple[Real, Real]:
    """`exponential` with a finite x clamped to ±2^15, or to ±400 in the fast tier.

    It is no enclosure out there. It serves a formula whose result then overflows, underflows or reaches its
    limit in every format, and it keeps that result's sign and side.
    """
    return _on(x).saturating_exponential(x)


def saturating_exp(x: Real) -> Real:
    return saturating_exponential(x)[0]


def log(x: Real) -> Real:
    return _on(x).log(x)


def log1p(x: Real) -> Real:
    return _on(x).log1p(x)


def sin(x: Real, quarters: int = 0) -> Real:
    """sin(x + quarters pi / 2)."""
    return _on(x).sin(x, quarters)


def mills(a: Real) -> Real:
    """Mills's ratio sqrt(pi / 2) e^(a^2 / 2) erfc(a / sqrt(2)). For a ball below zero it is unknown."""
    return _on(a).mills(a)


def near_mills(a: Real) -> Real:
    """`mills` of an input in [0, 256], for less."""
    return _on(a).near_mills(a)


def density_at_zero(model: Real) -> Real:
    """1 / sqrt(2 pi)."""
    return _on(model).density_at_zero(model)


def small_tanh(x: Real) -> Real:
    """tanh x for |x| < `SMALL`, as x plus a signed remainder."""
    return _on(x).small_tanh(x)


def small_integral(x: Real) -> Real:
    """The integral of e^(-t^2 / 2) from 0 to x, in the same form."""
    return _on(x).small_integral(x)


def refined(condition: Condition, precise: Callable[[], Real], plain: Real) -> Real:
    """One value in two forms: `precise()` keeps a remainder's sign where the condition holds.

    The fast tier and ordinary numbers do without it. The exact tier works out only the form that it needs.
    """
    if isinstance(plain, FloatBall | Ordinary):
        return plain
    if isinstance(plain, Exact):
        return precise() if condition else plain
    return where(condition, precise(), plain)
