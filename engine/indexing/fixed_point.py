"""Floating-point sums by integer atomics, whose result does not depend on their order.

A first pass finds each cell's largest exponent. A second cuts each term into limbs of fixed point below
that exponent, and adds the limbs exactly. Only the bits below the last limb are lost.
"""

from functools import cache

from ...core.compile.kernel import Kernel, Record, Slot, slot, widen
from ...core.compile.lanes import Lanes, where
from ...core.formats import F64, Format
from ..rounding import encode
from ..words import Scaled, Word, ldexp

_NOT_FINITE = 2048


def limb_bits(length: int) -> int:
    """Few enough that `length` limbs sum within 64 bits. Two limbs then hold 60 bits or more, three 90."""
    return 36 if length < 2**27 else min(30, 63 - length.bit_length())


@cache
def exponents(fmt: Format) -> Kernel:
    """One more than float64's exponent field; but 0 for -0, which changes no sum."""

    def field(x: Lanes) -> Lanes:
        return where(x.bits.equals(2**63), 0, (x.bits >> 52 & 0x7FF) + 1).to("u32")

    return Kernel(
        f"add {fmt}: exponents", [slot(fmt)], lambda x: [[field(widen(p, fmt).to("f64")) for p in x]]
    )


def _last_bit(exponent: Lanes, bits: int) -> Lanes:
    """The exponent of the first limb's last bit."""
    return exponent.to("f64") - (1023 + bits)


@cache
def kernels(fmt: Format, bits: int) -> tuple[Kernel, Kernel]:
    """`limbs(*exponents, value)` and `finish(*exponents, *limb sums, tensor)`."""
    stored, count = slot(fmt), 3 if fmt.part is F64 else 2
    n = stored.fields

    def cut(exponent: Lanes, x: Lanes) -> list[Lanes]:
        finite = exponent.differs(_NOT_FINITE)
        # Where a term is not finite, the limbs count the infinities of each sign, and a NaN as both.
        signs = [~x.isfinite() & ~(x < 0), ~x.isfinite() & ~(x > 0), x < x]
        rest, limbs = where(finite, ldexp(x, -_last_bit(exponent, bits)), 0), []
        for k in range(count):
            limbs.append(where(finite, rest.rint().to("i64").bits, signs[k].to("u64")))
            rest = (rest - rest.rint()) * 2.0**bits
        return limbs

    def join(exponent: Lanes, limbs: Record, x: Lanes) -> Lanes:
        weights = [2.0 ** (-bits * k) for k in range(count)]
        if fmt.part is F64:
            halves = [(limb >> 32 << 32, limb & (2**32 - 1)) for limb in limbs]  # each is an exact float64
            terms = [
                Word(half.to("f64") * w) for pair, w in zip(halves, weights, strict=True) for half in pair
            ]
            total = (
                Scaled.normal(sum(terms[1:], terms[0]), _last_bit(exponent, bits)) + Scaled.of(x)
            ).rounded()
        else:
            total = ldexp(limbs[0].to("f64") + limbs[1].to("f64") * weights[1], _last_bit(exponent, bits)) + x
        up, down = (where(limb.differs(0), float("inf"), 0) for limb in limbs[:2])
        return where(exponent.equals(0), x, where(exponent.equals(_NOT_FINITE), up - down + x, total))

    def limbs(*records: Record) -> list[Record]:
        pairs = zip(records[:n], records[n], strict=True)
        return [[limb for exponent, x in pairs for limb in cut(exponent[0], widen(x, fmt).to("f64"))]]

    def finish(*records: Record) -> list[Record]:
        planes, parts = [x[0] for x in records[:-1]], [widen(x, fmt).to("f64") for x in records[-1]]
        return [
            [encode(join(planes[k], planes[n + k * count :][:count], x), fmt) for k, x in enumerate(parts)]
        ]

    return (
        Kernel(f"add {fmt}: limbs", [*[Slot("u32")] * n, stored], limbs),
        Kernel(f"add {fmt}: results", [*[Slot("u32")] * n, *[Slot("i64")] * (n * count), stored], finish),
    )
