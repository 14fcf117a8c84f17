"""Each primitive encloses its function, in the kind of number that it is given.

e^x saturates: past 2^15 either way it stands for all that lies beyond, which no format can tell apart.
"""

from typing import Any

from ..numbers.exact import Exact
from ..numbers.float_ball import FloatBall
from ..numbers.real import Condition, Number, where
from ..numbers.word_ball import WordBall
from . import on_exact, on_float_ball, on_word_ball


def _on(x: Number) -> Any:
    return on_exact if isinstance(x, Exact) else on_word_ball if isinstance(x, WordBall) else on_float_ball


def exponential(x: Number) -> tuple[Number, Number]:
    """e^x and e^x - 1."""
    return _on(x).exponential(x)  # type: ignore[no-any-return]


def exp(x: Number) -> Number:
    return exponential(x)[0]


def log(x: Number) -> Number:
    return _on(x).log(x)


def log1p(x: Number) -> Number:
    return _on(x).log1p(x)


def sin(x: Number, quarters: int = 0) -> Number:
    """sin(x + quarters pi / 2), of an input."""
    return _on(x).sin(x, quarters)


def mills(a: Number) -> Number:
    """Mills's ratio sqrt(pi / 2) e^(a^2 / 2) erfc(a / sqrt(2)), of an input in [0, 256]."""
    return _on(a).mills(a)


def density_at_zero(model: Number) -> Number:
    """1 / sqrt(2 pi)."""
    return _on(model).density_at_zero(model)


def small_tanh(x: Number) -> Number:
    """tanh x for |x| < `SMALL`, as x plus a signed remainder."""
    return _on(x).small_tanh(x)


def small_integral(x: Number) -> Number:
    """The integral of e^(-t^2 / 2) from 0 to x, likewise."""
    return _on(x).small_integral(x)


def refined(condition: Condition, precise: Any, plain: Number) -> Number:
    """One value in two forms: `precise()` keeps a remainder's sign where the condition holds.

    The sieve has no use for that, and the exact tier works out only the form that it needs.
    """
    if isinstance(plain, FloatBall):
        return plain
    if isinstance(plain, Exact):
        return precise() if condition else plain
    return where(condition, precise(), plain)
