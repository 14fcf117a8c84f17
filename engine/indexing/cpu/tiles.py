"""The CPU task that follows a plan. `layouts` says what each word of a plan and of a box holds."""

from typing import Any

from ....core.compile.memory import call, data, inlined, scratch, words
from .layouts import HEADER, OPERAND, PLAN, ROW, STACK_BYTES, STAGE


@inlined
def _join_rows(box: Any, operands: int) -> None:
    """Rows that follow each other in every operand become one, which leaves one tail for scalar code."""
    joins = True
    for row in range(HEADER, HEADER + operands * ROW, ROW):
        joins &= box[row + 2] == box[row + 3] * box[2]
    if joins:
        box[1], box[2] = 1, box[1] * box[2]


def run_tiles(arrays: int, part: int, parts: int) -> int:
    """Run every stage on this thread's share of the tiles. The status is 1 if a stage stopped early."""
    plan, at, box = words(data(arrays, 0)), words(scratch(24)), scratch(STACK_BYTES)
    if plan[6]:
        box = data(arrays, 1) + part * plan[6]
    out = words(box)
    out[6] = box + 8 * plan[4]
    for i in range(plan[5]):  # the spare cells start as zeros, since stray subnormals would be slow
        out[plan[4] + i] = 0
    tiles = plan[0] * plan[1] * plan[2]
    for tile in range(tiles * part // parts, tiles * (part + 1) // parts):
        at[0], at[1], at[2] = tile // (plan[1] * plan[2]), tile // plan[2] % plan[1], tile % plan[2]
        s = PLAN
        for _ in range(plan[3]):
            for axis in range(3):
                a = s + 4 + 3 * axis
                out[axis] = (
                    min(plan[a + 1], plan[a + 2] - at[plan[a]] * plan[a + 1]) if plan[a + 2] else plan[a + 1]
                )
            out[3], out[4], out[5] = plan[s + 2], at[1] * plan[s + 3], plan[s + 3]
            for k in range(plan[s + 1]):
                o, row = s + STAGE + k * OPERAND, HEADER + k * ROW
                moved = at[0] * plan[o + 3] + at[1] * plan[o + 4] + at[2] * plan[o + 5]
                out[row] = data(arrays, plan[o]) + plan[o + 1] + part * plan[o + 2] + moved
                for i in range(1, ROW):
                    out[row + i] = plan[o + 5 + i]
            if not plan[s + 2]:  # no slots, so no indices
                _join_rows(out, plan[s + 1])
            if call(plan[s], box, 0, 0):
                return 1
            s += STAGE + plan[s + 1] * OPERAND
    return 0
