"""A definition's values and derivatives, at a precision that rises until two evaluations agree."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import frexp
from random import Random
from threading import Lock
from typing import Any, NamedTuple, TypeAlias

from mpmath import mp

from ...core.formats import F32, Format
from ..numbers.exact import FAR
from .definition import Declaration, Definition, Numbers

Floats: TypeAlias = tuple[tuple[float, ...], ...]  # one row, or one number, for each input
Rows: TypeAlias = Sequence[Numbers]

FIRST_BITS, MOST_BITS = 320, 2**14
_AGREEMENT = 100  # bits
_NUDGE = 70  # a relative change of 2^-70 measures sensitivity, and is far below any format's ulp
_PATTERNS = 4
_TURN = Lock()  # mpmath's precision belongs to the whole process


@dataclass(frozen=True)
class Task:
    """The values; with tangents, their jvp; and with a gradient too, the dot product of the two."""

    fmt: Format
    params: tuple[tuple[str, Any], ...]
    inputs: Floats
    tangents: Floats = ()
    grad: tuple[float, ...] = ()


class Answer(NamedTuple):
    value: Fraction | None  # None where nothing is specified
    scale: Fraction = Fraction(0)  # the size in whose ulps an error is measured
    converged: bool = True  # whether two precisions agreed


class _Point(NamedTuple):
    inputs: Rows
    tangents: Rows
    grad: Numbers


def _exponent(rows: Floats) -> int:
    return max((abs(frexp(x)[1]) for row in rows for x in row), default=0)


def _fraction(x: Any) -> Fraction:
    negative, mantissa, exponent, bits = x._mpf_
    return (-1) ** negative * int(mantissa) * Fraction(2) ** (min(max(exponent + bits, -FAR), FAR) - bits)  # type: ignore[no-any-return]


class _Solver:
    def __init__(self, definition: Definition, task: Task) -> None:
        self.definition, self.task, fmt = definition, task, task.fmt
        self.params, self.by_rows = dict(task.params), any(definition.declared.rows)
        self.range = fmt.emax - fmt.emin + fmt.precision
        self.negligible = mp.ldexp(1, fmt.emin - fmt.precision - _AGREEMENT - 60)
        # A tiny input is lost beside 1, and 1 beside a huge one, unless the precision spans the gap.
        self.span = _exponent(task.inputs) + _exponent((*task.tangents, task.grad))
        with mp.workprec(53):
            inputs, tangents = (
                [list(map(mp.mpf, row)) for row in rows] for rows in (task.inputs, task.tangents)
            )
            self.point = _Point(inputs, tangents, list(map(mp.mpf, task.grad)))

    def _step(self, bits: int) -> Any:
        """So short that no input moves by more than 2^(-bits / 3) of the lesser of itself and 1."""
        moves = zip(sum(self.task.inputs, ()), sum(self.task.tangents, ()), strict=True)
        return mp.ldexp(
            1, min((min(frexp(x)[1], 0) - frexp(t)[1] for x, t in moves if t), default=0) - bits // 3
        )

    def evaluate(self, point: _Point, bits: int, bends: bool = False) -> tuple[Numbers, Numbers]:
        """The results, and with `bends` how far the slopes on the two sides differ."""
        with mp.workprec(bits + self.span):
            if not point.tangents:
                return self.definition(point.inputs, self.params), []
            h = self._step(bits)

            def at(step: Any) -> Numbers:
                rows = zip(point.inputs, point.tangents, strict=True)
                moved = [[x + step * t if t else x for x, t in zip(*pair, strict=True)] for pair in rows]
                return self.definition(moved, self.params)

            def combined(formula: Callable[..., Any], *sides: Numbers) -> Numbers:
                found = [
                    None if any(y is None for y in ys) else formula(*ys) for ys in zip(*sides, strict=True)
                ]
                if not point.grad:
                    return found
                return [None if any(y is None for y in found) else mp.fdot(found, point.grad)]

            up, down = at(h), at(-h)
            slopes = combined(lambda a, b: (a - b) / (2 * h), up, down)
            return slopes, combined(lambda a, b, c: (a + b - 2 * c) / h, up, down, at(0)) if bends else []

    def _hidden(self, found: Numbers) -> int:
        """How many bits a definition may have cancelled, unnoticed because both evaluations lose them alike.

        It may subtract a few terms of a series in x, or two numbers of size e^x. A result that is small or
        zero may be all that is left of 1 - 1.
        """
        largest = max(abs(x) for row in self.task.inputs for x in row)
        small = max(self.range if not y else min(abs(mp.mag(y)), self.range) for y in found)
        bits = max(3 * _exponent(self.task.inputs), int(min(3 * largest, self.range)), small)
        return bits * 3 // 2 if self.task.tangents else bits  # a finite difference cancels a third of them

    def _agree(self, low: Any, high: Any) -> bool:
        if low is None or high is None:
            return low is high
        return bool(abs(low - high) <= max(mp.ldexp(abs(high), -_AGREEMENT), self.negligible))

    def solve(self) -> list[Answer]:
        bits = FIRST_BITS
        low, low_bends = self.evaluate(self.point, bits, True)
        more = bits + 96 + self._hidden(low)
        while True:
            high, bends = self.evaluate(self.point, more, True)
            singular = [self._singular(more, *x) for x in zip(low, high, low_bends, bends, strict=False)]
            singular = singular or [False] * len(high)
            agreed = [odd or self._agree(*pair) for odd, *pair in zip(singular, low, high, strict=True)]
            if all(agreed) or more >= MOST_BITS:
                break
            low, low_bends, bits, more = high, bends, more, min(2 * more, MOST_BITS)
        scales = self._scales(low, bits)
        return [
            Answer(None) if y is None or odd else Answer(self._exact(y), _fraction(scale), converged)
            for y, odd, scale, converged in zip(high, singular, scales, agreed, strict=True)
        ]

    def _singular(self, bits: int, low: Any, high: Any, low_bend: Any, bend: Any) -> bool:
        """At a kink, a jump or a pole, a shorter step brings the two sides' slopes no closer."""
        if high is None or low is None or low_bend is None or bend is None:
            return high is not None and low is not None
        steep = bits >= MOST_BITS and low and abs(high) > mp.ldexp(abs(low), 16)
        apart = abs(bend) > max(mp.ldexp(abs(high), -60), self.negligible)
        return bool(steep or (apart and low_bend and abs(bend) > abs(low_bend) / 4))

    def _exact(self, y: Any) -> Fraction:
        if abs(y) <= self.negligible:
            return Fraction(0)
        with mp.workprec(128):  # rounding drops the step's error, so a slope of 2 is exactly 2
            return _fraction(+y if self.task.tangents else y)

    def _nudged(self) -> Iterator[_Point]:
        """Rows move all at once, in a few patterns of signs. Single numbers move one at a time."""
        inputs, tangents, grad = self.point
        nudge, random = mp.ldexp(1, -_NUDGE), Random(0)

        def jittered(row: Numbers, alike: bool) -> Numbers:
            return [x + abs(x) * (nudge if alike or random.random() < 0.5 else -nudge) for x in row]

        for k in range(_PATTERNS if self.by_rows else 0):
            moved = [jittered(row, k == 0) for row in inputs]
            directions = tangents if grad else [jittered(row, k == 1) for row in tangents]
            yield _Point(moved, directions, jittered(grad, k == 1))
        for k, ((x,), (t,)) in enumerate(() if self.by_rows else zip(inputs, tangents, strict=False)):
            yield _Point([*inputs[:k], [x + min(abs(x), 1) * nudge], *inputs[k + 1 :]], tangents, grad)
            if t and not grad:
                yield _Point(inputs, [*tangents[:k], [t + t * nudge], *tangents[k + 1 :]], grad)

    def _scales(self, found: Numbers, bits: int) -> Numbers:
        """Each result's size, and how much it changes with the last bits of what goes into it."""
        fmt, sizes = self.task.fmt, [abs(y or mp.zero) for y in found]
        with mp.workprec(bits + self.span):
            points = list(self._nudged())
        changes: list[list[Any]] = [[mp.zero] for _ in found]
        for moved, _ in (self.evaluate(point, bits) for point in points):
            top = max(*sizes, *(abs(y or 0) for y in moved))
            for change, y, z in zip(changes, found, moved, strict=True):
                # A jump, or leaving the domain, does not count as sensitivity.
                if y is not None and z is not None and (abs(z - y) <= top / 256 or not any(sizes)):
                    change.append(mp.ldexp(abs(z - y), _NUDGE))
        if not self.by_rows:
            alone = bool(self.task.grad)  # then no nudge of a tangent has counted the result itself
            return [
                max(size, size * alone + sum(change)) for size, change in zip(sizes, changes, strict=True)
            ]
        # A narrow format's values are expected to be worked out in float32.
        weight = 1 if self.task.tangents else min(2.0 ** (fmt.precision - F32.precision) * 16, 1)
        return [size + weight * max(change) for size, change in zip(sizes, changes, strict=True)]


class Calculus:
    """All that is asked of a user's function. It may live in another process."""

    def __init__(self, function: Callable[..., Any]) -> None:
        with _TURN:
            self._definition = Definition(function)

    def declared(self) -> Declaration:
        return self._definition.declared

    def solve(self, tasks: Sequence[Task]) -> list[list[Answer]]:
        with _TURN, mp.workprec(128):
            return [_Solver(self._definition, task).solve() for task in tasks]
