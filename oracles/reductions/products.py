"""The terms of a matrix product: their exact sums, and what a bound needs to know of them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ...core.call import Array
from ..numbers.real import Complex, Real
from ..numbers.tiers import Tier
from .blas import multiply
from .filters import Filter
from .totals import totals


def _joined(re: Real, im: Real, re_size: Real, im_size: Real) -> tuple[Complex, Real]:
    return Complex(re, im), abs(Complex(re_size, im_size))


def _woven(re: Array, im: Array) -> Array:
    """The columns of both, by turns."""
    return np.stack([re, im], -1).reshape(*re.shape[:-1], -1)


class Products:
    """`a @ b` of float64 or complex128; without `b`, the sums of the rows of `a`, as a column.

    A complex sum is two real ones, along a new first axis. Only `totals` joins them exactly: every other
    answer is the larger of the two.
    """

    def __init__(self, a: Array, b: Array | None = None) -> None:
        self.complex, self.multiplies = a.dtype.kind == "c", b is not None
        if b is None:
            a = np.stack([a.real, a.imag]) if self.complex else a
            b = np.ones((1,) * (a.ndim - 2) + (a.shape[-1], 1))
        elif self.complex:
            a, b = _woven(a.real, a.imag)[None], b.mT
            b = np.stack([_woven(b.real, -b.imag), _woven(b.imag, b.real)]).mT
        self.given = a, b
        self.finite = self.each(np.isfinite)
        self.a, self.b = (x if self.finite.all() else np.where(np.isfinite(x), x, 0) for x in self.given)

    def _larger(self, sums: Array) -> Array:
        return np.asarray(abs(sums).max(0) if self.complex else abs(sums))

    def each(self, test: Callable[[Array], Array]) -> Array:
        """Whether this holds for all that goes into a sum."""
        a, b = self.given
        found = test(a).all(-1, keepdims=True) & test(b).all(-2, keepdims=True)
        return np.asarray(found.all(0) if self.complex else found)

    @cached_property
    def whole(self) -> Array:
        """Where all factors are whole numbers."""
        return self.each(lambda x: x == np.rint(x))

    def _among(self, a: Array, b: Array) -> Array:
        """How many terms of each sum have both of these."""
        if b.all():
            return np.array(a.shape[-1]) if a.all() else self._larger(a.sum(-1, keepdims=True))
        if a.all():
            return self._larger(b.sum(-2, keepdims=True))
        return self._larger(_whole_product(a, b))

    def count(self) -> Array:
        """Of the finite terms that are not zero."""
        return self._among(self.a != 0, self.b != 0)

    def reached(self) -> Array:
        """Where an infinity or a NaN is a term, or is multiplied by something other than zero."""
        a, b = self.given
        return np.asarray(self._among(~np.isfinite(a), b != 0) + self._among(a != 0, ~np.isfinite(b)) > 0)

    def sides(self) -> tuple[Array, Array]:
        """In plain float64, the sums of the finite positive terms and of the negative ones' magnitudes."""
        (a_up, a_down), (b_up, b_down) = ((np.maximum(x, 0), np.minimum(x, 0)) for x in (self.a, self.b))
        up, down = (
            self._larger(multiply(a_up, x)) + self._larger(multiply(a_down, y))
            for x, y in ((b_up, b_down), (b_down, b_up))
        )
        return up, down

    def largest_piece(self, pieces: int) -> Array:
        """In plain float64, the largest sum of one of so many equal runs of terms."""
        a, b = (np.moveaxis(x.reshape(*x.shape[:-1], pieces, -1), -2, 0) for x in (self.a, self.b.mT))
        return self._larger(abs(multiply(a, b.mT)).max(0))

    def totals(self, tier: Tier) -> tuple[Array, Array, Array]:
        """The sums and those of their finite terms' magnitudes; and the latter as floats, where `whole`."""
        if isinstance(tier, Filter):
            value, scale = tier.products(self.a, self.b, self.complex)
        else:
            value, scale = totals(tier, self.a[..., :, None, :], self.b.mT[..., None, :, :])
        size = self._larger(tier.nearby(scale)) if self.whole.any() else np.array(np.inf)
        if self.complex:
            value, scale = tier.map(_joined, *value, *scale)
        elif not self.finite.all():
            value = np.where(self.finite, value, tier.load(self._special()))
        return value, scale, size

    def _special(self) -> Array:
        """Where a term is not finite, the sum: an infinity if all such terms are that one, or else NaN.

        It is found by counting, since a BLAS may skip a zero where IEEE 754 makes NaN of 0 times infinity.
        """
        a, b = self.given
        a_sign, b_sign = ((x > 0).view(np.int8) - (x < 0) for x in self.given)
        signed = _whole_product(a_sign * np.isinf(a), b_sign) + _whole_product(a_sign, b_sign * np.isinf(b))
        count = (~np.isfinite(a)).sum(-1, keepdims=True) + (~np.isfinite(b)).sum(-2, keepdims=True)
        return np.where(abs(signed) == count, np.copysign(np.inf, signed), np.nan)


def _whole_product(a: Array, b: Array) -> Array:
    """Of arrays of 0 and ±1. float32 is twice as quick, and counts exactly up to 2^24."""
    dtype = np.float32 if a.shape[-1] <= 2**24 else float
    return multiply(a.astype(dtype), b.astype(dtype)).astype(float)
