"""How the updates that meet in one cell are combined, as formulas over lanes."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, reduce
from math import nan
from operator import and_, or_

from ...core.compile.kernel import Kernel, Record, Slot, slot, widen
from ...core.compile.lanes import Lanes, constant, maximum, where
from ...core.formats import BOOL, F64, Format, find
from ..arithmetic import DOUBLE, SCALED, from_parts, parts
from ..complexes import Complex
from ..number import Number
from ..rounding import encode
from ..words import Scaled, Word, accumulate, fast_two_sum, fields, rounded


class Reduction:
    """`term(*operands)` is the total of one update, and `join(earlier, later)` that of two totals.

    `finish(total, *tables)` gives the outputs. A last output of type bool flags an overflow: the totals were
    too narrow, and the outputs are invalid. `atomic` names the CUDA atomic that does what `join` does.
    """

    def __init__(
        self,
        name: str,
        identity: Record,
        operands: Sequence[Slot],
        term: Callable[..., Record],
        join: Callable[[Record, Record], Record],
        tables: Sequence[Slot],
        finish: Callable[..., Sequence[Record]],
        atomic: str | None = None,
        step: Callable[..., Record] | None = None,  # `join` with a term, where that has a shorter form
    ) -> None:
        self.name, self.identity, self.atomic, self.join = name, identity, atomic, join
        self.slot = Slot(identity[0].type, len(identity))
        self.term = Kernel(f"{name}: terms", operands, lambda *x: [term(*x)])
        self.finish = Kernel(f"{name}: results", [self.slot, *tables], finish)
        self._step = step or (lambda total, *x: join(total, term(*x)))

    @cached_property
    def fill(self) -> Kernel:
        return Kernel("empty totals", [], lambda: [self.identity])

    @cached_property
    def step(self) -> Kernel:
        return Kernel(self.name, [self.slot, *self.term.inputs], lambda *x: [self._step(*x)])

    @cached_property
    def recording_step(self) -> Kernel:
        """`step`, which also gives the total as it was."""
        return Kernel(f"{self.name}: running totals", self.step.inputs, lambda *x: [self._step(*x), x[0]])

    @cached_property
    def merge(self) -> Kernel:
        return Kernel(f"{self.name}: merge", [self.slot] * 2, lambda a, b: [self.join(a, b)])


def doubles(*values: float) -> list[Lanes]:
    return [constant(x, "f64") for x in values]


def choose(mask: Lanes, yes: Record, no: Record | None = None) -> list[Lanes]:
    return [where(mask, x, 0 if no is None else no[i]) for i, x in enumerate(yes)]


def raw(fmt: Format) -> Slot:
    """An element as unsigned integers, so that formats of one size share their code."""
    return Slot(f"u{fmt.part.bits}", fmt.bits // fmt.part.bits)


@cache
def assignment(stored: Slot) -> Reduction:
    """The last update wins. A total is a value, then a flag that says whether there has been one."""
    return Reduction(
        f"assign {stored.size} bytes",
        [constant(0, stored.type)] * (stored.fields + 1),
        [stored],
        lambda x: [*x, x[0].like(1)],
        lambda a, b: choose(b[-1].equals(0), a, b),
        [stored],
        lambda total, x: [choose(total[-1].equals(0), x, total[:-1])],
    )


@cache
def last_position() -> Reduction:
    """The largest of the positions, or -1."""
    return Reduction(
        "last update",
        [constant(0, "u64")],
        [Slot("u64")],
        lambda position: [position[0] + 1],
        lambda a, b: [maximum(a[0], b[0])],
        [],
        lambda total: [[total[0] - 1]],
        "max",
    )


@cache
def wrapping(stored: Slot, update: str) -> Reduction:
    """Sums and products of integers, modulo their size."""

    def join(a: Record, b: Record) -> Record:
        return [a[0] + b[0] if update == "add" else a[0] * b[0]]

    return Reduction(
        f"{update} {stored.type}",
        [constant(update == "mul", stored.type)],
        [stored],
        lambda x: x,
        join,
        [stored],
        lambda total, x: [join(total, x)],
        "add" if update == "add" else None,
    )


@cache
def extreme(fmt: Format, update: str) -> Reduction:
    """min or max, by unsigned keys: the better value has the larger key, and NaN has the largest."""
    sign, ones = 1 << (fmt.bits - 1), (1 << fmt.bits) - 1
    turn = ones if update == "min" else 0
    bias = sign if fmt.name.startswith("int") else 0

    def flips(negative: Lanes) -> Lanes:
        return (negative.view(f"i{fmt.bits}") >> (fmt.bits - 1)).bits | sign

    def key(x: Record) -> Record:
        if not fmt.floating:
            return [x[0] ^ (bias ^ turn)]
        top = (
            sign - (1 << (fmt.precision - 1)) if fmt.infinities else sign - 2
        )  # the largest magnitude that is not NaN
        return [where((x[0] & (sign - 1)) > top, ones, x[0] ^ flips(x[0]) ^ turn)]

    def finish(total: Record, x: Record) -> list[Record]:
        best = maximum(total[0], key(x)[0]) ^ turn
        return [[best ^ (flips(~best) if fmt.floating else bias)]]

    stored = raw(fmt)
    return Reduction(
        f"{update} {fmt}",
        [constant(0, stored.type)],
        [stored],
        key,
        lambda a, b: [maximum(a[0], b[0])],
        [stored],
        finish,
        "max",
    )


def exact_reduction(fmt: Format, update: str) -> Reduction:
    """For the updates that never round, other than assign."""
    if fmt is BOOL:
        return extreme(find("uint8"), "max" if update in ("add", "max") else "min")
    return extreme(fmt, update) if update in ("min", "max") else wrapping(raw(fmt), update)


def may_overflow(fmt: Format, update: str) -> bool:
    """Whether `fast_sum` or `fast_product` has a flag."""
    return fmt.floating and (update == "mul" or (update == "add" and fmt.part is F64))


def _doubled(x: Record, fmt: Format) -> list[Lanes]:
    return [widen(part, fmt).to("f64") for part in x]


def _not_finite(results: Record) -> Record:
    return [~reduce(and_, [x.isfinite() for x in results])]


@cache
def fast_sum(fmt: Format) -> Reduction:
    """A sum in float64. float64 itself also sums the rounding errors, and flags an overflow."""
    stored, name = slot(fmt), f"add {fmt}"

    def join(a: Record, b: Record) -> Record:
        return [x + y for x, y in zip(a, b, strict=True)]

    if fmt.part is not F64:
        return Reduction(
            name,
            doubles(-0.0) * stored.fields,
            [stored],
            lambda x: _doubled(x, fmt),
            join,
            [stored],
            lambda total, x: [[encode(part, fmt) for part in join(total, _doubled(x, fmt))]],
        )
    n = stored.fields

    def step(total: Record, x: Record) -> Record:
        sums, errors = zip(*map(accumulate, total[:n], total[n:], x), strict=True)
        return [*sums, *errors]

    def finish(total: Record, x: Record) -> list[Record]:
        total = step(total, x)
        results = [where(lo.equals(0), hi, hi + lo) for hi, lo in zip(total[:n], total[n:], strict=True)]
        return [results, _not_finite(results)]

    return Reduction(
        name,
        doubles(-0.0) * (2 * n),
        [stored],
        lambda x: [*x, *doubles(0) * n],
        lambda a, b: step([*a[:n], *join(a[n:], b[n:])], b[:n]),
        [stored],
        finish,
        step=step,
    )


def is_one(total: Record, identity: Record) -> Lanes:
    return reduce(and_, [x.equals(y) for x, y in zip(total, identity, strict=True)])


@cache
def fast_product(fmt: Format) -> Reduction:
    """A product in float64; in double words for float64. Underflow leaves NaN, and is flagged as overflow."""
    stored, width = slot(fmt), 2 if fmt.part is F64 else 1
    identity = doubles(1, *[0] * (width * stored.fields - 1))

    def read(total: Record) -> Number:
        return from_parts([Word(*total[i : i + 2]) for i in range(0, len(total), 2)] if width == 2 else total)

    def lift(x: Record) -> Number:
        return from_parts([Word(part) for part in x]) if width == 2 else DOUBLE.number(_doubled(x, fmt))

    def leading(z: Number) -> list[Lanes]:
        return [fields(part)[0] for part in parts(z)]

    def times(a: Number, b: Number) -> Record:
        product = a * b
        total = [f for x in parts(product) for f in (fast_two_sum(*fields(x)) if width == 2 else fields(x))]
        small = reduce(and_, [abs(x) < 2.0**-900 for x in leading(product)])
        zero = reduce(or_, [reduce(and_, [x.equals(0) for x in leading(z)]) for z in (a, b)])
        if width == 2 and stored.fields == 1:  # adding the low word would lose a zero's sign
            total[0] = where(zero, leading(product)[0], total[0])
        return [where(small & ~zero, nan, total[0]), *total[1:]]

    def finish(total: Record, x: Record) -> list[Record]:
        results, untouched = times(read(total), lift(x))[::width], is_one(total, identity)
        return [
            choose(untouched, x, [encode(part, fmt) for part in results]),
            [_not_finite(results)[0] & ~untouched],
        ]

    return Reduction(
        f"mul {fmt}",
        identity,
        [stored],
        lambda x: pack(lift(x)),
        lambda a, b: times(read(a), read(b)),
        [stored],
        finish,
        step=lambda total, x: times(read(total), lift(x)),
    )


def pack(*numbers: Number) -> list[Lanes]:
    """The lanes in which these numbers are stored, end to end."""
    return [f for z in numbers for x in parts(z) for f in fields(x)]


def unpack(total: Record) -> Number:
    return from_parts([Scaled(Word(*total[i : i + 2]), total[i + 2]) for i in range(0, len(total), 3)])


def narrowed(z: Number) -> list[Lanes]:
    return [rounded(x) for x in parts(z)]


def product(a: Number, b: Number) -> Number:
    """a * b, brought back near 1 so that any number of factors may follow."""
    z = a * b
    if isinstance(z, Complex):  # each component is a sum, which is already scaled to near 1
        return z
    assert isinstance(z, Scaled)
    z = Scaled.normal(z.word, z.exponent)
    hi, lo = z.word.fields
    valid = hi.isfinite() & hi.differs(0)
    return Scaled(Word(*choose(valid, fast_two_sum(hi, lo), [hi, hi.like(0)])), z.exponent)


def scaled_constant(value: float, fmt: Format) -> list[Lanes]:
    return pack(*map(Scaled.of, [value, -0.0][: slot(fmt).fields]))


@cache
def scaled(fmt: Format, update: str) -> Reduction:
    """Sums or products of float64 or complex128, in which nothing overflows or underflows."""
    combine = product if update == "mul" else lambda a, b: a + b
    identity = scaled_constant(1.0 if update == "mul" else -0.0, fmt)

    def finish(total: Record, x: Record) -> list[Record]:
        result = narrowed(combine(unpack(total), SCALED.number(x)))
        # A complex 1 is not neutral: it makes NaN of an infinity.
        return [choose(is_one(total, identity), x, result) if update == "mul" else result]

    return Reduction(
        f"{update} {fmt} without overflow",
        identity,
        [slot(fmt)],
        lambda x: pack(SCALED.number(x)),
        lambda a, b: pack(combine(unpack(a), unpack(b))),
        [slot(fmt)],
        finish,
    )
