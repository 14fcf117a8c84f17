"""What the oracles of the elementary functions share: how budgets add up, and hard inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log

import numpy as np

from ..core.call import Array, Budget, Call, Check, Params
from ..core.formats import Format
from .bounds import accumulator
from .elementwise import Elementwise
from .inputs.draw import Draw
from .inputs.hard import end_exponents, nudged
from .numbers.rounding import ulp_of
from .numbers.tiers import Tier, as_double
from .oracle import Expected, Standard
from .two_step import stored_error

# In ulps, from the OpenCL C specification: for float and double, and for half.
_OPENCL = {"exp": (3, 2), "log": (3, 2), "log1p": (2, 2), "sin": (4, 2), "tanh": (5, 2), "erfc": (16, 4)}


@dataclass(frozen=True)
class Steps:
    """Error bounds in one format. An error of k ulps is at most 2 k u, and one of k u at most k ulps."""

    fmt: Format

    def ulps(self, name: str) -> int:
        return _OPENCL[name][self.fmt.bits < 32]

    def call(self, name: str) -> int:
        """In units of u, which is one rounding."""
        return 2 * self.ulps(name)

    @property
    def sigmoid(self) -> int:
        return self.call("exp") + 2


class Function(Elementwise):
    # Where the function or its derivative crosses zero or a power of two, or where formulas tend to switch.
    landmarks: Sequence[float] = ()

    def bounds(self, steps: Steps, params: Params) -> Sequence[tuple[float, str]]:
        """The budget and its reason, for the value and for the derivative."""
        raise NotImplementedError

    def budgets(self, fmt: Format, params: Params, allow: frozenset[str]) -> tuple[Budget, Budget]:
        value, slope = self.bounds(Steps(fmt), params)
        if fmt.bits == 8:
            value = 1, "worked out in a wider format, and rounded"
            slope = 2, "a derivative from a wider format, rounded, and a product"
        return Budget(value[0], "flat", value[1]), Budget(slope[0], "terms", slope[1])

    def condition(self, x: Array, params: Params, work: Format, derivative: bool) -> Array | None:
        """How many more ulps of the working format the roundings on the way may cost at each x."""
        return None

    def through_output(self, x: Array, y: Array, moved: Array) -> Array:
        """How far a derivative written in terms of the output y moves with it, if that formula can cancel."""
        return np.zeros_like(y)

    def has_flat_budget(self, standard: Standard) -> bool:
        return not standard.follows_input or type(self).condition is Function.condition

    @np.errstate(all="ignore")
    def extra(self, tier: Tier, call: Call, standard: Standard, found: Expected) -> Array | None:
        fmt, x = standard.result_format(call), as_double(call.inputs[0])
        if x.dtype == object:  # finite differences need no budget
            return None
        work = accumulator(fmt, ())
        extra = self.condition(x, call.params, work, call.mode != "forward")
        extra = None if extra is None else extra * 2.0 ** (fmt.precision - work.precision)
        # A narrow derivative may start from the stored output, as those of PyTorch do.
        stored = standard.widened or call.fmt
        if found.scale is None or stored.bits > 16 or type(self).through_output is Function.through_output:
            return extra
        y = tier.nearby(tier.map(self.value, x, **call.params))
        ulps = self.budget(Check(call.op, stored, "forward", call.params), "out", standard.allow, "cpu").ulps
        moved = self.through_output(x, y, stored_error(y, stored, ulps)) * abs(as_double(call.arrays[1]))
        return np.asarray(moved / ulp_of(tier.nearby(found.scale), fmt) + (0 if extra is None else extra))

    def exponent_to_input(self, y: Array, params: Params) -> Array:
        """About the x at which the function or its derivative behaves as e^y."""
        return y

    def hard(self, draw: Draw, count: int) -> list[Sequence[Array]]:
        fmt = draw.fmt

        def tail(low: float, high: float) -> Array:
            """Between two powers of two, with either sign."""
            y = draw.integers(round(low * 2**20), round(high * 2**20), count) * (log(2) / 2**20)
            return nudged(draw, self.exponent_to_input(y, draw.params) * draw.pick([1, -1], count), 2)

        p, bottom = fmt.precision, fmt.precision - fmt.emin
        families = [
            draw.scaled(draw.integers(-p - 2, -p // 2 + 1, count)),  # the second term is near half an ulp
            draw.scaled(draw.integers(fmt.emin - p + 1, fmt.emin + 1, count)),
            draw.scaled(end_exponents(draw, count)),
            nudged(draw, draw.pick([1.0, -1.0, *self.landmarks], count), 40),
            draw.pick([1.0, -1.0, *self.landmarks], count) * (1 + draw.scaled(draw.integers(-p, -3, count))),
            tail(p // 2, p + 4),  # 1 - tanh^2 and s (1 - s) cancel
            tail(-fmt.emin - 2, bottom + 12),  # results overflow, or are subnormal
            tail(bottom, bottom + fmt.emax + 12),  # only a large or small tangent brings the derivative back
            *self.more_hard(draw, count),
        ]
        return [(x,) for x in families]

    def more_hard(self, draw: Draw, count: int) -> list[Array]:
        return []
