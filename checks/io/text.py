"""Bit patterns as text that `literals` reads back to the same bits, NaN payloads apart."""

import math
from collections.abc import Sequence
from decimal import ROUND_HALF_EVEN, ROUND_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any

from ...core import formats
from ...core.formats import F64, Format
from ...oracles.numbers.rounding import from_bits, round_bits
from ..results import Stored


@lru_cache(maxsize=2**16)
def show(bits: int, fmt: Format) -> str:
    """The shortest decimal that reads back to these bits of a real, integer or bool format."""
    bits = int(bits)
    if fmt.kind == "bool":
        return "true" if bits else "false"
    if fmt.kind == "integer":
        return str(bits - (1 << fmt.bits) if fmt.dtype.kind == "i" and bits >> (fmt.bits - 1) else bits)
    value = from_bits(bits, fmt)
    if isinstance(value, float):
        return f"{value:g}"
    short = _shortest(float(value), bits, fmt).normalize(Context(prec=17))
    scientific = f"{short:e}".replace("e+", "e")
    # 65504 is no longer than 65500, and is the number itself.
    if value.denominator == 1 and len(str(abs(value))) <= max(5, len(scientific.lstrip("-"))):
        return str(value)
    return f"{short:f}" if value.denominator > 1 and short.adjusted() >= -4 else scientific


def _shortest(value: float, bits: int, fmt: Format) -> Decimal:
    if fmt is not F64:
        for digits in range(1, 10):
            # At a power of two the gap above is the wider, so the farther decimal may be the one that fits.
            for rounding in (ROUND_HALF_EVEN, ROUND_UP):
                short = Context(prec=digits, rounding=rounding).create_decimal_from_float(value)
                if round_bits(Fraction(short), fmt) == bits and (fmt.nan or abs(short) <= fmt.largest):
                    return short
    return Decimal(repr(value))


def join_complex(real: str, imaginary: str) -> str:
    return f"{real}{'' if imaginary.startswith('-') else '+'}{imaginary}j"


def show_words(words: str, fmt: Format) -> list[str]:
    """Each element of `words`, which are hex as in `Stored.bits`, in any format."""
    parts = [show(int(word, 16), fmt.part) for word in words.split()]
    return list(map(join_complex, parts[::2], parts[1::2])) if fmt.kind == "complex" else parts


def nest(items: Sequence[Any], shape: Sequence[int]) -> Any:
    """Items in C order as nested lists; for shape (), the one item."""
    if not shape:
        return items[0]
    step = math.prod(shape[1:])
    return [nest(items[i * step : (i + 1) * step], shape[1:]) for i in range(shape[0])]


def show_nested(items: Any) -> str:
    return f"[{', '.join(map(show_nested, items))}]" if isinstance(items, list) else str(items)


def show_array(stored: Stored, limit: int | None = None) -> str:
    """The array as a literal such as `[[1, 2], [3, 4]]`; past `limit` elements, its start and its shape."""
    fmt = formats.find(stored.dtype)
    if stored.excerpt or (limit is not None and math.prod(stored.shape) > limit):
        words = stored.excerpt.head if stored.excerpt else stored.bits
        count = (limit or len(words)) * (fmt.bits // fmt.part.bits)
        first = show_words(" ".join(words.split(maxsplit=count)[:count]), fmt)
        return f"[{', '.join([*first, '...'])}] (shape {'x'.join(map(str, stored.shape))})"
    if 0 in stored.shape[:-1]:  # nested lists stop at the first empty axis
        return f"{{values: [], shape: {stored.shape}}}"
    return show_nested(nest(show_words(stored.bits, fmt), stored.shape))
