"""The innermost loop of a product on the CPU: a tile of sums that stay in vector registers."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ...core.compile.lowering import I1, I64, Lowering
from ...core.compile.vector import Records, interleave, new_loop
from .layouts import A_ROW, A_STEP, B_STEP, C_ROW, A, B, C
from .methods import Method


class _Contracting(Lowering):
    """For exact products, where a CPU without fused multiply-add gets the same bits in two steps."""

    def intrinsic(self, name: str, type: str, *args: Any) -> Any:
        return super().intrinsic("fmuladd" if name == "fma" else name, type, *args)


def tile_loop(method: Method, rows: int, columns: int, symbol: str) -> Any:
    """`loop(table, depth, first)` adds `depth` terms to each total, or with `first` sets it to their sum.

    It returns 1 if the method is checked and a sum is NaN.
    """
    b = new_loop(symbol)
    table, depth, first = b.function.args
    total, operand, _ = method.step.inputs
    records = Records(b, columns)
    tools, kind = records.tools, _Contracting if method.exact_products else Lowering
    words = [b.load(tools.pointer(b.add(table, I64(8 * k)), I64)) for k in range(C_ROW + 1)]

    def moved(start: Any, stride: int, times: Any) -> Any:
        return b.add(start, b.mul(words[stride], times))

    zero = ir.Constant(tools.type(total.type), None)
    cells = [[cgutils.alloca_once_value(b, zero) for _ in range(total.fields)] for _ in range(rows)]
    with cgutils.for_range(b, depth) as term:
        right, start = (
            records.load(moved(words[B], B_STEP, term.index), operand),
            moved(words[A], A_STEP, term.index),
        )
        for i, row in enumerate(cells):
            left = records.load(moved(start, A_ROW, I64(i)), operand, moving=False)
            stepped = records.run(method.step, list(map(b.load, row)), left, right, kind=kind)
            for value, cell in zip(stepped, row, strict=True):
                b.store(value, cell)

    numbers = ir.Constant(tools.wide(I1), [1] * columns)
    places = [moved(words[C], C_ROW, I64(i)) for i in range(rows)]
    with b.if_else(b.icmp_signed("!=", first, I64(0))) as branches:
        for branch, fresh in zip(branches, (True, False), strict=True):
            with branch:
                for place, row in zip(places, cells, strict=True):
                    before = [zero] * total.fields if fresh else records.load(place, total)
                    records.store(
                        place, interleave(tools, records.run(method.merge, before, list(map(b.load, row))))
                    )
    for row in cells if method.checked else ():
        numbers = b.and_(numbers, b.fcmp_ordered("ord", *[b.load(row[0])] * 2))
    word = ir.IntType(columns)
    b.ret(b.zext(b.icmp_unsigned("!=", b.bitcast(numbers, word), word(-1)), I64))
    return b.module
