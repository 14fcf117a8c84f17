"""Dot products of finite floats, with the sums of their terms' magnitudes, in either tier."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from itertools import product
from math import prod

import numpy as np

from ...core.call import Array
from ...core.compile.kernel import Kernel, Record, Slot
from ...core.compile.lanes import constant, fma, where
from ...core.targets.select import machine
from ..numbers.exact import Exact
from ..numbers.tiers import PIECES, ExactTier, Tier
from ..numbers.word_ball import FIELDS, SLOT, Span, WordBall

# Within this range every product, and its rounding error, is a normal float64, and no sum overflows.
_REACH = 2.0**400
_LONG = 2**14  # terms, from which Python's integers are too slow and too large
_LIMB, _CHUNK = 18, 2**16  # bits, and terms: 2 * 18 + 16 bits fit in float64
_LOWEST = 2 * (1074 + 3 * _LIMB)


def _one_long_sum(a: Array, b: Array) -> tuple[Fraction, Fraction]:
    """In limbs so short that float64 adds their products exactly, by sign and exponent."""
    sums = [0, 0]  # of the positive terms and of the negative ones, in units of 2^-_LOWEST
    for start in range(0, len(a), _CHUNK):
        (left, up), (right, down) = (np.frexp(x[start : start + _CHUNK]) for x in (a, b))
        least = int((exponents := up + down).min())
        keys = 2 * (exponents - least).astype(np.intp) + (left * right < 0)
        for (i, x), (j, y) in product(enumerate(_limbs(left), 1), enumerate(_limbs(right), 1)):
            found = np.bincount(keys, x * y)
            for key in np.flatnonzero(found).tolist():
                sums[key % 2] += int(found[key]) << _LOWEST + least + key // 2 - _LIMB * (i + j)
    return Fraction(sums[0] - sums[1], 1 << _LOWEST), Fraction(sum(sums), 1 << _LOWEST)


def _limbs(fractions: Array) -> Iterator[Array]:
    """Of their magnitudes, highest first."""
    rest = abs(fractions)
    while rest.any():
        rest *= 2.0**_LIMB
        yield (limb := np.floor(rest))
        rest -= limb


def _in_integers(tier: ExactTier, a: Array, b: Array) -> tuple[Array, Array]:
    """Floats are whole numbers times powers of two, and Python adds those far faster than fractions."""
    if a.shape[-1] > _LONG:
        a, b = np.broadcast_arrays(a, b)
        total, size = np.empty(a.shape[:-1], object), np.empty(a.shape[:-1], object)
        for at in np.ndindex(total.shape):
            total[at], size[at] = (Exact(x, None, tier.precision) for x in _one_long_sum(a[at], b[at]))
        return total, size
    (left, up), (right, down) = np.frexp(a), np.frexp(b)
    exponents = up + down - 2 * 53
    least = int(exponents.min(initial=0))
    left, right = ((x * 2.0**53).astype(np.int64).astype(object) for x in (left, right))
    terms = left * right << (exponents - least).astype(object)
    exact = np.frompyfunc(lambda n: Exact(Fraction(n, 1 << -least), None, tier.precision), 1, 1)
    total, size = (exact(x.sum(-1, keepdims=True))[..., 0] for x in (terms, abs(terms)))
    return total, size


def _add_spans(total: Record, a: Record, b: Record) -> list[Record]:
    hi = a[0] * b[0]
    lo = fma(a[0], b[0], -hi)
    terms = Span(hi, lo), Span(abs(hi), where(hi < 0, -lo, lo))
    return [[x for k, term in enumerate(terms) for x in (Span(*total[3 * k :][:3]) + term).filled()]]


def _add_balls(total: Record, a: Record, b: Record) -> list[Record]:
    term = WordBall.of(a[0]) * WordBall.of(b[0])
    return [[*(WordBall.unpack(total) + term).fields, *(WordBall.unpack(total[FIELDS:]) + abs(term)).fields]]


def _as_balls(total: Record) -> list[Record]:
    return [[x for k in (0, 3) for x in WordBall.normal(Span(*total[k:][:3]), constant(0, "f64")).fields]]


@cache
def _kernel(name: str) -> Kernel:
    plain, spans, balls = Slot("f64"), Slot("f64", 6), Slot("f64", 2 * FIELDS)
    slots, body = {
        "spans": ([spans, plain, plain], _add_spans),
        "balls": ([balls, plain, plain], _add_balls),
        "finish": ([spans], _as_balls),
    }[name]
    return Kernel("an oracle's dot products", slots, body)  # type: ignore[arg-type]


def _moderate(x: Array) -> bool:
    size = abs(x)
    return bool(((size < _REACH) & ((size > 1 / _REACH) | (size == 0))).all())


def totals(tier: Tier, a: Array, b: Array) -> tuple[Array, Array]:
    """Along the last axis of two float64 arrays of one rank that broadcast. No term is ever stored."""
    if isinstance(tier, ExactTier):
        return _in_integers(tier, a, b)
    *shape, length = (m if n == 1 else n for n, m in zip(a.shape, b.shape, strict=True))
    if (
        length >= 4 * PIECES and prod(shape) < PIECES
    ):  # too few sums to fill a vector, so cut each into pieces
        a, b = (np.concatenate([x, np.zeros((*x.shape[:-1], -length % PIECES))], -1) for x in (a, b))
        a, b = (x.reshape(*x.shape[:-1], -1, PIECES).swapaxes(-1, -2) for x in (a, b))
        total, size = map(tier.total, totals(tier, a, b))
        return total, size
    factors = [np.broadcast_to(np.moveaxis(x, -1, 0).copy(), (length, *shape)) for x in (a, b)]
    cpu, both = machine("cpu"), np.empty((*shape, 2), SLOT.dtype)
    joined = both.view(f"V{2 * SLOT.size}")[..., 0]
    if _moderate(a) and _moderate(b):
        cpu.fold(_kernel("spans"), spans := np.zeros(shape, "V48"), factors)
        cpu.map(_kernel("finish"), [spans], [joined])
    else:
        both[...] = tier.load(np.zeros(()))
        cpu.fold(_kernel("balls"), joined, factors)
    return both[..., 0], both[..., 1]
