"""The fast tier, for long element-wise calls in narrow formats: one fused loop in plain float64.

It counts the plain elements, and leaves the rest to the precise tier. It may only decide what
`rules.verdict` decides alike.
"""

from collections.abc import Sequence
from functools import cache, partial, reduce
from itertools import pairwise
from math import inf, nan
from operator import add, and_
from typing import Any, NamedTuple

import numpy as np

from ...core.call import EDGES, Array, Call
from ...core.compile.compiler import vector_bytes
from ...core.compile.kernel import Kernel, Record, Slot, slot, widen
from ...core.compile.lanes import Lanes, maximum, minimum, usually, where
from ...core.formats import F32, Format, of
from ...core.targets.machine import DeviceArray, Tensor
from ...core.targets.select import machine
from ..elementwise import Elementwise
from ..numbers.float_ball import FloatBall
from ..numbers.ordinary import Ordinary, holding
from ..numbers.ranges import attainable, unless_unspecified
from ..numbers.real import Complex, joined, magnitude, parts
from .fast_counts import Counted, count_in_slices, count_on
from .fast_marks import LEFT, SPECIAL, UNSPECIFIED
from .rules import Rules, ulp_exponent


def _binade(x: Lanes, fmt: Format) -> Lanes:
    """|x| rounded down to a power of two, by clearing its fraction; at least the smallest normal number."""
    return maximum((x.bits & (0x7FF << 52)).view("f64"), fmt.normal)


def _per_ulp(binade: Lanes, fmt: Format) -> Lanes:
    """1 / ulp, exactly: taking a power of two's exponent field from twice the bias inverts it."""
    return (((2046 - ulp_exponent(0, fmt.precision)) << 52) - binade.bits).view("f64")


def _correctly_rounded(got: Lanes, value: FloatBall, fmt: Format, signed: bool) -> tuple[Lanes, Lanes]:
    """Whether `got` is surely the nearest number of the format, and if so its mark. Both are in float32."""
    binade = _binade(value.mid, fmt)
    per_ulp = _per_ulp(binade, fmt)
    units = value.mid * per_ulp
    nearest = units.rint()
    error, want = (
        (units - nearest).to("f32"),
        (nearest * (binade * 2.0 ** ulp_exponent(0, fmt.precision))).to("f32"),
    )
    finite = abs(want) <= fmt.largest
    if fmt.emax < F32.emax or not fmt.infinities:  # otherwise the conversion has overflowed already
        want = where(finite, want, want * (inf if fmt.infinities else nan))
    hit = (want.bits.equals(got.bits) if signed else want.equals(got)) | (want.isnan() & got.isnan())
    # Unless rounding the midpoint is known to be right, the whole ball must round to one number.
    if not value.once and value.radius is not None:
        reach = abs(units - nearest) + value.radius * per_ulp
        clear = (reach < 0.5) & (value.radius <= abs(value.mid)) if signed else reach < 0.5
        special = ~value.mid.isfinite() & value.radius.equals(0)
        hit &= clear | special | (abs(value.mid) - value.radius > 2 * fmt.largest)
    return hit, where(finite, abs(error), SPECIAL)


def binned(
    got: Record, values: Sequence[FloatBall], unit: FloatBall, fmt: Format, signed: bool, limits: Record
) -> tuple[Lanes, Lanes]:
    """Whether the error by norm is surely inside one bin and on one side of the budget, and that error."""
    (budget, ceiling), got = limits, [x.to("f64") for x in got]
    least, most = (_binade(maximum(abs(unit.mid) + side * unit.doubt, 0), fmt) for side in (-1, 1))
    per_ulp = _per_ulp(least, fmt)
    gaps = [(x - value.mid) * per_ulp for x, value in zip(got, values, strict=True)]
    error = abs(gaps[0]) if len(gaps) == 1 else (gaps[0] * gaps[0] + gaps[1] * gaps[1]).sqrt()
    radius = reduce(add, [value.doubt for value in values]) * per_ulp
    doubt = radius + error * 2.0**-20
    low, high = maximum(error - doubt, 0.25), maximum(error + doubt, 0.25)
    # The bins' edges are powers of two, so bounds with one exponent field share a bin.
    one_bin = ((low.bits ^ high.bits) >> 52).equals(0) | (low > EDGES[-1])
    passes = error + doubt < budget
    sure = (one_bin & least.equals(most) | (error + doubt < 2.0**-20)) & (radius < 2.0**-14)
    # The precise tier takes what needs a special rule: a zero that may fail, and the top of the range.
    nonzero = reduce(and_, [x.differs(0) for x in got])
    plain = nonzero & (error - doubt > budget) | (passes & nonzero if signed else passes)
    in_range = reduce(and_, [abs(value.mid) + value.doubt <= fmt.largest for value in values])
    return sure & plain & in_range & (error < ceiling), error


def _or_left(sure: Lanes, error: Lanes) -> Lanes:
    return where(sure, error, LEFT).to("f32")


