"""How the fast tier writes its marks, and the table in which they are counted."""

from ...core.call import EDGES

# A mark is the error in ulps, as float32, or one of these. SPECIAL is a pass between non-finite numbers,
# and LEFT is an element left to the precise tier.
SPECIAL, UNSPECIFIED, LEFT = -1.0, -2.0, -3.0
# The columns of a thread's findings. The counts above each level follow.
WORST, WORST_PLACE, SPECIALS, UNSPECIFIEDS, LEFTS, ABOVE = range(6)
LEVELS = len(EDGES) + 1  # the histogram's edges, then the budget
