"""A definition's values and one-sided slopes, at a precision that rises until their error is small."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum
from math import frexp
from threading import Lock
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from mpmath import mp

from ...core.call import Params
from ...core.formats import Format
from ..numbers.exact import FAR
from .complexes import join, split
from .definition import Declaration, Definition
from .radii import WATCH, Ball, Unsure, with_radius

Floats: TypeAlias = tuple[
    tuple[float, ...], ...
]  # for each input: one number, or a complex number's two parts
Move: TypeAlias = tuple[Floats, Any]  # a direction, and how far to go along it
T_co = TypeVar("T_co", covariant=True)

MOST_BITS = 2**14
_FIRST_BITS, _FIRST_STEP, _LAST_STEP = 144, 64, 4096  # a step of 64 moves an input by 2^-64 of itself
_SHORTER = 16  # the second step is this many bits shorter than the first
_VALUE_BITS, _SLOPE_BITS = 100, 90  # how well they must be known
_TURN = Lock()  # mpmath's precision belongs to the whole process
# It stands for a number known only to be negligible, and is shown as "tiny".
TINY = mp.ldexp(1, -4 * FAR)


class Missing(Enum):
    UNSPECIFIED = "not defined, or a jump or a pole"
    OPEN = "not known at the highest precision"


class _Want(Enum):
    BITS = "a higher precision"
    STEP = "a shorter step"


class Slope(NamedTuple):
    left: Any
    right: Any  # the same, except at a kink
    bend: Any  # a lower bound on the second derivative's magnitude
    step: Any  # the step and the precision that gave them
    bits: int


def _rounded(x: Any, bits: int) -> Any:
    """To so many bits of its norm, so that a part which is only noise becomes zero."""
    if hasattr(x, "_mpc_"):
        own = [bits + mp.mag(part) - mp.mag(x) if part else 0 for part in split(x)]
        return join(*(_rounded(part, n) if n > 0 else mp.zero for part, n in zip(split(x), own, strict=True)))
    with mp.workprec(max(bits, 1)):
        return +x


class Sampler:
    """The definition at one input, and near it."""

    def __init__(self, definition: Definition, fmt: Format, params: Params, inputs: Floats) -> None:
        self.definition, self.params, self.inputs = definition, params, inputs
        self.negligible = mp.ldexp(1, fmt.emin - fmt.precision - 64)
        # A start that spares a few rounds: a tiny input is lost beside 1, and 1 beside a huge one.
        self.span = max(abs(frexp(x)[1]) for parts in inputs for x in parts)
        self._bits = _FIRST_BITS  # those that the value took
        self._seen: dict[object, Ball | None] = {}

    def _enclose(self, *moves: Move) -> Ball | None:
        inputs = [[mp.mpf(x) for x in parts] for parts in self.inputs]
        for direction, step in moves:
            inputs = [
                [mp.fadd(x, step * t, exact=True) if t else x for x, t in zip(*pair, strict=True)]
                for pair in zip(inputs, direction, strict=True)
            ]
        numbers = [join(*map(with_radius, x)) if x[1:] else with_radius(x[0]) for x in inputs]
        return WATCH.enclose(lambda: self.definition(numbers, self.params, watched=True))

    def at(self, *moves: Move) -> Ball | None:
        """At mpmath's present precision. It may raise `Unsure`."""
        if (key := (mp.prec, moves)) not in self._seen:
            found = self._enclose(*moves)
            # A zero that was not watched may be all that is left of 1 - 1.
            if WATCH.blind and mp.prec < MOST_BITS // 4 and found and not found.middle:
                raise Unsure
            self._seen[key] = found
        return self._seen[key]

    def own_error(self, bits: int) -> Any:
        """A bound on the error of the definition itself, were each of its steps rounded to so many bits."""
        WATCH.coarse = bits
        try:
            with suppress(Unsure), mp.workprec(_FIRST_BITS + self.span):
                if (found := self._enclose()) and not WATCH.blind:
                    return found.radius
            return mp.inf
        finally:
            WATCH.coarse = 0

    def _precision(self, bits: int, step: int) -> int:
        """A second difference cancels twice the step's bits."""
        return bits + self.span + 2 * step

    def _more(self, bits: int) -> int:
        """About twice the whole precision."""
        return min(bits + self._precision(bits, _FIRST_STEP), MOST_BITS)

    def value(self) -> Any:
        """A number, or why it is `Missing`."""
        bits, found = _FIRST_BITS, Missing.OPEN
        while True:
            with suppress(Unsure), mp.workprec(self._precision(bits, _FIRST_STEP)):
                found = self._value(self.at())
            if found is not Missing.OPEN or bits >= MOST_BITS:
                self._bits = bits
                return found
            bits = self._more(bits)

    def _value(self, y: Ball | None) -> Any:
        if y is None:
            return Missing.UNSPECIFIED
        if not y.radius:
            return y.middle
        if y.radius <= mp.ldexp(abs(y.middle), -_VALUE_BITS):  # without the noise, 3 * (x / 3) is exactly x
            return _rounded(y.middle, mp.mag(y.middle) - mp.mag(y.radius) - 4)
        return TINY if abs(y.middle) + y.radius <= self.negligible else Missing.OPEN

    def jumps(self, direction: Floats) -> bool:
        """Whether the value differs on the two sides of the point, as across a branch cut."""
        h, bits = self.step(direction, _FIRST_STEP + self.span), _FIRST_BITS
        while True:
            with suppress(Unsure), mp.workprec(self._precision(bits, _FIRST_STEP)):
                sides = [[self.at((direction, s * x)) for s in (1, -1)] for x in (h, mp.ldexp(h, -_SHORTER))]
                far, near = (_dot(pair, (1, -1)) for pair in sides)
                if far is None or near is None or (side := sides[1][0]) is None:
                    return True
                if near.radius <= max(mp.ldexp(abs(side.middle), -_VALUE_BITS), self.negligible):
                    # Without a jump, the gap shrinks with the step.
                    return bool(abs(near.middle) - near.radius > (abs(far.middle) + far.radius) / 2)
            if bits >= MOST_BITS:
                return False
            bits = self._more(bits)

    def step(self, direction: Floats, bits: int) -> Any:
        """So short that no input moves by more than 2^-bits of the lesser of itself and 1."""
        moves = zip(sum(self.inputs, ()), sum(direction, ()), strict=True)
        return mp.ldexp(1, min((min(frexp(x)[1], 0) - frexp(t)[1] for x, t in moves if t), default=0) - bits)

    def slope(self, axis: Floats, negligible: Any) -> Slope | Missing:
        # What the value has cancelled, its neighbours cancel too.
        bits, step = self._bits, _FIRST_STEP
        while True:
            found: Slope | Missing | _Want = _Want.BITS
            with suppress(Unsure), mp.workprec(self._precision(bits, step)):
                short = mp.ldexp(h := self.step(axis, step), -_SHORTER)
                samples = [self.at(), *(self.at((axis, x)) for x in (-h, -short, short, h))]
                # Up to here a slope that grows as the step shrinks may still be that of sin(a * b).
                final = step >= min(256 + 2 * self.span, _LAST_STEP), step >= _LAST_STEP
                found = _slope(samples, h, negligible, *final)
            if found is _Want.BITS and bits < MOST_BITS:
                bits = self._more(bits)
            elif found is _Want.STEP:
                step *= 4
            else:
                return Missing.OPEN if isinstance(found, _Want) else found

    def twist(self, first: Move, second: Move, bits: int) -> Any:
        """A lower bound on the magnitude of a mixed second derivative."""
        with suppress(Unsure), mp.workprec(bits):
            corners = [self.at(*moves) for moves in ((), (first,), (second,), (first, second))]
            if total := _dot(corners, (1, -1, -1, 1)):
                return max(abs(total.middle) - total.radius, 0) / (first[1] * second[1])
        return mp.zero


