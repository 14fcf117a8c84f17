"""Sums and dot products of arrays: their exact values, with the bound for any order of summation."""

from collections.abc import Callable
from math import prod

import numpy as np

from ...core.call import Array, Call
from ...core.formats import F32
from ..bounds import (
    TF32_BITS,
    Reach,
    accumulator,
    cuts_to_tf32,
    dot_bound,
    excusing_overflow,
    is_probe,
    unspecified,
)
from ..numbers.real import Complex, Real
from ..numbers.tiers import Tier, as_double
from ..oracle import Expected, Standard
from ..sums import times
from .totals import totals


def _joined(re: Real, im: Real, re_size: Real, im_size: Real) -> tuple[Complex, Real]:
    return Complex(re, im), abs(Complex(re_size, im_size))


def _flat(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], prod(x.shape[-2:]))


def _plain_dots(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("...i,...i", a, b))  # not by BLAS, whose threads would spin afterwards


class _Dots:
    """Real dot products over the last two axes. A complex one is two, along a new first axis."""

    def __init__(self, a: Array, b: Array | None) -> None:
        self.complex = a.dtype.kind == "c"
        if b is None:
            a = np.stack([a.real, a.imag]) if self.complex else a
            b = np.ones((1,) * (a.ndim - 2) + a.shape[-2:])
        elif self.complex:
            a = np.concatenate([a.real, a.imag], -1)[None]
            b = np.stack([np.concatenate(pair, -1) for pair in ((b.real, -b.imag), (b.imag, b.real))])
        self.given = a, b
        self.finite = self.each(np.isfinite)
        self.a, self.b = (x if self.finite.all() else np.where(np.isfinite(x), x, 0) for x in self.given)

    def each(self, test: Callable[[Array], Array]) -> Array:
        """Whether this holds for all that goes into a sum."""
        left, right = (test(x).all((-2, -1)) for x in self.given)
        return np.asarray((left & right).all(0) if self.complex else left & right)

    def by_piece(self, a: Array, b: Array) -> Array:
        """Magnitudes of sums over the last axis, in plain float64."""
        sums = abs(_plain_dots(a, b))
        return np.asarray(sums.max(0) if self.complex else sums)

    def count(self, a: Array, b: Array) -> Array:
        """The terms of each sum for which both of these hold."""
        if a.all() and b.all():
            return np.array(a.shape[-2] * a.shape[-1])
        return np.asarray(self.by_piece(a.astype(float), b.astype(float)).sum(-1))

    def reached(self) -> Array:
        """Where an infinity or a NaN is a term, or is multiplied by something other than zero."""
        a, b = self.given
        return np.asarray(self.count(~np.isfinite(a), b != 0) + self.count(a != 0, ~np.isfinite(b)) > 0)

    def exact(self, tier: Tier) -> tuple[Array, Array]:
        value, scale = totals(tier, _flat(self.a), _flat(self.b))
        if self.complex:
            value, scale = tier.map(_joined, *(x[k, ...] for x in (value, scale) for k in range(2)))
        elif not self.finite.all():  # beside an infinity or NaN, only the others' signs count
            special = _plain_dots(*(_flat(np.where(np.isfinite(x), np.sign(x), x)) for x in self.given))
            value = np.where(self.finite, value, tier.load(special))
        return value, scale

    def reach(self) -> Reach:
        (a_up, a_down), (b_up, b_down) = ((np.maximum(x, 0), np.minimum(x, 0)) for x in (self.a, self.b))
        up, down = (
            (self.by_piece(a_up, x) + self.by_piece(a_down, y)).sum(-1)
            for x, y in ((b_up, b_down), (b_down, b_up))
        )
        return Reach(up, down, self.finite)


def dots(tier: Tier, call: Call, standard: Standard, a: Array, b: Array | None = None) -> Expected:
    """The sums of `a`, or of `a * b`, over the last two axes. The others broadcast.

    The first of the two counts pieces, such as a jvp's two products. Where there are several, each may be
    rounded to the dtype before they are added.
    """
    fmt, allow, products = call.fmt, standard.allow, b is not None
    a, b = as_double(a), None if b is None else as_double(b)
    *shape, pieces, length = a.shape if b is None else np.broadcast_shapes(a.shape, b.shape)
    if not pieces * length * prod(shape):
        return Expected(tier.load(np.zeros(shape, fmt.dtype)), slack=np.zeros(()))
    if a.dtype == object or (b is not None and b.dtype == object):  # for finite differences
        return Expected(tier.total(_flat(a if b is None else tier.map(times, a, b))))
    with np.errstate(all="ignore"):
        found = _Dots(a, b)
        value, scale = found.exact(tier)
        size = found.by_piece(abs(found.a), abs(found.b)).sum(-1)
        probe = is_probe(fmt, allow, found.each(lambda x: x == np.rint(x)), size)
        specified = found.finite | (fmt.kind == "real" and call.mode == "forward")
        if pieces > 1:
            probe &= (found.by_piece(found.a, found.b) <= 2**fmt.precision).all(-1)
        if products and cuts_to_tf32(fmt, allow):
            probe &= found.each(lambda x: abs(x) <= 2**TF32_BITS)
            specified &= found.each(lambda x: (x == 0) | ~(abs(x) < F32.normal))  # subnormals keep fewer bits
    bound = dot_bound(fmt, standard, found.count(found.a != 0, found.b != 0), pieces, products)
    expected = Expected(value, unspecified(tier, scale, ~specified), *bound.unless(probe))
    held_in = fmt.part if pieces > 1 else accumulator(fmt, allow)
    expected = excusing_overflow(tier, expected, standard, held_in, found.reach)
    return expected if specified.all() else expected.never_finite(tier, ~specified & found.reached())
