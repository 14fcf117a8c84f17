"""What the judge finds for each element: a code, and its error."""

from typing import NamedTuple

import numpy as np

from ...core.call import EDGES, Array

# A code's low bits are the histogram's bin.
BIN = 15
NO_BIN = len(EDGES) + 1  # the comparison is not between finite numbers
FAULT_SHIFT = 4
FAULT = 7 << FAULT_SHIFT
FAULTS = (None, "nan", "infinity", "zero-sign", "flushed", "tie")
NAN, INFINITY, ZERO_SIGN, FLUSHED, TIE = (i << FAULT_SHIFT for i in range(1, len(FAULTS)))
# OPEN: no verdict yet. NONZERO and DECISIVE: see `rules.weight`. EXCUSED: it passes only by a convention.
FAILED, UNSPECIFIED, OPEN, NONZERO, DECISIVE, EXCUSED = (1 << i for i in range(7, 13))
# The bits on which the tiers must agree. The others only feed the report's counts.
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
