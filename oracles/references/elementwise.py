"""The oracle over an element-wise definition.

mpmath works out the value and the partial derivatives once for each distinct input. The judge gets them as
arrays of its own numbers, so repeats, directions and the sums of a broadcast cost no more than for any op.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from math import isfinite, nan, prod
from operator import add, or_
from typing import NamedTuple

import numpy as np

from ...core.call import Array, Budget, Call, Check, Params
from ...core.formats import Format
from ..bounds import accumulator, excusing_overflow, reach_of, sum_bound, unspecified
from ..elementwise import Elementwise, summed_axes
from ..inputs.draw import Draw
from ..numbers.axes import as_rows
from ..numbers.real import Complex, Number, Real, where
from ..numbers.rounding import ulp_of
from ..numbers.tiers import Tier, as_double
from ..oracle import Affords, Expected, Standard
from ..two_step import Term, excusing_two_steps, stored_error
from .calculus import Missing, Solve
from .condition import ARGUMENT_ROUNDINGS, Jet, Partial, Point
from .definition import Declaration
from .handover import ZERO, Parts, Result, numbers, numbers_of_parts, parts_of
from .pools import PooledGenerator

_KEPT = 2**17  # jets
_FOLLOWS = f"and what {ARGUMENT_ROUNDINGS} roundings of the argument cost at each input"


class _Table(NamedTuple):
    """The jet of each element of a call."""

    tier: Tier
    jets: Sequence[Jet]
    which: Array
    is_complex: bool

    def plain(self, field: Callable[[Jet], float]) -> Array:
        return np.asarray(np.array([field(jet) for jet in self.jets], float)[self.which])

    def where(self, holds: Callable[[Jet], bool]) -> Array:
        return np.asarray(self.plain(holds) > 0)

    def spread(self, each: Array) -> Array:
        """From one for each jet to one for each element."""
        return each[self.which.reshape(-1)].reshape(self.which.shape)

    def sizes(self, field: Callable[[Jet], Result]) -> Array:
        return self.spread(numbers(self.tier, [field(jet) for jet in self.jets]))

    def distinct(self, field: Callable[[Jet], Parts]) -> Array:
        """One of the tier's numbers for each jet."""
        return numbers_of_parts(self.tier, [field(jet) for jet in self.jets], self.is_complex)


class _Terms(NamedTuple):
    """One input's part in a derivative. The first three are the tier's numbers."""

    low: Array
    high: Array
    size: Array
    leeway: Array
    kinked: Array
    open: Array
    void: Array
    reached: Array  # by a direction that is not finite
    step: Term


def _terms(low: Real, high: Real, size: Real, t: Real) -> tuple[Real, Real, Real]:
    """The least and the most that a slope times its direction may be, and their size: NaN if unspecified."""
    low, high, down = low * t, high * t, t.signbit()
    return where(down, high, low), where(down, low, high), where(low.isfinite(), size * abs(t), nan)


def _complex_term(a: Complex, b: Complex, size: Real, t: Complex, backward: bool) -> tuple[Complex, Real]:
    """From the slopes along the real and the imaginary axis. For b = i a, both modes give a t."""
    term = Complex((a * t).re, -(b * t).re) if backward else a * t.re + b * t.im
    return term, where(term.isfinite(), size * abs(t), nan)


def _total(*terms: Number) -> Number:
    return reduce(add, terms)


def _clamped(got: Real, low: Real, high: Real) -> Real:
    return where(got.isnan() | (got < low), low, where(got > high, high, got))


def _known(x: Parts) -> Parts:
    return Parts(ZERO) if x.re is Missing.OPEN else x


