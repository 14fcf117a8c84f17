"""float16 for a CPU that cannot convert it. LLVM would call a C helper, which many processes lack.

The bits are those that the instructions give, for a NaN too: it is quiet, and keeps its sign and top bits.
"""

from .lanes import Lanes, minimum, where

_REBIAS = (127 - 15) << 23
_DROPPED = 24 - 11


def widened(half: Lanes) -> Lanes:
    bits = half.bits.to("u32")
    size = bits & 0x7FFF
    subnormal = (size.view("i32").to("f32") * 2.0**-24).bits
    finite = where(size < 0x400, subnormal, (size << _DROPPED) + _REBIAS)
    beyond = where(size > 0x7C00, size << _DROPPED | 0x7FC00000, 0x7F800000)
    return (where(size < 0x7C00, finite, beyond) | (bits & 0x8000) << 16).view("f32")


def narrowed(x: Lanes) -> Lanes:
    size = abs(x)
    kept = size.bits >> _DROPPED
    # Add just under half an ulp, plus the last kept bit so that ties go to even.
    normal = minimum((size.bits - _REBIAS + 0xFFF + (kept & 1)) >> _DROPPED, 0x7C00)
    # The ulp of 0.5 in float32 is float16's least number, so the sum's last bits count those.
    subnormal = (size + 0.5).bits - x.like(0.5).bits
    code = where(x.isnan(), kept & 0x1FF | 0x7E00, where(size < 2.0**-14, subnormal, normal))
    return (code | x.bits >> 16 & 0x8000).to("u16").view("f16")
