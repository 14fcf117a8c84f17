"""Words and numbers as every report shows them."""

from collections.abc import Mapping
from typing import Any


def printable(text: str, lines: bool = False) -> str:
    """Users' text with its control characters written as escapes. `lines` keeps its line breaks."""
    if text.isprintable():
        return text
    kept = "\n" if lines else ""
    return "".join(c if c.isprintable() or c in kept else repr(c)[1:-1] for c in text)


def ulps(error: float | None) -> str:
    """An error in a few characters."""
    if error is None:
        return "-"
    if error == 0:
        return "0"
    if error < 100:
        return f"{error:.2f}" if error >= 0.005 else "<0.01"
    return f"{error:.0f}" if error < 1e5 else f"{error:.1e}".replace("e+0", "e").replace("e+", "e")


def amount(number: float) -> str:
    """A count or a rate to three digits, as in 12.3M."""
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= 0.9995 * size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def params_text(params: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in params.items())