class DefinedElementwise(Elementwise):
    affords = Affords(exhaustive=2**20, call=256, model=96)
    signed_zeros = False  # mpmath has none
    annex_g = True

    def __init__(self, declared: Declaration, solve: Solve, default_samples: int) -> None:
        self.name, self.solve, self.default_samples = declared.name, solve, default_samples
        self._jets: dict[Point, Jet] = {}

    def budgets(self, fmt: Format, params: Params, allow: frozenset[str]) -> tuple[Budget, Budget]:
        """A formula such as 1 / cosh(x)^2. An error of k ulps is up to 2 k roundings."""
        if fmt.bits == 8:
            return (
                Budget(1, "flat", "worked out in a wider format, and rounded"),
                Budget(2, "terms", "a derivative from a wider format, rounded, and a product"),
            )
        each, why = (4, "OpenCL's 4 ulp") if fmt.bits >= 32 else (1, "1 ulp")
        ulps, reason = 2 * (2 * each) + 2, f"two functions within {why}, two roundings, "
        if fmt.kind == "complex":  # a complex product is within sqrt(5) u
            return Budget(ulps, "norm", reason + _FOLLOWS), Budget(
                ulps + 2.25, "norm", f"{reason}a complex product, {_FOLLOWS}"
            )
        return Budget(ulps, "flat", reason + _FOLLOWS), Budget(
            ulps + 1, "terms", f"{reason}a product, {_FOLLOWS}"
        )

    def has_fast_tier(self, standard: Standard) -> bool:
        return False

    def smooth(self, call: Call) -> bool:
        return False  # its derivatives are finite differences already

    def generate(self, draw: Draw) -> Iterator[Call]:
        return PooledGenerator.of(draw, self, draw.samples == self.default_samples).calls()

    def _work(self, call: Call, standard: Standard) -> Format:
        fmt = standard.result_format(call)
        return fmt if fmt.bits == 16 and standard.allow & self.stepwise else accumulator(fmt, ())

    def _table(self, tier: Tier, call: Call, standard: Standard) -> _Table:
        inputs = np.broadcast_arrays(*map(as_double, call.inputs))
        first, which = _distinct(inputs)
        rows = zip(*(x.flat[first].tolist() for x in inputs), strict=True)
        work, params = self._work(call, standard), tuple(call.params.items())
        points = [Point(work, params, tuple(map(_floats, row)), call.mode != "forward") for row in rows]
        if len(self._jets) > _KEPT:
            self._jets = {}
        if new := [p for p in points if p not in self._jets and all(map(isfinite, chain(*p.inputs)))]:
            self._jets.update(zip(new, self.solve(new), strict=True))
        jets = [self._jets.get(point) or point.missing(Missing.UNSPECIFIED) for point in points]
        return _Table(tier, jets, which.reshape(inputs[0].shape), call.fmt.kind == "complex")

    @np.errstate(all="ignore")
    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        table = self._table(tier, call, standard)
        if call.mode == "forward":
            return [self._value(table, call, standard)]
        directions = [as_double(t) for t in call.arrays[self.arity :]] * (self.arity if call.grads else 1)
        moved = self._stored_error(table, call, standard)
        parts = [_part(table, k, t, moved, call.mode == "vjp") for k, t in enumerate(directions)]
        if call.mode == "jvp":
            return [self._derivative(tier, call, standard, parts, [])]
        return [
            self._derivative(tier, call, standard, [part], summed_axes(x.shape, part.low.shape)).reshaped(
                x.shape
            )
            for x, part in zip(call.inputs, parts, strict=True)
        ]

    def _value(self, table: _Table, call: Call, standard: Standard) -> Expected:
        tier, value = table.tier, table.spread(table.distinct(lambda jet: jet.value))
        scale = table.sizes(lambda jet: jet.value.re if jet.value.re is Missing.UNSPECIFIED else jet.size)
        if not standard.follows_input:
            return Expected(value, scale)
        size, gain = tier.nearby(scale), table.plain(lambda jet: jet.leeway.gain)
        underflow = np.where(gain > 1, np.minimum(gain * self._work(call, standard).tiny, size), 0)
        error = table.plain(lambda jet: jet.leeway.error) + underflow
        extra, endless = _in_ulps(error, size, standard.result_format(call))
        void = table.where(lambda jet: jet.leeway.void) | endless
        return Expected(value, unspecified(tier, scale, void), extra=extra)

    def _stored_error(self, table: _Table, call: Call, standard: Standard) -> Array | float:
        """How far off the output may be, from which a narrow derivative may start."""
        if (stored := standard.widened or call.fmt).bits > 16:
            return 0.0
        y = table.tier.nearby(table.distinct(lambda jet: _known(jet.value)))
        forward = self.budget(Check(call.op, stored, "forward", call.params), "out", standard.allow, "cpu")
        return np.asarray(np.nan_to_num(stored_error(y, stored, forward.ulps), posinf=0)[table.which])

    def _derivative(
        self, tier: Tier, call: Call, standard: Standard, parts: Sequence[_Terms], axes: list[int]
    ) -> Expected:
        """The sum of the parts, and of the axes along which an input was broadcast."""
        shape, fmt = parts[0].low.shape, standard.result_format(call)

        def summed(x: Array) -> Array:
            x = np.broadcast_to(x, shape)
            return np.asarray(x.sum(tuple(axes)) if axes else x)

        def anywhere(conditions: Iterator[Array]) -> Array:
            return np.asarray(summed(reduce(or_, conditions)) > 0)

        def total(terms: Sequence[Array]) -> Array:
            found: Array = tier.map(_total, *terms) if terms[1:] else terms[0]
            return tier.total(as_rows(found, axes)) if axes else found

        if axes and not prod(shape[axis] for axis in axes):
            return Expected(tier.load(summed(np.zeros((), complex if fmt.kind == "complex" else float))))
        low, scale = total([x.low for x in parts]), total([x.size for x in parts])
        size, error = tier.nearby(scale), summed(reduce(add, [x.leeway for x in parts]))
        extra, endless = _in_ulps(error, size, fmt)
        if standard.follows_input:
            scale = unspecified(tier, scale, anywhere(x.void for x in parts) | endless)
        found = Expected(low, scale, extra=extra if standard.follows_input else None)
        if axes:
            found = self._bounded(
                tier, call, standard, found, as_rows(parts[0].low, axes), axes, error / size
            )
        if (kinked := anywhere(x.kinked for x in parts) & ~np.isnan(size)).any():
            high = total([x.high for x in parts])
            found = replace(
                found, nearest=lambda got: np.where(kinked, tier.map(_clamped, got, low, high), low)
            )
        found = excusing_two_steps(tier, found, standard, call.fmt, [x.step for x in parts], summed)
        if (unknown := anywhere(x.open for x in parts) & ~np.isnan(size)).any():
            found = _opened(tier, found, unknown, fmt.kind == "complex")
        return found.never_finite(tier, anywhere(x.reached for x in parts))

    def _bounded(
        self,
        tier: Tier,
        call: Call,
        standard: Standard,
        found: Expected,
        rows: Array,
        axes: list[int],
        more: Array,
    ) -> Expected:
        """As a sum in any order. Its terms may be off by the budget, and by `more` of their size."""
        each = self.budget(call.check, "vjp", standard.allow, standard.target).ulps
        nonzero = (as_rows(as_double(call.grad), axes) != 0).sum(-1)
        slack, floor = sum_bound(call.fmt, standard.allow, nonzero, each).unless(False)
        found = replace(found, slack=slack + np.nan_to_num(more, posinf=0), floor=floor, extra=None)
        return excusing_overflow(
            tier,
            found,
            standard,
            accumulator(call.fmt, standard.allow),
            lambda: reach_of(tier.nearby(rows), lambda x: x.sum(-1)),
        )


