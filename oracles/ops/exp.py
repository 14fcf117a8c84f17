"""e^x."""

from collections.abc import Sequence

from ...core.call import Array, Params
from ..elementary import Function, Steps
from ..functions.primitives import saturating_exp
from ..inputs.draw import Draw
from ..inputs.hard import nudged
from ..numbers.real import Real


class Exp(Function):
    name = "exp"

    def value(self, x: Real) -> Real:
        return saturating_exp(x)

    def partials(self, x: Real) -> tuple[Real, ...]:
        return (saturating_exp(x),)

    def bounds(self, steps: Steps, params: Params) -> Sequence[tuple[float, str]]:
        return (
            (steps.ulps("exp"), "OpenCL's bound for exp"),
            (steps.call("exp") + 1, "OpenCL's bound for exp, and a product"),
        )

    def more_hard(self, draw: Draw, count: int) -> list[Array]:
        fmt, ln2 = draw.fmt, 0.6931471805599453
        halves = draw.integers(2 * (fmt.emin - fmt.precision), 2 * fmt.emax + 2, count)
        ends = draw.pick([fmt.emax + 1, fmt.emin, fmt.emin - fmt.precision], count)
        # At multiples of log(2) / 2 a range reduction cancels or switches; at `ends` the format runs out.
        return [nudged(draw, halves * (ln2 / 2), 2), nudged(draw, ends * ln2, 3)]


ORACLE = Exp()
