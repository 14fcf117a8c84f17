"""The tables of int64 words that `plans` fills and the compiled code of `tiles` and `loops` reads."""

from typing import NamedTuple

# A box is what one call of a loop covers. Its header holds three lengths from the outermost, the number of
# slots, and a window: its first slot, its length and the address of spare cells. A row follows for each
# operand: its address, three strides, and the stride that an index is multiplied by.
HEADER, ROW = 7, 5
SPARE_CELLS = 16  # they take the updates that fall outside a thread's window

# A plan holds the grid's three lengths, the number of stages, the words in a box and in its spare cells,
# and each thread's bytes of workspace. The stages follow, and each holds:
# - its loop's address, its number of operands, the number of slots, and a window's length;
# - for each axis of the box: the axis of the grid, a tile's length, and the whole length (0 if it is uncut);
# - for each operand: its array, an offset, its step from thread to thread, its step along each axis of the
#   grid, and the four strides of its row.
PLAN, STAGE, OPERAND = 7, 13, 10

# The task's arrays are the plan, a workspace, then the operands. Each thread's box and spare cells lie on its
# stack if they fit, and the workspace is then not used.
FIRST_OPERAND = 2
STACK_BYTES = 2**12


class LoopOptions(NamedTuple):
    """All that a loop is compiled for, beside its kernel."""

    indices: str = ""  # the type of the indices, if there are any
    tables: int = 0  # how many of the first inputs are read through the indices
    updates: bool = False  # whether the first output overwrites the first input
    width: int = 1  # elements in a vector; with indices, in an unrolled iteration
    windowed: bool = False  # whether only the slots in the box's window are updated
    ahead: int = 0  # how many elements early a table is prefetched
    by_rows: bool = False  # whether rows are so short that the prefetch is for a later row
    stream: int = 0  # how many elements early the indices and the other operands are prefetched
    warmed: int = 0  # how many more operands there are, which are only prefetched
    known: tuple[int | None, ...] = ()  # each operand's last stride and index stride, where compiled in
    scalars: tuple[int, ...] = ()  # the inputs that are one broadcast number, in a loop without indices