def _dot(ys: Sequence[Ball | None], weights: Sequence[float]) -> Ball | None:
    pairs = [(y, w) for y, w in zip(ys, weights, strict=True) if y]
    if len(pairs) < len(ys):
        return None
    middle = mp.fdot((y.middle, w) for y, w in pairs)
    radius = mp.fdot((y.radius + mp.ldexp(abs(y.middle), 2 - mp.prec), abs(w)) for y, w in pairs)
    return Ball(middle, radius)


def _slope(
    samples: Sequence[Ball | None], h: Any, negligible: Any, steep: bool, last: bool
) -> Slope | Missing | _Want:
    """From the value at the point, and at -h, at two shorter steps and at h."""
    balls = [y for y in samples if y]
    if len(balls) < len(samples):
        return Missing.UNSPECIFIED
    short, centre = mp.ldexp(h, -_SHORTER), balls[0].middle
    far_left, left, right, far_right = (
        (y.middle - centre) / x for y, x in zip(balls[1:], (-h, -short, short, h), strict=True)
    )
    noise, size = 2 * sum(y.radius for y in balls) / short, max(abs(left), abs(right))
    if size + noise + abs(far_left) + abs(far_right) <= negligible and (
        noise > mp.ldexp(size, -_SLOPE_BITS) or abs(far_left - left) + abs(far_right - right) > size / 2**48
    ):
        flat = TINY if noise or left + right else mp.zero
        bend = max(abs(far_right - far_left) - noise, 0) / h
        return Slope(flat, flat, bend, h, mp.prec)
    if noise > mp.ldexp(size, -_SLOPE_BITS):
        # A slope that shrinks with its step, as that of x^3 at 0, needs a shorter step first.
        return _Want.STEP if noise < abs(far_right - right) / 2**8 and not last else _Want.BITS
    if max(abs(far_left - left), abs(far_right - right)) > mp.ldexp(size, -48):
        grows = size > max(abs(far_left), abs(far_right))  # as at a jump or a pole
        return Missing.UNSPECIFIED if last or (steep and grows) else _Want.STEP
    # Rounding drops the step's error, so that a slope of 2 is exactly 2.
    if abs(right - left) <= mp.ldexp(size, -60):
        slope = _rounded((left + right) / 2, _SLOPE_BITS - 8)
        return Slope(slope, slope, max(abs(far_right - far_left) - noise / 2**_SHORTER, 0) / h, h, mp.prec)
    # At a kink each side's error is proportional to its step, and so can be taken off.
    sides = (near + (near - far) / (2**_SHORTER - 1) for near, far in ((left, far_left), (right, far_right)))
    left, right = (_rounded(x, 64) if abs(x) > mp.ldexp(size, -60) else mp.zero for x in sides)
    return Slope(left, right, mp.zero, h, mp.prec)


class Question(Protocol[T_co]):
    @property
    def inputs(self) -> Floats: ...

    def answer(self, definition: Definition) -> T_co: ...


class Solve(Protocol):
    def __call__(self, questions: Sequence[Question[T_co]], /) -> list[T_co]: ...


class Calculus:
    """All that is asked of a user's function. It may live in another process."""

    def __init__(self, function: Callable[..., Any]) -> None:
        with _TURN:
            self._definition = Definition(function)

    def declared(self) -> Declaration:
        return self._definition.declared

    def solve(self, questions: Sequence[Question[T_co]]) -> list[T_co]:
        with _TURN, mp.workprec(128), WATCH.installed(self._definition.aliases):
            return [question.answer(self._definition) for question in questions]
