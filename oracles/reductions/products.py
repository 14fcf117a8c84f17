"""The terms of a matrix product: their exact sums, and what a bound needs to know of them."""

from collections.abc import Callable, Iterator
from functools import cached_property, reduce

import numpy as np

from ...core.call import Array
from ..numbers.real import Complex, Real
from ..numbers.tiers import Tier, as_double, plus
from .blas import multiply
from .filters import Filter
from .totals import totals

_RUN = 2**19  # elements of an operand in a run of terms
_SHORTEST_RUN = 2**14  # terms


def _joined(re: Real, im: Real, re_size: Real, im_size: Real) -> tuple[Complex, Real]:
    return Complex(re, im), abs(Complex(re_size, im_size))


def _woven(re: Array, im: Array) -> Array:
    """The columns of both, by turns."""
    return np.stack([re, im], -1).reshape(*re.shape[:-1], -1)


class _Run:
    """Some of the terms of each sum, as real float64. A complex sum is two real ones, on a new first axis."""

    def __init__(self, a: Array, b: Array | None) -> None:
        a, b = as_double(a), None if b is None else as_double(b)
        if b is None:
            a = np.stack([a.real, a.imag]) if a.dtype.kind == "c" else a
            b = np.ones((1,) * (a.ndim - 2) + (a.shape[-1], 1))
        elif a.dtype.kind == "c":
            a, b = _woven(a.real, a.imag)[None], b.mT
            b = np.stack([_woven(b.real, -b.imag), _woven(b.imag, b.real)]).mT
        self.given = a, b
        self.finite = self.each(np.isfinite)
        self.a, self.b = (x if self.finite.all() else np.where(np.isfinite(x), x, 0) for x in self.given)

    def each(self, test: Callable[[Array], Array]) -> Array:
        a, b = self.given
        return np.asarray(test(a).all(-1, keepdims=True) & test(b).all(-2, keepdims=True))

    def count(self) -> Array:
        return _among(self.a != 0, self.b != 0)

    def reached(self) -> Array:
        a, b = self.given
        return np.asarray(_among(~np.isfinite(a), b != 0) + _among(a != 0, ~np.isfinite(b)))

    def sides(self) -> Array:
        (a_up, a_down), (b_up, b_down) = ((np.maximum(x, 0), np.minimum(x, 0)) for x in (self.a, self.b))
        pairs = (a_up, b_up), (a_down, b_down), (a_up, b_down), (a_down, b_up)
        return np.stack([multiply(*pair) for pair in pairs])

    def pieces(self, count: int) -> Array:
        a, b = (np.moveaxis(x.reshape(*x.shape[:-1], count, -1), -2, 0) for x in (self.a, self.b.mT))
        return multiply(a, b.mT)

    def totals(self, tier: Tier, paired: bool) -> tuple[Array, ...]:
        if isinstance(tier, Filter):
            return tier.products(self.a, self.b, paired)
        return totals(tier, self.a[..., :, None, :], self.b.mT[..., None, :, :])

    def specials(self) -> Array:
        """The infinite terms that are positive less those that are negative; and all that are not finite.

        They are counted, since a BLAS may skip a zero where IEEE 754 makes NaN of 0 times infinity.
        """
        a, b = self.given
        a_sign, b_sign = ((x > 0).view(np.int8) - (x < 0) for x in self.given)
        signed = _whole_product(a_sign * np.isinf(a), b_sign) + _whole_product(a_sign, b_sign * np.isinf(b))
        count = (~np.isfinite(a)).sum(-1, keepdims=True) + (~np.isfinite(b)).sum(-2, keepdims=True)
        return np.stack([signed, count])


