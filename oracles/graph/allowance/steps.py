"""Each element-wise step's value and errors, as a compiled formula.

A step inherits its arguments' errors through its partial derivatives, each taken at its steepest within
those errors. Then it adds its own: a function's bound, and a rounding. docs/allowances.md has the table.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ....core.compile.lanes import Lanes, constant, copysign, maximum, minimum, power_of_two, where
from ....core.formats import F64, Format
from ...numbers.float_ball import FloatBall
from ...numbers.real import Real
from ...numbers.word_ball import WordBall
from ..functions import FUNCTIONS
from ..nodes import BITWISE, SELECTIONS, TESTS, WHOLE, Node, rounds, working
from .estimate import MARGIN, SIGMAS, SQUARED, UNBOUNDED, Errors, Estimate

Lane = Estimate[Lanes]
_DIVISION_ULPS = 2.5  # OpenCL's bound
# Without double words, a float64 step is held no closer than the evaluator's own functions are.
_OWN_ROUNDOFF = 2.0**-42
_ARITHMETIC: dict[str, Callable[..., Real]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul")},
    **dict.fromkeys(("div", "quotient"), operator.truediv),
    "square": lambda x: x * x,
    **{name: function.value for name, function in FUNCTIONS.items()},
}


class Step(NamedTuple):
    """All of a node that its code depends on. The rest comes as `numbers`, so that code is shared."""

    op: str
    rounds: bool = False
    chained: bool = False
    scaling: bool = False

    @staticmethod
    def of(node: Node) -> "Step":
        rounding = node.elementwise and node.op != "flush" and rounds(node)
        kind = node.detail if node.elementwise else None
        return Step(node.op, rounding, kind == "chained", kind == "scaling")

    @property
    def numbers(self) -> int:
        return 3 * self.rounds + {"settle": 7, "wrap": 2, "flush": 1, "quantise": 6}.get(
            self.op, 3 * self.approximate
        )

    @property
    def approximate(self) -> bool:
        return self.rounds and (self.op in FUNCTIONS or self.op == "div")


def roundoff(fmt: Format, double: bool) -> float:
    return _OWN_ROUNDOFF if fmt is F64 and not double else 2.0**-fmt.precision


def numbers(node: Node, allow: Collection[str], double: bool) -> list[float]:
    step, fmt, fast = Step.of(node), node.fmt, "fast-math" in allow
    found: list[float] = []
    if step.rounds:
        flushes = (fast or "flush-subnormals" in allow) and fmt.emin == working(fmt).emin
        found += [
            roundoff(fmt, double),
            fmt.normal if flushes else max(fmt.tiny / 2, F64.tiny),
            2.0 ** (53 - fmt.precision) + 1,
        ]
    if step.approximate:
        u, function = roundoff(working(fmt), double), FUNCTIONS.get(node.op)
        relative, absolute = function.fast if function and fast else (0, 0)
        # A result below the normal range may be zero: vectorised functions leave that range out.
        absolute += function.absolute * u + working(fmt).normal if function else 0
        found += [relative + 2 * u * (function.ulps if function else _DIVISION_ULPS), absolute, 2 * u]
    if node.op == "settle":
        terms = node.detail
        stored = (2.0**-terms.stored.precision, terms.stored.tiny) if terms.stored else (0, 0)
        unit = max(terms.unit, roundoff(terms.accumulator, double))
        found += [unit, terms.drift, terms.run, terms.cut, *stored, terms.rows and 4 / terms.rows**0.5]
    if node.op == "quantise":
        beyond = np.inf if fmt.infinities else fmt.largest
        found += [fmt.normal, 2.0 ** (1 - fmt.precision), fmt.largest, beyond]
        found += [0, -1] if fmt.signed else [fmt.tiny, np.nan]
    if node.op == "wrap":
        found += [float(np.iinfo(fmt.dtype).min), 2.0**fmt.bits]
    return [fmt.normal] if node.op == "flush" else found


def _real(x: Lane, double: bool) -> Real:
    if not double:
        return FloatBall(x.value)
    return WordBall.of(x.value, x.low)


def _words(x: Real) -> tuple[Lanes, Lanes | None]:
    if isinstance(x, FloatBall):
        return x.mid, None
    assert isinstance(x, WordBall)
    exponent = minimum(maximum(x.exponent, -2044), 2046)
    half = (exponent * 0.5).rint()  # in two steps, since the power itself may be out of range
    high, low = (word * power_of_two(half) * power_of_two(exponent - half) for word in x.span.filled()[:2])
    return high, where(high.isfinite(), low, 0)


def _floor(x: Lanes) -> Lanes:
    near = x.rint()
    return where(near > x, near - 1, near)


def _quantised(x: Lanes, given: Sequence[Lanes]) -> Lanes:
    """`plain.quantised`, compiled. `minus` is NaN in a format with no sign."""
    normal, step, largest, beyond, least, minus = given[:6]
    size = minimum(2 * largest, maximum(least, abs(x)))
    ulp = maximum(_binade(size), normal) * step
    size = (size / ulp).rint() * ulp
    return where(size > largest, beyond, size) * where(x < 0, minus, 1)


def _exact(op: str, a: Lanes, b: Lanes, given: Sequence[Lanes]) -> Lanes:
    """A step that brings no error. One that is near its threshold is a matter for `doubts`."""
    if op in TESTS:
        truth = {"less": a < b, "less_equal": a <= b, "isnan": a.isnan()}.get(op, a.equals(b))
        return where(truth, 1, 0)
    if op in BITWISE:
        return Lanes(op, "i64", (a.to("i64"), b.to("i64"))).to("f64")
    if op == "quantise":
        return _quantised(a, given)
    if op == "binade":
        return _binade(maximum(a, 0)) + (a - a)
    if op == "wrap":
        return a - _floor((a - given[0]) / given[1]) * given[1]
    return {"round": a.rint(), "floor": _floor(a), "trunc": copysign(_floor(abs(a)), a)}[op]


def _chosen(mask: Lanes, yes: Lane, no: Lane) -> Lane:
    zero = constant(0, "f64")
    pairs = zip(yes.errors or [zero] * 3, no.errors or [zero] * 3, strict=True)
    errors = Errors(*(where(mask, *pair) for pair in pairs)) if yes.errors or no.errors else None
    lows = [zero if x.low is None else x.low for x in (yes, no)]
    return Estimate(
        where(mask, yes.value, no.value), errors, where(mask, *lows) if yes.form[1] or no.form[1] else None
    )


def _selected(op: str, args: Sequence[Lane]) -> Lane:
    a, b = args[0], args[-1]
    if op == "where":
        return _chosen(a.value.differs(0), args[1], b)
    if op != "maximum":
        negated = Estimate(-a.value, a.errors, None if a.low is None else -a.low)
        return negated if op == "neg" else _chosen(a.value.signbit(), negated, a)
    found = _chosen((a.value > b.value) | a.value.isnan(), a, b)
    if not (known := [x.errors for x in args if x.errors]):
        return found
    # Where they are within their errors of each other, a kernel may have picked the other one.
    near = abs(a.value - b.value) <= 2 * reduce(operator.add, (x.worst for x in known))
    either = Errors(*(reduce(maximum, column) for column in zip(*known, strict=True)))
    return _chosen(near, Estimate(found.value, either, found.low), found)


def _worst(x: Lane) -> Lanes:
    return x.errors.worst if x.errors else x.value.like(0)


def _gains(op: str, args: Sequence[Lane], y: Lanes) -> Sequence[Lanes | None]:
    """None stands for 1. All are finite."""
    a, b = args[0], args[-1]
    if op == "mul":
        return [abs(b.value) + b.errors.worst if b.errors else abs(b.value), abs(a.value)]
    if op == "square":
        return [2 * abs(a.value) + _worst(a)]
    if op in ("div", "quotient"):
        inverse = 1 / (maximum(abs(b.value) - b.errors.worst, 0) if b.errors else abs(b.value))
        return [minimum(inverse, UNBOUNDED), minimum(abs(y) * inverse, UNBOUNDED)]
    if op in FUNCTIONS:
        return [minimum(FUNCTIONS[op].gain(a.value, y, _worst(a)), UNBOUNDED)]
    return [None] * len(args)


def _scaled(errors: Errors[Lanes], gain: Lanes | None) -> Errors[Lanes]:
    if gain is None:
        return errors
    return Errors(gain * (gain * errors.variance), gain * errors.systematic, gain * errors.worst)


def _sum(parts: Sequence[Errors[Lanes]]) -> Errors[Lanes]:
    return Errors(*(reduce(operator.add, column) for column in zip(*parts, strict=True)))


def _binade(size: Lanes) -> Lanes:
    return (size.bits & 0x7FF << 52).view("f64")


def _held(x: Lanes, splitter: Lanes) -> Lanes:
    """Veltkamp's split, which rounds to a format's precision."""
    scaled = x * splitter
    return scaled - (scaled - x)


def _rounding(
    step: Step, args: Sequence[Lane], y: Lane, before: Lanes | None, given: Sequence[Lanes]
) -> Errors[Lanes]:
    unit, floor, splitter = given
    size = abs(args[0].value) + abs(args[1].value) if step.chained else abs(y.value)
    size = size if before is None else size + before
    # A kernel arranges its float32 algebra freely, so a value there may lie anywhere in its binade.
    half = maximum(where(unit > 2.0**-20, _binade(size), size) * unit, floor)
    half = minimum(half, size * 2.0**30)  # a masked entry stays zero
    if step.op in ("add", "sub", "cast") and not step.chained:  # an exact result that the format holds
        fits = _held(y.value, splitter).equals(y.value) & (size * unit >= floor)
        fits = fits if y.low is None else fits & y.low.equals(0)
        if step.op != "cast":  # float64 itself may have lost a tiny term
            a, b = args[0].value, args[1].value if step.op == "add" else -args[1].value
            fits &= (y.value - a).equals(b) & (y.value - b).equals(a)
        half = where(fits if before is None else fits & before.equals(0), 0, half)
    # Below the normal range the roundings are not spread evenly, and a float64's variance underflows.
    return Errors(half * half * (1 / 3), where((half <= floor) | (half < 2.0**-500), half, 0), half)


def _is_scaled_exactly(op: str, a: Lane, b: Lane, size: Lanes, given: Sequence[Lanes]) -> Lanes:
    """Whether an exact number is multiplied or divided by a power of two, which rounds nothing."""
    (unit, floor, splitter), (first, second) = given[:3], (abs(x.value) for x in (a, b))
    power = _binade(second).equals(second)
    power = power | _binade(first).equals(first) if op == "mul" else power
    return (
        power
        & (_worst(a) + _worst(b)).equals(0)
        & _held(size, splitter).equals(size)
        & (size * unit >= floor)
    )


def _of_storing(step: Step, x: Lane, given: Sequence[Lanes]) -> Errors[Lanes]:
    """The error of a stored output. Its value is known, and so is how far that lies from the format's."""
    variance, systematic, half = _rounding(step, [x], x, None, given)
    off = abs(_held(x.value, given[2]) - x.value) + MARGIN * _worst(x) + systematic
    errors = minimum(off * off, variance), systematic, minimum(off, half)
    return Errors(*(where(x.value.isfinite(), own, 0) for own in errors))


