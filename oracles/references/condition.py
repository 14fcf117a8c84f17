"""What is asked of an element-wise function at one input, and how much its condition allows there.

A kernel rounds its argument on the way, as in x / sqrt(2) or x * x. That is as if x had moved, and costs
the move times f'(x). In a tail every formula pays this, so it is granted. Near a zero, a pole or the
thousandth period it has no bound, and yet log(x), x - 1 and sin(x) need pay nothing, since x is exact. So
there it is granted only as far as the definition itself rounds on the way, as sin(3 * x) does.

For a complex function all of this goes by norm.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import log
from typing import Any, NamedTuple

from mpmath import libmp, mp

from ...core.formats import F32, F64, Format
from ..numbers.exact import FAR
from .calculus import TINY, Floats, Missing, Sampler, Slope
from .definition import Definition
from .handover import ZERO, Dyadic, Parts, dyadic, parts_of

# Two constants and two operations, as in (x / sqrt(2)) * log2(e).
ARGUMENT_ROUNDINGS = 4
# The condition of exp(-x^n) is n times the logarithm of its value. Up to this n, it counts as a tail's.
_DEGREE = 4


class Leeway(NamedTuple):
    """Beyond the budget."""

    error: float = 0.0
    void: bool = False  # the argument's roundings leave nothing to judge, as for sin(3 * x) at 1e30
    gain: float = 1.0  # as `two_step.Term.gain`


class Partial(NamedTuple):
    low: Parts
    high: Parts  # the same, except at a kink of a real function
    size: Dyadic = ZERO  # in whose ulps an error is measured
    leeway: Leeway = Leeway()
    by_output: float = 0.0  # its slope, as a function of the output
    # Of a complex function, `low` is the slope along the real axis, and this along the imaginary one.
    across: Parts = Parts(ZERO)
    holomorphic: bool = True  # whether the two are a factor of i apart


class Jet(NamedTuple):
    value: Parts
    size: Dyadic = ZERO
    leeway: Leeway = Leeway()
    partials: Sequence[Partial] = ()


@dataclass(frozen=True)
class Point:
    work: Format  # in which a kernel takes its steps
    params: tuple[tuple[str, Any], ...]
    inputs: Floats
    derivatives: bool

    def missing(self, why: Missing) -> Jet:
        return Jet(parts_of(why), partials=[_missing(why)] * len(self.inputs))

    def axis(self, k: int, part: int) -> Floats:
        """The direction in which one part of input k grows."""
        return tuple(
            tuple(float((j, i) == (k, part)) for i in range(len(x))) for j, x in enumerate(self.inputs)
        )

    def answer(self, definition: Definition) -> Jet:
        widest = F64 if self.work.part is F64 else F32
        sampler = Sampler(definition, widest, dict(self.params), self.inputs)
        # On a branch cut, the sign of a zero picks the side. mpmath has none, and kernels often lose it.
        zeros = [(k, i) for k, x in enumerate(self.inputs) if x[1:] for i in (0, 1) if not x[i]]
        if any(sampler.jumps(self.axis(*zero)) for zero in zeros):
            return self.missing(Missing.UNSPECIFIED)
        value = sampler.value()
        if isinstance(value, Missing):
            return self.missing(value)
        near = _Neighbourhood(self, sampler, _size(value), sampler.negligible / widest.largest)
        if not self.derivatives:
            return Jet(parts_of(value), dyadic(abs(value)), near.of_value())
        return Jet(parts_of(value), partials=[near.partial(k) for k in range(len(self.inputs))])


def _missing(why: Missing) -> Partial:
    return Partial(parts_of(why), parts_of(why))


def _size(x: Any) -> Any:
    return mp.zero if x == TINY else abs(x)


def _float(x: Any) -> float:
    return float(libmp.to_float(mp.mpf(x)._mpf_))


class _Neighbourhood:
    def __init__(self, point: Point, sampler: Sampler, size: Any, negligible: Any) -> None:
        """A slope below `negligible` stays so beside any tangent."""
        self.point, self.sampler, self.size = point, sampler, size
        self.xs = [mp.norm(x) if x[1:] else abs(mp.mpf(x[0])) for x in point.inputs]
        self.move = mp.ldexp(ARGUMENT_ROUNDINGS, -point.work.precision)
        # For each input, the slope along each of its parts.
        self.along: list[list[Slope | Missing]] = []
        for k, x in enumerate(self.xs):
            least = negligible
            if not point.derivatives:  # a value needs only those that could move it, and none if out of range
                least = max(size / 1024, sampler.negligible) / x if x and abs(mp.mag(size or 1)) < FAR else 0
            axes = [point.axis(k, i) for i in range(len(point.inputs[k]))]
            self.along.append([sampler.slope(a, least) if least else Missing.UNSPECIFIED for a in axes])
        known = [[s for s in slopes if isinstance(s, Slope)] for slopes in self.along]
        self.first = [max((_size(x) for s in slopes for x in s[:2]), default=mp.zero) for slopes in known]
        self.second = [max((s.bend for s in slopes), default=mp.zero) for slopes in known]
        # Mixed derivatives are taken along the larger part, whose step is the longer.
        larger = [int(abs(x[-1]) > abs(x[0])) for x in point.inputs]
        self.axes = [point.axis(k, i) for k, i in enumerate(larger)]
        self.slopes = [slopes[i] for slopes, i in zip(self.along, larger, strict=True)]
        # The second order matters at a double zero.
        self.shift = self.move * mp.fdot(self.xs, self.first) + self.move**2 / 2 * mp.fdot(
            [x * x for x in self.xs], self.second
        )
        self.share: Callable[[], Any] = cache(self._share)

    def _share(self) -> Any:
        """How much of the value's shift the definition's own roundings could cause."""
        if not self.shift:
            return 1
        return min(ARGUMENT_ROUNDINGS * self.sampler.own_error(self.point.work.precision) / self.shift, 1)

    def _reach(self, rates: Sequence[Any], power: int = 1) -> Any:
        """The change over the distance on which functions vary: |x| near zero, and 1 elsewhere."""
        return mp.fdot([min(x, 1) ** power for x in self.xs], rates)

    def _leeway(self, size: Any, rates: Sequence[Any], shift: Any, whole: Any) -> Leeway:
        """For a result with these slopes. An error of half of `whole` leaves nothing of it."""
        if not shift:
            return Leeway()
        if size:
            condition = mp.fdot(self.xs, rates) / size
            logarithm = 1 + mp.ln2 * sum(abs(mp.mag(x)) for x in (size, *self.xs) if x)
            if condition <= _DEGREE * logarithm or abs(mp.mag(size)) > FAR:
                # Never the whole result, so that zero cannot pass for it.
                error = size * min(mp.expm1(min(condition * self.move, 1)), 0.75)
                # In x e^x, the exponential underflows first.
                gain = max(min(condition, max(self.xs), -_DEGREE * log(self.point.work.tiny)), 1)
                return Leeway(_float(error), gain=_float(gain))
        error = shift * self.share()
        return Leeway(_float(error), void=bool(error > whole / 2))

    def of_value(self) -> Leeway:
        whole = self.size + self._reach(self.first) + self._reach(self.second, 2)
        return self._leeway(self.size, self.first, self.shift, whole)

    def _twist(self, j: int, k: int) -> Any:
        """The rate at which partial k changes with input j."""
        a, b = self.slopes[min(j, k)], self.slopes[max(j, k)]
        if isinstance(a, Missing) or isinstance(b, Missing) or a.left != a.right or b.left != b.right:
            return mp.zero
        if j == k:
            return self.second[k]
        moves = (self.axes[min(j, k)], a.step), (self.axes[max(j, k)], b.step)
        return self.sampler.twist(*moves, max(a.bits, b.bits))

    def partial(self, k: int) -> Partial:
        slopes = [s for s in self.along[k] if isinstance(s, Slope)]
        if len(slopes) < len(self.along[k]):
            return _missing(Missing.UNSPECIFIED if Missing.UNSPECIFIED in self.along[k] else Missing.OPEN)
        if slopes[1:] and any(s.left != s.right for s in slopes):  # complex slopes have no "between"
            return _missing(Missing.UNSPECIFIED)
        own, rates = self.first[k], [self._twist(j, k) for j in range(len(self.xs))]
        # Near the slope's own zero its terms cancel, and they are about as large as its change nearby.
        size = own + self._reach(rates)
        leeway = self._leeway(own, rates, self.move * mp.fdot(self.xs, rates), size)
        # f'' / f' is the slope's rate of change with the output y. It has no bound at an extremum, where
        # no kernel starts from y. Those that do use a power of y, or a polynomial such as 4 (1 - y^2).
        factor = own / self.size if self.size else 0
        by_output = max(min(rates[k] / own, max(8, _DEGREE * factor)), factor) if own else 0
        (low, high), across, holomorphic = slopes[0][:2], mp.zero, True
        if slopes[1:]:  # each is good to about 80 bits
            holomorphic = abs(slopes[1].left - 1j * low) <= mp.ldexp(abs(low), -70)
            across = 1j * low if holomorphic else slopes[1].left
        else:
            low, high = sorted((low, high))
        ends = parts_of(low), parts_of(high)
        return Partial(*ends, dyadic(size), leeway, _float(by_output), parts_of(across), holomorphic)