def _mark(
    got: Record, value: FloatBall | Complex, unit: FloatBall | None, fmt: Format, signed: bool, limits: Record
) -> Lanes:
    """One element's mark. Without a unit, each component is measured in its own ulps."""
    values = parts(value)
    hits, marks = zip(
        *(_correctly_rounded(x, v, fmt, signed) for x, v in zip(got, values, strict=True)), strict=True
    )
    hit, overflows = reduce(and_, hits), reduce(minimum, marks).equals(SPECIAL)
    if unit is not None:
        mark = where(hit & overflows, SPECIAL, _or_left(*binned(got, values, unit, fmt, signed, limits)))
    else:
        misses = [
            _or_left(*binned([x], [v], v, fmt, signed, limits)) for x, v in zip(got, values, strict=True)
        ]
        each = [where(*choice) for choice in zip(hits, marks, misses, strict=True)]
        worse = reduce(maximum, each)
        if len(each) == 2:  # a failure's name may depend on both components
            worse = where((minimum(*each) < 0) | (worse > limits[0].to("f32")), LEFT, worse)
        (mark,) = usually(
            hit, [where(overflows, SPECIAL, maximum(*marks)) if len(each) == 2 else marks[0]], [worse]
        )
    return where(values[0].isfinite() & values[1].isfinite(), mark, LEFT) if len(values) == 2 else mark


@cache
def _kernel(
    oracle: Elementwise,
    mode: str,
    output: int,
    fmts: tuple[Format, ...],
    flat: bool,
    signed: bool,
    *items: tuple[str, Any],
) -> Kernel:
    fmt = fmts[-1]
    usual_format = fmt.nan and fmt.signed
    formula = partial(oracle.result, mode=mode, output=output, params=dict(items))

    def ordinary_mark(operands: Sequence[Record], got: Record, limits: Record) -> tuple[Lanes, Lanes]:
        """Whether the element is an ordinary one that is decided here, and if so its mark."""
        pairs = zip(operands, fmts, strict=False)
        value, scale = formula([joined([Ordinary.of(x, f) for x in operand]) for operand, f in pairs])
        balls = [x.ball for x in parts(value)]
        if flat:
            mark = _mark(got, joined(balls), None, fmt, signed, limits)
            return mark.differs(LEFT) & holding(*parts(value), *([] if scale is None else [scale])), mark
        unit = magnitude(value) if scale is None else scale
        sure, error = binned(got, balls, unit.ball, fmt, signed, limits)
        return sure & holding(unit, *parts(value)), error.to("f32")

    def any_mark(operands: Sequence[Record], value: Any, scale: Any, got: Record, limits: Record) -> Lanes:
        if not usual_format:  # only `cast` gives another, so there is one exact term
            mark = _mark(got, attainable(value, fmt), None, fmt, signed, limits)
            size: Any = unless_unspecified(value.like(0), value, fmt)
            mark = where(size.isnan(), UNSPECIFIED, mark)
            return mark if scale is None else where(value.isfinite(), mark, LEFT)
        unit = None if flat else magnitude(value) if scale is None else scale
        mark = _mark(got, value, unit, fmt, signed, limits)
        if scale is None:
            return mark
        # What a direction that is not finite must give is for the precise tier to say.
        directed = reduce(and_, [x.isfinite() for operand in operands[oracle.arity :] for x in operand])
        sure = directed & scale.doubt.isfinite()
        return where(scale.isnan(), where(sure, mark.like(UNSPECIFIED), LEFT), mark)

    def body(*records: Record) -> list[Record]:
        *operands, got = ([widen(x, f) for x in record] for record, f in zip(records, fmts, strict=False))
        value, scale = formula([joined([FloatBall(x.to("f64")) for x in operand]) for operand in operands])
        mark = any_mark(operands, value, scale, got, records[-1])
        # A real value, or one of a single step, has little radius to save.
        if not usual_format or (flat and (fmt.kind == "real" or value.re.once)):
            return [[mark]]
        sure, quick = ordinary_mark(operands, got, records[-1])
        return [usually(sure, [quick], [mark])]

    # Several vectors at a time hide the formula's latency. Longer code has registers for fewer.
    width = vector_bytes() if flat and fmt.kind == "real" else 32
    return Kernel(f"the fast tier for {fmt}", [slot(f) for f in fmts], body, Slot("f64", 2), width)


class FastCounts(NamedTuple):
    counted: Counted
    histogram: list[int]
    failures: int


def fast_counts(
    oracle: Elementwise,
    call: Call,
    output: int,
    got: Tensor,
    rules: Rules,
    sample: Array,
    keep_failures: bool,
    errors: Array | None = None,
) -> FastCounts:
    """`call` is flat, and `got` has its shape. `errors`, if given, is raised to each error found."""
    operands = (*call.arrays, got)
    fmts = tuple(of(x.dtype) for x in operands)
    kernel = _kernel(
        oracle, call.mode, output, fmts, rules.measure == "flat", rules.signed_zeros, *call.params.items()
    )
    limits = np.array([rules.budget, 2.0**100 if keep_failures else rules.budget])
    levels = np.array([*EDGES, min(rules.budget, 2.0**101)], np.float32)
    if isinstance(got, DeviceArray):
        found = count_on(machine("cuda"), kernel, operands, limits, levels, sample)
    else:
        found = count_in_slices(kernel, operands, limits, levels, sample, errors)
    *above, failures = found.above
    decided = got.size - found.specials - found.unspecified - len(found.left)
    return FastCounts(found, [a - b for a, b in pairwise([decided, *above, 0])], failures)