def _settled(x: Lane, count: Lanes, given: Sequence[Lanes]) -> Errors[Lanes]:
    """The errors of a sum of so many terms, in any order."""
    (unit, drift, run, cut, stored, tiny, shared), total = given, abs(x.value)
    assert x.squares is not None
    floor = where(x.squares > 0, tiny, 0)
    spread = total * total + x.squares
    # The terms' magnitudes add up to at most this. Squares may underflow where the total does not.
    size, norm = maximum((count * x.squares).sqrt(), total), maximum(spread.sqrt(), total)
    own = Errors(
        count * (unit * unit / 6) * spread + (cut * cut + stored * stored) * (1 / 6) * x.squares,
        (minimum(count, run) + 15) * drift * unit * norm + cut * total * 0.5 + floor,
        (2 * count * unit + cut + stored) * size + floor,
    )
    variance, systematic, worst = _sum([own, x.errors]) if x.errors else own
    if x.errors:
        systematic += shared * x.errors.variance.sqrt()
    # The worst case of many terms is out of reach, and would hide the roundings that follow.
    likely = where(variance < SQUARED**2, systematic + SIGMAS / 2 * variance.sqrt(), np.inf)
    return Errors(variance, systematic, minimum(likely, worst))


def shared(x: Lane) -> Lane:
    """A value that is broadcast. Its error is the same in many elements, so no sum of them averages it."""
    if x.errors is None:
        return x
    variance, systematic, worst = x.errors
    moved = minimum(systematic + SIGMAS / 2 * variance.sqrt(), worst)
    return Estimate(x.value, Errors(variance, moved, worst), x.low)


