"""A matrix product's arithmetic, from the cheapest that keeps the promise to one that takes any number."""

from collections.abc import Callable
from functools import cache, partial

from ...core.compile.kernel import Kernel, Record, Slot, slot, widen
from ...core.compile.lanes import Lanes, fma
from ...core.formats import F32, F64, Format
from ..arithmetic import DOUBLE, SCALED, WORDS, Arithmetic
from ..sums import Accumulator, accumulator
from ..words import Scaled, Word, accumulate, fields, normalised, two_product

DEPTH = 128  # terms that are added in a row, before their sum joins the total
# A product of two such operands, and its rounding error, are normal numbers; no sum of them overflows.
SAFE_DOUBLES = Arithmetic(WORDS.lift, 400)
_SAFE_SINGLES = Arithmetic(lambda x: x.to("f32"), 45)
_FEW_TERMS = 2**16  # below this, float64 costs no more than float32


def add_exact_product(total: Record, x: Lanes, y: Lanes) -> Record:
    return [fma(x, y, total[0])]


def add_compensated(total: Record, x: Lanes, y: Lanes) -> Record:
    """The low word collects the exact error of every step (Ogita, Rump and Oishi's Dot2)."""
    return accumulate(total[0], total[1], *two_product(x, y))


def _add_scaled(total: Record, x: Lanes, y: Lanes) -> Record:
    return fields(Scaled.normal(Word(*total[:2]), total[2]) + Scaled.of(x) * Scaled.of(y))


class Method:
    """`lift` packs an operand, `step` adds a product to a block's sum, and `merge` adds that to the total."""

    def __init__(
        self,
        fmt: Format,
        sums: Accumulator,
        add: Callable[[Record, Lanes, Lanes], Record],
        safe: Arithmetic | None = None,
    ) -> None:
        self.exact_products = add is add_exact_product
        self.checked = safe is not None  # a NaN among the sums then calls for the next method
        operand, width = Slot(sums.slot.type, slot(fmt).fields), sums.width

        def lift(x: Record) -> list[Record]:
            wide = [widen(part, fmt).to(operand.type) for part in x]
            return [[safe.marked(part) for part in wide] if safe else wide]

        def step(total: Record, a: Record, b: Record) -> list[Record]:
            if len(a) == 1:
                return [add(total, a[0], b[0])]
            real = add(add(total[:width], a[0], b[0]), -a[1], b[1])
            return [[*real, *add(add(total[width:], a[0], b[1]), a[1], b[0])]]

        self.lift = Kernel(f"matmul {fmt}, operands", [slot(fmt)], lift)
        self.step = Kernel(f"matmul {fmt}", [sums.slot, operand, operand], step)
        self.merge = Kernel(
            "merge", [sums.slot] * 2, lambda a, b: [sums.add(a, list(map(normalised, sums.parts(b))))]
        )
        self.finish = sums.finish(fmt)


@cache
def _method(fmt: Format, arithmetic: Arithmetic) -> Method:
    sums = accumulator(arithmetic, slot(fmt).fields)
    if arithmetic is WORDS:
        return Method(fmt, sums, add_compensated, SAFE_DOUBLES)
    if arithmetic is SCALED:
        return Method(fmt, sums, _add_scaled)
    return Method(fmt, sums, add_exact_product, None if arithmetic is DOUBLE else arithmetic)


def methods(fmt: Format, terms: int, blocks: int) -> list[Callable[[], Method]]:
    """Those to try in turn, for a product of so many terms in all, where each result joins so many blocks."""
    order = [WORDS, SCALED] if fmt.part is F64 else [DOUBLE]
    # A term passes through DEPTH + blocks roundings of 2^-24 each. They may cost a quarter of an ulp.
    if fmt.part.bits < F32.bits and terms >= _FEW_TERMS and DEPTH + blocks <= 2 ** (22 - fmt.precision):
        order.insert(0, _SAFE_SINGLES)
    return [partial(_method, fmt, arithmetic) for arithmetic in order]
