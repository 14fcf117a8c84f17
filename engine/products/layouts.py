"""The tables of int64 words that describe a product on the CPU."""

# The task's arrays are the plan, a row of workspace for each thread, the output, and a and b of each pair.
PLAN, WORKSPACE, OUT, FIRST_PAIR = range(4)
(
    LIFT,  # three addresses: of two element-wise loops, and of the loop over a tile in registers
    FINISH,
    TILE,
    LANES,  # how many elements those two loops take at a time
    STORED,  # bytes of one element: in the arrays, packed, and as a total
    PACKED,
    TOTAL,
    TILE_ROWS,
    TILE_COLUMNS,
    BOX_ROWS,  # a box is the part of the output that one thread finishes at a time
    BOX_COLUMNS,
    PAIRS,
    LEFT,  # offsets in a thread's workspace: of packed a, packed b and the totals. The buffer comes first.
    RIGHT,
    TOTALS,
) = range(15)
BUFFERED_ROWS = 16
# The loop over a tile is given a table of these words. Strides are in bytes.
A, A_ROW, A_STEP, B, B_STEP, C, C_ROW = range(7)