class Products:
    """`a @ b` of floats; without `b`, the sums of the rows of `a`, as a column.

    Only `totals` joins the two parts of a complex sum exactly: every other answer is the larger of the two.
    Long sums are taken in runs of terms, so that no operand is ever whole in float64.
    """

    def __init__(self, a: Array, b: Array | None = None) -> None:
        self.complex, self.multiplies, self._a, self._b = a.dtype.kind == "c", b is not None, a, b
        self._terms = range(a.shape[-1])
        self._most = max(_RUN * a.shape[-1] // max(a.size, 1 if b is None else b.size), _SHORTEST_RUN)
        self._only = _Run(a, b) if len(self._terms) <= self._most else None
        self.finite = self._all(lambda run: run.finite)

    def _runs(self, terms: range | None = None) -> Iterator[_Run]:
        if self._only:
            yield self._only
            return
        terms = terms or self._terms
        for start in terms[:: self._most]:
            own = slice(start, min(start + self._most, terms.stop))
            yield _Run(self._a[..., own], None if self._b is None else self._b[..., own, :])

    def _summed(self, each: Callable[[_Run], Array], terms: range | None = None) -> Array:
        return reduce(np.add, map(each, self._runs(terms)))

    def _all(self, each: Callable[[_Run], Array]) -> Array:
        found = reduce(np.logical_and, map(each, self._runs()))
        return np.asarray(found.all(0) if self.complex else found)

    def _larger(self, sums: Array) -> Array:
        return np.asarray(abs(sums).max(0) if self.complex and sums.ndim else abs(sums))

    def each(self, test: Callable[[Array], Array]) -> Array:
        """Whether this holds for all that goes into a sum."""
        return self._all(lambda run: run.each(test))

    @cached_property
    def whole(self) -> Array:
        """Where all factors are whole numbers."""
        return self.each(lambda x: x == np.rint(x))

    def count(self) -> Array:
        """Of the finite terms that are not zero."""
        return self._larger(self._summed(_Run.count))

    def reached(self) -> Array:
        """Where an infinity or a NaN is a term, or is multiplied by something other than zero."""
        return np.asarray(self._larger(self._summed(_Run.reached)) > 0)

    def sides(self) -> tuple[Array, Array]:
        """In plain float64, the sums of the finite positive terms and of the negative ones' magnitudes."""
        first, second, third, fourth = map(self._larger, self._summed(_Run.sides))
        return first + second, third + fourth

    def largest_piece(self, pieces: int) -> Array:
        """In plain float64, the largest sum of one of so many equal stretches of terms."""
        if self._only:
            return self._larger(abs(self._only.pieces(pieces)).max(0))
        step = len(self._terms) // pieces
        sums = (self._summed(lambda run: run.pieces(1)[0], range(k, k + step)) for k in self._terms[::step])
        return self._larger(reduce(np.maximum, map(abs, sums)))

    def totals(self, tier: Tier) -> tuple[Array, Array, Array]:
        """The sums and those of their finite terms' magnitudes; and the latter as floats, where `whole`."""
        value, scale = reduce(
            lambda before, own: tuple(tier.map(plus, *pair) for pair in zip(before, own, strict=True)),
            (run.totals(tier, self.complex) for run in self._runs()),
        )
        size = self._larger(tier.nearby(scale)) if self.whole.any() else np.array(np.inf)
        if self.complex:
            value, scale = tier.map(_joined, *value, *scale)
        elif not self.finite.all():
            # The sum is an infinity if all terms that are not finite are that one, or else NaN.
            signed, count = self._summed(_Run.specials)
            special = np.where(abs(signed) == count, np.copysign(np.inf, signed), np.nan)
            value = np.where(self.finite, value, tier.load(special))
        return value, scale, size


def _among(a: Array, b: Array) -> Array:
    """How many terms of each sum have both of these."""
    if b.all():
        return np.array(a.shape[-1]) if a.all() else np.asarray(a.sum(-1, keepdims=True))
    return np.asarray(b.sum(-2, keepdims=True)) if a.all() else _whole_product(a, b)


def _whole_product(a: Array, b: Array) -> Array:
    """Of arrays of 0 and ±1. float32 is twice as quick, and counts exactly up to 2^24."""
    dtype = np.float32 if a.shape[-1] <= 2**24 else float
    return multiply(a.astype(dtype), b.astype(dtype)).astype(float)
