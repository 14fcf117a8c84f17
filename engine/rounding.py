"""The engine's one rounding: from float32 or float64 lanes to a format, ties to even."""

from ..core.compile.lanes import Lanes, maximum, minimum, where
from ..core.formats import BF16, F16, F32, F64, Format


def to_odd(hi: Lanes, lo: Lanes) -> Lanes:
    """hi + lo rounded to odd, for |lo| <= ulp(hi) / 2: truncated, with the last bit set if that lost any.

    An inexact result then never looks like a tie, so rounding it again to two or more bits fewer is correct.
    """
    bits = hi.bits
    # If the signs differ, the sum lies between hi and the next float toward zero.
    toward_zero = bits - ((bits ^ lo.bits) >> (int(hi.type[1:]) - 1))
    return where(abs(lo) > 0, toward_zero | 1, bits).view(hi.type)


def odd_single(x: Lanes) -> Lanes:
    """float64 rounded to odd at 14 bits. float32 holds that exactly, even below bfloat16's subnormals."""
    cut = 2**39 - 1  # adding this to the dropped bits carries into the last kept bit unless they are all zero
    return ((x.bits | ((x.bits & cut) + cut)) & (2**64 - 1 - cut)).view("f64").to("f32")


def encode(x: Lanes, fmt: Format) -> Lanes:
    """One component of `fmt`, as it is stored."""
    fmt = fmt.part
    if fmt in (F32, F64):
        return x.to(f"f{fmt.bits}")
    x, positive = odd_single(x) if x.type == "f64" else x, x > 0
    if not fmt.signed:
        return where(positive, _to_exponent(x, fmt), 0xFF).to("u8")
    if fmt is F16:
        return x.to("f16").view("u16")
    if fmt is BF16:  # add just under half an ulp, plus the last kept bit so that ties go to even
        return where(x.isnan(), 0x7FC0, (x.bits + ((x.bits >> 16) & 1) + 0x7FFF) >> 16).to("u16")
    return _to_byte(x, fmt) if fmt.complete else _to_finite_byte(x, fmt)


def _rounded_size(x: Lanes, fmt: Format) -> Lanes:
    # `magic` is so large that its float32 ulp equals the format's ulp at x. Adding it rounds x, and
    # subtracting it again is exact.
    binade = minimum(maximum((x.bits & 0x7F800000).view("f32"), fmt.normal), 2.0 ** (fmt.emax + 1))
    magic = binade * 2.0 ** (24 - fmt.precision)
    return (abs(x) + magic) - magic


def _to_exponent(x: Lanes, fmt: Format) -> Lanes:
    """For a positive x and a format that is float32's exponent field alone. A tie goes up."""
    assert (fmt.precision, fmt.emin) == (1, F32.emin - 1)
    # Half of the fraction's range carries into the exponent. The first tie, 1.5 * 2^-127, is a subnormal.
    return where(x.bits < 0x600000, 0, minimum((x.bits + 0x400000) >> 23, 0xFF))


def _to_finite_byte(x: Lanes, fmt: Format) -> Lanes:
    """For a format in which every magnitude is a number. The sign bit alone is NaN, or else -0."""
    size, sign = _rounded_size(x, fmt), 1 << (fmt.width - 1)
    held = minimum(size, fmt.largest)
    # This doubles a normal number and lifts a subnormal into the first binade, so the bits count the steps.
    code = ((held + maximum(held, fmt.normal)).bits - x.like(fmt.normal).bits) >> (24 - fmt.precision)
    code |= where(x.signbit() if fmt.negative_zero else x.signbit() & (size > 0), code.like(sign), 0)
    return where(~(size <= fmt.largest) if fmt.nan else x.isnan(), sign, code).to("u8")


def _to_byte(x: Lanes, fmt: Format) -> Lanes:
    size = _rounded_size(x, fmt)
    # Scaled to float16's exponent bias, the value's float16 bits only need a shift.
    half = (size if fmt.emin == -14 else size * 2.0 ** (-14 - fmt.emin)).to("f16").view("u16")
    code = half >> (11 - fmt.precision)
    return ((code if fmt.infinities else minimum(code, 0x7F)) & 0x7F | (x.bits >> 24).to("u16") & 0x80).to(
        "u8"
    )
