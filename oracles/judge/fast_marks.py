"""How the fast tier writes its marks, and the table in which they are counted."""

from ...core.call import EDGES

# A mark is the error in ulps, as float32, or one of these. SPECIAL is a pass between non-finite numbers,
# and LEFT is an element left to the precise tier.
SPECIAL, UNSPECIFIED, LEFT = -1.0, -2.0, -3.0
# The columns of a thread's findings. The counts above each level follow.
WORST, WORST_PLACE, SPECIALS, UNSPECIFIEDS, LEFTS, ERROR_SUM, EXCESS_SUM, ABOVE = range(8)
LEVELS = len(EDGES) + 1  # the histogram's edges, then the budget

# Errors are summed as integers, which add up alike in any order: in steps of 2^-16 ulp, up to CAP.
STEPS, CAP = 2**16, EDGES[-1]
# Beyond CAP their logarithms are summed, so that one huge error cannot hide the others. A float's bits are
# its logarithm to within 0.09, and need no libm. These shifts leave STEPS steps to a doubling.
SHIFT_32, SHIFT_64 = 23 - 16, 52 - 16