def _floats(x: complex) -> tuple[float, ...]:
    return (x.real, x.imag) if isinstance(x, complex) else (x,)


def _part(table: _Table, k: int, t: Array, moved: Array | float, backward: bool) -> _Terms:
    tier, size = table.tier, table.sizes(lambda jet: jet.partials[k].size)

    def plain(field: Callable[[Partial], float]) -> Array:
        return table.plain(lambda jet: field(jet.partials[k]))

    def slopes(field: Callable[[Partial], Parts]) -> tuple[Array, Array]:
        """As the tier's numbers, and as plain floats."""
        found = table.distinct(lambda jet: _known(field(jet.partials[k])))
        return table.spread(found), table.spread(tier.nearby(found))

    low, near_low = slopes(lambda x: x.low)
    if table.is_complex:
        low, size = tier.map(_complex_term, low, slopes(lambda x: x.across)[0], size, t, backward=backward)
        high, steepest, nonzero = low, near_low, (abs(near_low) > 0) & (plain(lambda x: x.holomorphic) > 0)
    else:
        high, near_high = slopes(lambda x: x.high)
        low, high, size = tier.map(_terms, low, high, size, t)
        steepest = np.where(near_high > -near_low, near_high, near_low)
        nonzero = (near_low > 0) | (near_high < 0)
    leeway = plain(lambda x: x.leeway.error) + np.nan_to_num(plain(lambda x: x.by_output) * moved, posinf=0)
    return _Terms(
        low,
        high,
        size,
        leeway=np.where(t == 0, 0, leeway * abs(t)),
        kinked=plain(lambda x: x.low != x.high) > 0,
        open=plain(lambda x: x.low.re is Missing.OPEN) > 0,
        void=plain(lambda x: x.leeway.void) > 0,
        # Where the slope may be zero, a kernel may select zero and not multiply.
        reached=~np.isfinite(t) & nonzero,
        step=Term(steepest, t, plain(lambda x: x.leeway.gain)),
    )


def _opened(tier: Tier, found: Expected, places: Array, is_complex: bool) -> Expected:
    def opened(x: Array) -> Array:
        return np.where(places, numbers_of_parts(tier, [parts_of(Missing.OPEN)], is_complex).reshape(()), x)

    nearest = found.nearest
    return replace(found, value=opened(found.value), nearest=nearest and (lambda got: opened(nearest(got))))


def _in_ulps(error: Array, size: Array, fmt: Format) -> tuple[Array, Array]:
    """An error in the ulps of `size`; and where float64 cannot count them, as for an error beside a zero."""
    ulps = np.where(np.isfinite(size), error / ulp_of(size, fmt), 0)
    return np.nan_to_num(ulps, posinf=0), np.asarray(np.isinf(ulps))


def _distinct(arrays: Sequence[Array]) -> tuple[Array, Array]:
    """The first place of each distinct tuple of elements, and which of those each place holds."""
    which = np.zeros(arrays[0].size, np.int64)
    for x in arrays:
        values, own = np.unique(x.reshape(-1), return_inverse=True)
        which = np.unique(which * len(values) + own, return_inverse=True)[1] if which.any() else own
    first = np.empty(which.max(initial=-1) + 1, np.int64)
    first[which] = np.arange(len(which))
    return first, which
