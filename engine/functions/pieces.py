"""A smooth curve in float32 lanes, as cubic pieces on an even grid.

A piece is c0 + low + c1 d + c2 d^2 + c3 d^3, with d the distance from its centre. Four floats hold it, since
`low`, the rounding error of c0, is stored in the last bits of c3. The curve may change by at most a sixteenth
over a piece, so the terms after c0 are small, and their errors come to about 0.2 ulp of the result.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...core.call import Array
from ...core.compile.lanes import Lanes, copysign, fma, maximum, minimum, row

FACTOR_LIMIT = 2.0**30
_LOW_BITS = 13


@dataclass(frozen=True)
class Pieces:
    """Beyond `low` and `high` the curve is flat, or underflows even times `FACTOR_LIMIT`."""

    low: int  # zero for an even curve
    high: int
    per_unit: int  # a power of two
    scale: float = 2.0**96  # keeps the far tails, and their products, clear of the subnormals
    steep: bool = False  # whether ordinary inputs have subnormal results

    def fit(self, curve: Callable[[Array], Array]) -> Array:
        """The table, by interpolation at Chebyshev's points."""
        centres = np.arange(self.low * self.per_unit, self.high * self.per_unit + 1) / self.per_unit
        nodes = np.polynomial.chebyshev.chebpts1(4) / (2 * self.per_unit)
        # Element-wise, since BLAS may round differently from one machine or thread count to the next.
        c = [curve(centres + node) * self.scale for node in nodes]
        for i in range(3):
            for j in range(3, i, -1):
                c[j] = (c[j] - c[j - 1]) / (nodes[j] - nodes[j - i - 1])
        for i in (2, 1, 0):
            for j in range(i, 3):
                c[j] = c[j] - nodes[i] * c[j + 1]
        # Where every product underflows, zeros spare the slow arithmetic of subnormals.
        exact = np.stack(c, axis=1) * (abs(c[0]) * FACTOR_LIMIT > 2.0**-151 * self.scale)[:, None]
        with np.errstate(under="ignore"):
            table = exact.astype(np.float32)
            low = (exact[:, 0] - table[:, 0]).astype(np.float32).view(np.uint32)
        last = table.view(np.uint32)[:, 3]
        last[:] = last >> _LOW_BITS << _LOW_BITS | (low + (1 << 31 - _LOW_BITS)) >> 32 - _LOW_BITS
        return table

    def clamped(self, x: Lanes) -> Lanes:
        """x, clamped to the grid's range. NaN stays."""
        return minimum(self.high, maximum(self.low, x) if self.low else abs(x))

    def times(self, table: Lanes, x: Lanes, factor: Lanes | None = None) -> Lanes:
        """curve(x) factor, for a factor below `FACTOR_LIMIT`. NaN gives NaN, unless the curve is steep."""
        x, rounder = self.clamped(x), 1.5 * 2.0**23 / self.per_unit
        biased = x + rounder
        d = x - (biased - rounder)
        index = minimum(biased.bits - x.like(rounder + self.low).bits, (self.high - self.low) * self.per_unit)
        c0, c1, c2, c3 = row(table, index, "f32")
        rest = fma(fma(fma(c3, d, c2), d, c1), d, (c3.bits << 32 - _LOW_BITS).view("f32"))
        y = c0 + rest if factor is None else fma(c0, factor, rest * factor)
        if not self.steep:
            return y * (1 / self.scale)
        # A multiplication with a subnormal result is slow. Adding the smallest normal number rounds a tiny y
        # at the same place, and subtracting its bits leaves the subnormal. A larger y is just unscaled.
        normal = y.like(2.0**-126 * self.scale)
        return copysign(((abs(y) + maximum(abs(y), normal)).bits - normal.bits).view("f32"), y)
