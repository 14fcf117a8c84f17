"""Two tiers for long calls, which add up in plain float64 and bound what that loses in advance.

Their balls are wider than the precise tier's, but decide all but a few elements in a million.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache
from math import inf
from typing import Any, cast

import numpy as np

from ...core.call import Array, Call
from ...core.compile.kernel import Kernel, Record, Slot
from ...core.compile.lanes import Lanes, exponent_field, maximum, minimum, where
from ...core.formats import of
from ...core.targets import pool
from ...core.targets.select import machine
from ..numbers.float_ball import FloatBall
from ..numbers.real import Complex, joined, parts
from ..numbers.tiers import Formula, PreciseTier, Tier, as_double, plus, slot_of
from ..numbers.word_ball import Span, WordBall
from .blas import multiply, roundings
from .totals import totals

_ROUNDING = 2.0**-53 * 1.001  # with room for the roundings in a sum of magnitudes, and in a radius
_RUN = 16  # terms that are added in one go, so that none passes through many roundings
_TOP = 490  # float64 rows are scaled to below 2^490: no sum of products overflows, and few terms underflow


def _launch(kernel: Kernel, inputs: Sequence[Array], *uniforms: float) -> tuple[Array, ...]:
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    outputs = tuple(pool.empty(shape, slot.dtype) for slot in kernel.outputs)
    machine("cpu").map(kernel, inputs, outputs, np.array(uniforms, float) if uniforms else None)
    return outputs


def _lowest_bit(x: Record) -> list[Record]:
    size = abs(x[0])
    rest = where((size.bits << 12).equals(0), 0, (size.bits & (size.bits - 1)).view("f64"))
    return [[where(size > 0, size - rest, inf)]]


def _exact(size: Lanes, a_unit: Lanes, b_unit: Lanes) -> Lanes:
    """Whether no sum rounds: all terms are multiples of one unit, and float64 holds 2^53 of it."""
    return size * 2.0**-48 < a_unit * b_unit


def _narrow(value: Record, size: Record, a_unit: Record, b_unit: Record, steps: Record) -> list[Record]:
    radius = where(_exact(size[0], a_unit[0], b_unit[0]), 0, size[0] * steps[0] * _ROUNDING)
    return [[value[0], radius], [size[0], radius]]


def _wide(*records: Record) -> list[Record]:
    high, middle, low, size, a_unit, b_unit, a_count, b_count, a_shift, b_shift = (x[0] for x in records[:-1])
    (steps, largest), count = records[-1], minimum(a_count, b_count)
    share, exact = (minimum(steps, count) + 3) * _ROUNDING, _exact(size, a_unit, b_unit)

    def ball(span: Span, rounded: Lanes) -> Record:
        # A factor that underflowed when it was scaled is off by 2^-1074, times the other's 2^490.
        hi, lo, radius = span.filled()
        radius += where(exact, 0, rounded * share + count * 2.0**-580)
        tiny = (abs(hi) < 2.0**-900) & hi.differs(0)  # too near the subnormals for a ball's midpoint
        kept = Span(where(tiny, 0, hi), where(tiny, 0, lo), where(tiny, radius + 2.0**-899, radius))
        return WordBall.normal(kept, a_shift + b_shift).fields

    value = ball(Span(high) + Span(middle) + Span(low), minimum(count * largest, 5 * size))
    scale = ball(Span(size), size)
    # The scale is needed to 40 bits fewer than the value, and the value not at all if it surely overflows.
    overflows = (value[3] > 1025) & (value[2] < abs(value[0]) * 0.5)
    own = where(_log_radius(value) > 990, inf, _log_radius(value))  # whether it overflows must be known
    doubt = maximum(where(overflows, -inf, own), _log_radius(scale) - 40)
    return [value, scale, [doubt], [where(scale[0] > 0, scale[3], -inf)]]


def _log_radius(ball: Record) -> Lanes:
    return where(ball[2] > 0, where(ball[2] < inf, ball[3] + exponent_field(ball[2]), inf), -inf)


@cache
def _kernel(name: str) -> Kernel:
    count, uniforms, body = {"units": (1, 0, _lowest_bit), "narrow": (4, 1, _narrow), "wide": (10, 2, _wide)}[
        name
    ]
    slots = [Slot("f64")] * count
    return Kernel("the filter's products", slots, body, Slot("f64", uniforms) if uniforms else None)  # type: ignore[arg-type]


def _units(x: Array, axis: int) -> Array:
    """The largest power of two that divides all along an axis."""
    return np.asarray(_launch(_kernel("units"), [x])[0].min(axis, keepdims=True))


class Filter(Tier):
    @abstractmethod
    def products(self, a: Array, b: Array, paired: bool = False) -> tuple[Array, ...]:
        """`a @ b` and `|a| @ |b|`, of finite float64. If `paired`, the first axis holds complex parts."""


def _ball_of(record: Record) -> FloatBall | Complex:
    return joined([FloatBall(record[i], record[i + 1]) for i in range(0, len(record), 2)])


@cache
def _formula(
    formula: Formula, slots: tuple[Slot, ...], balls: tuple[bool, ...], *params: tuple[str, Any]
) -> tuple[Kernel, bool]:
    several = False

    def body(*records: Record) -> list[Record]:
        nonlocal several
        pairs = zip(records, balls, strict=True)
        operands = (_ball_of(x) if ball else joined([FloatBall(y) for y in x]) for x, ball in pairs)
        several = isinstance(result := formula(*operands, **dict(params)), tuple)
        numbers = cast("Sequence[FloatBall | Complex]", result if several else [result])
        return [[x for part in parts(z) for x in (part.mid, part.doubt)] for z in numbers]

    return Kernel("the filter's formula", slots, body), several


class NarrowFilter(Filter):
    """For float32 and narrower. A number is a `FloatBall`: a float64 and its radius."""

    def map(self, formula: Formula, *arrays: Array, **params: Any) -> Any:
        inputs = [as_double(np.asarray(x)) for x in arrays]
        balls = tuple(x.dtype.type is np.void for x in inputs)
        kernel, several = _formula(formula, tuple(map(slot_of, inputs)), balls, *params.items())
        outputs = _launch(kernel, inputs)
        return outputs if several else outputs[0]

    def total(self, rows: Array) -> Array:
        adding = _formula(plus, (slot_of(rows),) * 2, (True, True))[0]
        while (length := rows.shape[-1]) > 1:
            whole = length - length % (run := min(length, _RUN))
            terms = np.moveaxis(rows[..., :whole].reshape(*rows.shape[:-1], run, -1), -2, 0)
            machine("cpu").fold(adding, sums := terms[0].copy(), [terms[1:]])
            rows = np.concatenate([sums, rows[..., whole:]], -1)
        return rows[..., 0]

    @staticmethod
    def nearby(numbers: Array) -> Array:
        mids = numbers[..., None].view(float)[..., ::2]
        return (mids if mids.shape[-1] == 1 else mids.copy().view(complex))[..., 0]

    def products(self, a: Array, b: Array, paired: bool = False) -> tuple[Array, ...]:
        inputs = multiply(a, b), multiply(abs(a), abs(b)), _units(a, -1), _units(b, -2)
        return _launch(_kernel("narrow"), inputs, roundings(a.shape[-1]))


class _Split:
    """Rows or columns, each scaled by 2^-shift, as a head, a middle and a tail that add up to it exactly."""

    def __init__(self, x: Array, axis: int, bits: int) -> None:
        shift = np.frexp(abs(x).max(axis, keepdims=True))[1] - _TOP
        self.all, self.unit = np.ldexp(x, -shift), np.ldexp(_units(x, axis), -shift)
        self.shift, self.count = shift.astype(float), (x != 0).sum(axis, float, keepdims=True)
        # Adding such a number rounds to a multiple of its ulp, and each subtraction is exact.
        first, second = (1.5 * 2.0 ** (_TOP + 52 - k * bits) for k in (1, 2))
        self.head = self.all + first - first
        self.rest = self.all - self.head
        self.middle = self.rest + second - second
        self.tail = self.rest - self.middle


class WideFilter(Filter, PreciseTier):
    """For float64. It is the precise tier, but for its matrix products."""

    def products(self, a: Array, b: Array, paired: bool = False) -> tuple[Array, ...]:
        # Heads and middles are so short that BLAS adds their products exactly. The rest is 2^-2bits as large.
        bits = (53 - (a.shape[-1] - 1).bit_length()) // 2
        x, y = _Split(a, -1, bits), _Split(b, -2, bits)
        high, middle = multiply(x.head, y.head), multiply(x.head, y.middle) + multiply(x.middle, y.head)
        low = multiply(x.head, y.tail) + multiply(x.middle, y.rest) + multiply(x.tail, y.all)
        sums = high, middle, low, multiply(abs(x.all), abs(y.all))
        inputs = *sums, x.unit, y.unit, x.count, y.count, x.shift, y.shift
        largest = 2.0 ** (2 * (_TOP - bits) + 1)  # of the three parts of a term of `low` together
        value, scale, doubt, binade = _launch(_kernel("wide"), inputs, roundings(a.shape[-1]), largest)

        # A sum whose terms are far below the largest of its row and column is done again, term by term.
        loose = doubt > (binade.max(0) if paired else binade) - 71  # an error is wanted to 2^-14 ulp
        rows, columns = (np.broadcast_to(z, (*value.shape[:-2], *z.shape[-2:])) for z in (a, b.mT.copy()))
        places, step = np.argwhere(loose), max(2**20 // a.shape[-1], 1)
        for start in range(0, len(places), step):
            *batch, i, j = places[start : start + step].T
            value[*batch, i, j], scale[*batch, i, j] = totals(self, rows[*batch, i], columns[*batch, j])
        return value, scale


NARROW, WIDE = NarrowFilter(), WideFilter()


def filter_of(call: Call) -> Filter:
    return NARROW if all(of(x.dtype).part.bits <= 32 for x in call.arrays) else WIDE
