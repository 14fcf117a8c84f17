"""One number, from its text to its bits, with one rounding."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from ...core.errors import InputError
from ...core.formats import Format
from ...oracles.numbers.rounding import round_bits
from .document import quoted

# The exact decimal of a float64, or of the midpoint of two, has at most 1,077 characters.
MAX_LENGTH = 2_000
MAX_EXPONENT = 20_000

_DIGITS, _HEX = r"[0-9]+(?:_[0-9]+)*", r"[0-9a-f]+(?:_[0-9a-f]+)*"
_PLAIN = (
    rf"(?:0x(?:{_HEX}(?:\.(?:{_HEX})?)?|\.{_HEX})(?:p[+-]?[0-9]+)?"
    rf"|(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[+-]?[0-9]+)?)"
)
_UNSIGNED = rf"(?:{_PLAIN}(?:\s*/\s*[+-]?{_PLAIN})?|\.?inf(?:inity)?|\.?nan)"
_REAL = re.compile(rf"[+-]?{_UNSIGNED}")
_IMAGINARY = re.compile(rf"()([+-]?)({_UNSIGNED})?[ij]")
_COMPLEX = re.compile(rf"([+-]?{_UNSIGNED})\s*([+-])\s*({_UNSIGNED})?[ij]")
_BITS = re.compile(rf"0x{_HEX}|0b[01]+(?:_[01]+)*")
_TRUTHS = {"true": 1, "false": 0}


def _clean(text: str) -> str:
    if len(text) > MAX_LENGTH:
        raise InputError(f"the number {quoted(text)} is longer than {MAX_LENGTH:,} characters")
    text = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    return text[1:-1].strip() if text.startswith("(") and text.endswith(")") else text


def _complex(text: str) -> re.Match[str] | None:
    return _IMAGINARY.fullmatch(text) or _COMPLEX.fullmatch(text)


def is_complex(text: str) -> bool:
    return _complex(_clean(text)) is not None


def is_number(text: str) -> bool:
    return is_complex(text) or _REAL.fullmatch(_clean(text)) is not None


def read_real(text: str) -> Fraction | float:
    """The exact value of a real number's text. Only zeros, infinities and NaN come as floats."""
    clean = _clean(text)
    if not _REAL.fullmatch(clean):
        if re.search(r"[0-9],[0-9]", clean):
            hint = "; write a decimal point for a decimal comma, and a list as [1, 2]"
        elif re.search(r"[0-9];?\s+[-+.0-9]|;", clean):
            hint = "; part the numbers of a list with commas, and put no space inside a number"
        else:
            hint = "; write it like 1.5, 1e-3, 0x1.8p1, 1/3, inf or nan"
        raise InputError(f"{quoted(text)} is not a number{hint}" if clean else "a number is missing")
    sign = -1 if clean.count("-", 0, 1) else 1
    if "n" in clean:
        return sign * math.inf if "i" in clean else math.nan
    top, _, bottom = clean.replace("_", "").partition("/")
    value = _magnitude(top.strip())
    if bottom := bottom.strip():
        if not (divisor := _magnitude(bottom)):
            raise InputError(f"{quoted(text)} divides by zero; write inf or nan")
        value /= divisor
        sign *= -1 if bottom.startswith("-") else 1
    return (value if sign > 0 else -value) or sign * 0.0


def _magnitude(text: str) -> Fraction:
    hexadecimal = "x" in text
    digits, _, power = text.lstrip("+-").removeprefix("0x").partition("p" if hexadecimal else "e")
    whole, _, fraction = digits.partition(".")
    exponent = int(power or 0)
    if abs(exponent) > MAX_EXPONENT:
        raise InputError(f"the exponent of {quoted(text)} is beyond the limit of {MAX_EXPONENT:,}")
    if hexadecimal:
        units, base, exponent = int(whole + fraction, 16), 2, exponent - 4 * len(fraction)
    else:
        units, base, exponent = int(whole + fraction), 10, exponent - len(fraction)
    return Fraction(units * base**exponent) if exponent >= 0 else Fraction(units, base**-exponent)


@lru_cache(maxsize=2**14)
def read_number(text: str, fmt: Format) -> tuple[int, ...]:
    """The bits of a number in any format: one word, or a complex number's two."""
    clean = _clean(text)
    if clean.endswith(("i", "j")) and (parts := _complex(clean)):
        if fmt.kind != "complex":
            raise InputError(f"{quoted(text)} is complex, and {fmt} is not")
        real, sign, imaginary = parts.groups()
        return tuple(round_bits(read_real(x), fmt.part) for x in (real or "0", sign + (imaginary or "1")))
    if not fmt.floating:
        return (_whole(text, clean, fmt),)
    if len(clean) == 2 + fmt.part.bits // 4 and clean.startswith("0x") and _BITS.fullmatch(clean):
        raise InputError(f"{clean} may be bits or a number; write {{bits: {clean}}} or {clean}p0")
    value = read_real(text)
    if not (fmt.nan or -math.inf < value < math.inf) or (not fmt.signed and value <= 0):
        holds = "positive numbers and nan" if fmt.nan else "finite numbers"
        raise InputError(f"{quoted(text)} is no {fmt}, which holds only {holds}")
    word = round_bits(value, fmt.part)
    return (word, 0) if fmt.kind == "complex" else (word,)


def _whole(text: str, clean: str, fmt: Format) -> int:
    value = _TRUTHS[clean] if fmt.kind == "bool" and clean in _TRUTHS else read_real(text)
    low = -(1 << (fmt.bits - 1)) if fmt.dtype.kind == "i" else 0
    high = 1 if fmt.kind == "bool" else low + (1 << fmt.bits) - 1
    if not (low <= value <= high and value == int(value)):
        raise InputError(f"{quoted(text)} is no {fmt}, which holds the whole numbers from {low} to {high}")
    return int(value) % (1 << fmt.bits)


def read_bits(text: str, fmt: Format) -> int:
    """A bit pattern of a format that is not complex."""
    if not _BITS.fullmatch(clean := _clean(text)):
        raise InputError(f"{quoted(text)} is no bit pattern; write it like 0x3f80 or 0b0011")
    if (word := int(clean, 0)) >> (1 if fmt.kind == "bool" else fmt.width):
        raise InputError(f"{quoted(text)} has too many bits for {fmt}")
    return word