def result(step: Step, args: Sequence[Lane], given: Sequence[Lanes], double: bool) -> Lane:
    """`given` are the node's `numbers`."""
    op, a, b = step.op, args[0], args[-1]
    if op in TESTS or op in WHOLE or op in BITWISE or op == "wrap":
        return Estimate(_exact(op, a.value, b.value, given), a.errors if op == "wrap" else None)
    if op in SELECTIONS:
        return _selected(op, args)
    if op == "roundoff":
        return Estimate(a.value.like(0), _of_storing(step, a, given))
    value, low = (
        _words(_ARITHMETIC[op](*(_real(x, double) for x in args))) if op in _ARITHMETIC else (a.value, a.low)
    )
    own, size = given[3 * step.rounds :], abs(value)
    if op == "settle":
        parts = [_settled(a, b.value, own)]
    else:
        parts = [
            _scaled(x.errors, gain) for x, gain in zip(args, _gains(op, args, value), strict=True) if x.errors
        ]
    if op == "flush":
        lost = where(size < own[0], size, 0)
        parts.append(Errors(lost.like(0), lost, lost))
    if step.approximate:
        relative = own[0]
        if op in FUNCTIONS and FUNCTIONS[op].by_exp:
            stretch = own[2] * minimum(abs(a.value), 1000)
            # e^-x is only the share 1 - y of a sigmoid's denominator.
            relative += stretch * (1 - value) if op == "sigmoid" else stretch
        bound = relative * size + own[1]
        parts.append(Errors(bound * bound * (1 / 3), maximum(bound * 0.25, own[1]), bound))
    if step.rounds:
        before = _sum(parts).worst if parts else None
        parts.append(_rounding(step, args, Estimate(value, None, low), before, given[:3]))
    if not parts:
        return Estimate(value, None, low)
    if step.scaling:
        exact = _is_scaled_exactly(op, a, b, size, given)
        parts = [Errors(*(where(exact, 0, x) for x in _sum(parts)))]
    pole = 0 if op in ("div", "quotient") else FUNCTIONS[op].pole if op in FUNCTIONS else None
    if pole is not None and b.errors:  # a kernel may be on either side of it
        value = where(b.value.equals(pole) & (b.errors.worst > 0), np.nan, value)
    # An infinity is exact, so that a masked entry brings no error into a sum.
    most = where(size < np.inf, UNBOUNDED, 0)
    return Estimate(value, Errors(*(minimum(x, most) for x in _sum(parts))), low)
