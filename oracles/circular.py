"""The oracle of sin and cos."""

from collections.abc import Sequence
from functools import cache
from math import pi

import numpy as np

from ..core.call import Array, Params
from ..core.formats import Format
from .elementary import Function, Steps
from .functions.primitives import sin
from .functions.taylor import ulp_in_quarter_turns
from .inputs.draw import Draw
from .inputs.hard import nudged
from .numbers.real import Real


@cache
def nearest_to_quarter_turns(fmt: Format) -> Array:
    """For each ulp, the multiple of it that is nearest to one of pi / 2, from a continued fraction."""
    found = []
    for exponent in range(fmt.emax + 1):
        unit = exponent - fmt.precision + 1
        top, bottom = (ulp_in_quarter_turns(unit) % 1).as_integer_ratio()
        before, best = 0, 1
        while top and (following := bottom // top * best + before) < 2**fmt.precision - 1:
            before, best, top, bottom = best, following, bottom % top, top
        found.append(best * 2.0**unit)
    return np.array(found)


class Circular(Function):
    landmarks = (pi / 4, pi / 6, pi / 3, pi / 2, pi, 2 * pi)

    def __init__(self, name: str, quarters: int) -> None:
        self.name, self.quarters = name, quarters

    def value(self, x: Real) -> Real:
        return sin(x, self.quarters)

    def partials(self, x: Real) -> tuple[Real, ...]:
        return (sin(x, self.quarters + 1),)

    def bounds(self, steps: Steps, params: Params) -> Sequence[tuple[float, str]]:
        return (
            (steps.ulps("sin"), "OpenCL's bound for sin and cos"),
            (steps.call("sin") + 1, "OpenCL's bound for sin and cos, and a product"),
        )

    def more_hard(self, draw: Draw, count: int) -> list[Array]:
        turns = draw.integers(1, 2**40, count) >> draw.integers(0, 38, count)
        nearest = np.resize(nearest_to_quarter_turns(draw.fmt)[::-1], count)
        return [nudged(draw, turns * (pi / 2), 1), nearest * draw.pick([1, -1], count)]
