"""What the judge finds for each element, and the rules by which it does."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from ...core.call import EDGES, Array
from ...core.formats import Format

# A code's low bits are the histogram's bin.
BIN = 15
NO_BIN = len(EDGES) + 1  # the comparison is not between finite numbers
FAULT_SHIFT = 4
FAULT = 7 << FAULT_SHIFT
FAULTS = (None, "nan", "infinity", "zero-sign", "flushed", "tie")
NAN, INFINITY, ZERO_SIGN, FLUSHED, TIE = (i << FAULT_SHIFT for i in range(1, len(FAULTS)))
FAILED, UNSPECIFIED, OPEN, NONZERO, DECISIVE, EXCUSED = (1 << i for i in range(7, 13))
# The bits on which the tiers must agree. The others steer no element's verdict.
VERDICT = NONZERO - 1


def fault_of(code: int) -> str | None:
    return FAULTS[code >> FAULT_SHIFT & 7]


class Marks(NamedTuple):
    code: Array  # uint16
    error: Array  # in ulps, in the measure that is judged; NaN without a bin
    other: Array  # for a complex result, in the measure that is not

    @staticmethod
    def blank(count: int, code: int) -> "Marks":
        return Marks(np.full(count, code, np.uint16), np.full(count, np.nan), np.full(count, np.nan))


@dataclass(frozen=True)
class Rules:
    fmt: Format  # of the output
    budget: float
    measure: str
    budget_binds_sums: bool
    signed_zeros: bool
    annex_g: bool
    flush: bool
    saturate: bool

    @cached_property
    def threshold(self) -> Fraction:
        """Halfway past the largest number, where rounding overflows."""
        return Fraction(self.fmt.largest) + Fraction(2) ** (self.fmt.emax - self.fmt.precision)

    @property
    def sum_cap(self) -> float:
        return self.budget if self.budget_binds_sums else inf
