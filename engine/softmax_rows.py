"""Softmax along contiguous rows on the CPU: all three passes over one row before the next.

Each exponential is worked out once, and waits in the thread's buffer while the row is summed.
"""

from collections.abc import Sequence
from typing import Any

from numba.core import cgutils

from ..core.compile.kernel import Kernel
from ..core.compile.lowering import I64
from ..core.compile.vector import array_field, interleave, new_loop
from ..core.targets.folding import Fold
from ..core.targets.layouts import FOLD_WIDTH


def task(kernels: Sequence[Kernel], checked: bool, symbol: str) -> Any:
    """Its arrays are a buffer for each thread, and then matrices: the output, x, and any direction.

    If it is `checked`, it stops with status 1 at a row whose totals are NaN.
    """
    largest, merge_largest, weigh, add, merge, invert, scale = kernels
    b = new_loop(symbol)
    arrays, part, parts = b.function.args
    maxima, sums = Fold(b, largest), Fold(b, add)
    stored, wide = largest.inputs[1], weigh.outputs[0]
    rows, length = (array_field(b, arrays, 1, "shape", axis) for axis in (0, 1))
    matrices = [
        (array_field(b, arrays, k, "data"), array_field(b, arrays, k, "strides", 0))
        for k in range(len(add.inputs) + 1)
    ]

    def at(start: Any, index: Any, size: int) -> Any:
        return b.add(start, b.mul(index, I64(size)))

    buffer = b.add(matrices[0][0], b.mul(matrices[0][1], part))
    buffer = b.and_(b.add(buffer, I64(63)), I64(-64))
    first, last = (b.sdiv(b.mul(rows, k), parts) for k in (part, b.add(part, I64(1))))
    with cgutils.for_range_slice(b, first, last, I64(1)) as (row, _):
        out, x, *directions = (b.add(start, b.mul(stride, row)) for start, stride in matrices[1:])

        def read(i: Any, *starts: Any) -> list[Any]:
            return [sums.load(at(start, i, stored.size), stored) for start in starts]

        top = maxima.along(merge_largest, length, lambda i: read(i, x))

        def weighed(i: Any) -> list[Any]:
            weight = sums.run(weigh, top, *read(i, x))
            sums.store(at(buffer, i, wide.size), interleave(sums.tools, weight))
            return [weight, *read(i, *directions)]

        total = sums.run(invert, sums.along(merge, length, weighed))
        if checked:
            last_sum = b.extract_element(total[-1], I64(0))
            with b.if_then(b.fcmp_unordered("uno", last_sum, last_sum), likely=False):
                b.ret(I64(1))
        # The last vector overlaps the one before it. x is not read again, so `out` may be x.
        end = b.sub(length, I64(FOLD_WIDTH))
        with cgutils.for_range_slice(b, I64(0), length, I64(FOLD_WIDTH)) as (column, _):
            i = b.select(b.icmp_signed("<", column, end), column, end)
            (result,) = sums.run(
                scale, total, sums.load(at(buffer, i, wide.size), wide), *read(i, *directions)
            )
            sums.store(at(out, i, stored.size), result)
    b.ret(I64(0))
    return b.module
