"""Number formats, as records. This module imports NumPy only when a dtype is asked for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from .errors import InputError, unknown

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Format:
    """One dtype. For a complex format, `precision`, `emin` and `emax` are those of a component."""

    name: str
    aliases: tuple[str, ...]
    kind: Literal["real", "complex", "integer", "bool"]
    bits: int
    precision: int = 0
    emin: int = 0
    emax: int = 0
    # Without infinities the top binade holds numbers. NaN is then the pattern of all ones; or, in a signed
    # format with no negative zero, the one that this would have had.
    infinities: bool = True
    nan: bool = True  # with neither, a number beyond the range becomes the largest
    negative_zero: bool = True
    signed: bool = True
    zero: bool = True  # without it there are no subnormals, and the first pattern is 2^emin
    padding: int = 0  # the high bits of `bits` that are always zero: a 4-bit number has a byte to itself

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return find, (self.name,)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        import ml_dtypes
        import numpy as np

        return np.dtype(getattr(ml_dtypes, self.name, self.name))

    @cached_property
    def part(self) -> Format:
        """The format of one component: itself, unless it is complex."""
        return find(f"float{self.bits // 2}") if self.kind == "complex" else self

    @cached_property
    def raw(self) -> np.dtype[Any]:
        """The unsigned integer dtype that holds the bits of one component."""
        return find(f"uint{self.part.bits}").dtype

    @cached_property
    def floating(self) -> bool:
        return self.kind in ("real", "complex")

    @cached_property
    def width(self) -> int:
        """The bits that hold the number."""
        return self.bits - self.padding

    @cached_property
    def complete(self) -> bool:
        """Whether it has a NaN, a sign and both zeros, so that IEEE 754's rules can be followed in it."""
        return self.nan and self.negative_zero

    @cached_property
    def overflow(self) -> float:
        """What a positive number beyond the range becomes."""
        return math.inf if self.infinities else math.nan if self.nan else self.largest

    @cached_property
    def tiny(self) -> float:
        """The smallest subnormal."""
        return math.ldexp(1, self.emin - self.precision + 1)

    @cached_property
    def normal(self) -> float:
        """The smallest normal number."""
        return math.ldexp(1, self.emin)

    @cached_property
    def largest(self) -> float:
        shared_with_nan = self.complete and not self.infinities
        return math.ldexp(2**self.precision - 1 - shared_with_nan, self.emax - self.precision + 1)


E4M3 = Format("float8_e4m3fn", ("e4m3", "e4m3fn", "f8e4m3", "fp8_e4m3"), "real", 8, 4, -6, 8, False)
E5M2 = Format("float8_e5m2", ("e5m2", "f8e5m2", "fp8_e5m2"), "real", 8, 3, -14, 15)
BF16 = Format("bfloat16", ("bf16",), "real", 16, 8, -126, 127)
F16 = Format("float16", ("f16", "fp16", "half"), "real", 16, 11, -14, 15)
F32 = Format("float32", ("f32", "fp32", "single"), "real", 32, 24, -126, 127)
F64 = Format("float64", ("f64", "fp64", "double"), "real", 64, 53, -1022, 1023)
C64 = Format("complex64", ("c64",), "complex", 64, 24, -126, 127)
C128 = Format("complex128", ("c128",), "complex", 128, 53, -1022, 1023)
BOOL = Format("bool", (), "bool", 8)

# The elements and the scale of OCP's Microscaling (MX) formats, and the float8 types of AMD's MI300.
_finite = partial(Format, kind="real", bits=8, infinities=False)
E2M1 = _finite(
    "float4_e2m1fn", ("e2m1", "float4_e2m1", "fp4"), precision=2, emin=0, emax=2, nan=False, padding=4
)
E2M3 = _finite("float6_e2m3fn", ("e2m3", "float6_e2m3"), precision=4, emin=0, emax=2, nan=False, padding=2)
E3M2 = _finite("float6_e3m2fn", ("e3m2", "float6_e3m2"), precision=3, emin=-2, emax=4, nan=False, padding=2)
_fnu = partial(_finite, negative_zero=False)
E8M0 = _fnu(
    "float8_e8m0fnu", ("e8m0", "float8_e8m0"), precision=1, emin=-127, emax=127, signed=False, zero=False
)
E4M3UZ = _fnu("float8_e4m3fnuz", ("e4m3fnuz",), precision=4, emin=-7, emax=7)
E5M2UZ = _fnu("float8_e5m2fnuz", ("e5m2fnuz",), precision=3, emin=-15, emax=15)

REALS = (E4M3, E5M2, BF16, F16, F32, F64)
FLOATS = (*REALS, C64, C128)
INTEGERS = tuple(
    Format(f"{stem}{bits}", (f"{stem[0]}{bits}",), "integer", bits)
    for stem in ("int", "uint")
    for bits in (8, 16, 32, 64)
)
STORAGE = (E2M1, E2M3, E3M2, E8M0, E4M3UZ, E5M2UZ)  # numbers are cast to and from these, and no more
COMPUTED = (*FLOATS, *INTEGERS, BOOL)
FORMATS = (*STORAGE, *COMPUTED)
NAMES = {name: fmt for fmt in FORMATS for name in (fmt.name, *fmt.aliases)}
INT64 = NAMES["int64"]


def find(name: str) -> Format:
    """The format with this name or alias, in any letter case."""
    try:
        return NAMES[name.strip().lower()]
    except KeyError:
        raise unknown("dtype", name, NAMES) from None


_BY_DTYPE: dict[object, Format] = {}


def of(dtype: np.dtype[Any]) -> Format:
    """The format of a NumPy dtype, whatever its byte order."""
    if dtype not in _BY_DTYPE:  # `dtype.name` costs a microsecond
        if dtype.name not in NAMES:
            raise InputError(f"arrays of dtype {dtype} are not supported")
        _BY_DTYPE[dtype] = NAMES[dtype.name]
    return _BY_DTYPE[dtype]


def holds(wide: Format, narrow: Format) -> bool:
    """Whether every number of `narrow` is one of `wide`."""
    wider = wide.precision >= narrow.precision and wide.emax >= narrow.emax and wide.tiny <= narrow.tiny
    wider = wider and wide.complete and wide.largest >= narrow.largest
    return wide is narrow or (narrow.floating and wider and (wide.kind, narrow.kind) != ("real", "complex"))


def narrowest_holding(fmts: Sequence[Format]) -> Format | None:
    """The format to which arrays of these are promoted. Integers and bools mix with nothing."""
    return next((wide for wide in (fmts[0], *FLOATS) if all(holds(wide, fmt) for fmt in fmts)), None)
