"""Write engine/functions/coefficients.py: `python scripts/coefficients.py`.

Each polynomial is a minimax fit, by Remez's exchange on a fixed grid; the pieces of Mills's ratio are
Chebyshev interpolants. The oracles use none of them.
"""

import struct
from collections.abc import Callable
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from mpmath import MPContext

TARGET = Path(__file__).parent.parent / "engine/functions/coefficients.py"
mp = MPContext()
mp.prec = 200
Curve = Callable[[Any], Any]


def minimax(f: Curve, weight: Curve, low: Any, high: Any, terms: int) -> tuple[list[Any], Any]:
    """The coefficients, lowest first, that minimise max |weight (p - f)|, and that maximum."""
    count = 24 * terms
    grid = [(low + high) / 2 - (high - low) / 2 * mp.cospi((i + mp.mpf(0.5)) / count) for i in range(count)]
    values, weights = [f(x) for x in grid], [abs(weight(x)) for x in grid]
    places = [(2 * i + 1) * count // (2 * terms + 2) for i in range(terms + 1)]
    for _ in range(8):
        rows = [[grid[i] ** j for j in range(terms)] + [(-1) ** n / weights[i]] for n, i in enumerate(places)]
        fit = list(mp.lu_solve(rows, [values[i] for i in places]))[:terms]
        errors = [
            w * (mp.fdot(fit, [x**j for j in range(terms)]) - y)
            for x, y, w in zip(grid, values, weights, strict=True)
        ]
        runs = groupby(enumerate(errors), lambda pair: pair[1] > 0)
        peaks = [max(run, key=lambda pair: abs(pair[1]))[0] for _, run in runs]
        while len(peaks) > terms + 1:
            peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
        if peaks == places:
            break
        places = peaks
    return fit, max(map(abs, errors))


def single(x: Any) -> float:
    return float(struct.unpack("f", struct.pack("f", float(x)))[0])


def words(x: Any, count: int) -> list[float]:
    """Floats whose sum is x."""
    return [float(x), *words(x - float(x), count - 1)] if count else []


def entry(name: str, meaning: str, values: list[float]) -> str:
    return f"# {meaning}\n{name} = (\n" + "".join(f"    {x!r},\n" for x in values) + ")\n"


def fitted(name: str, meaning: str, f: Curve, weight: Curve, low: Any, high: Any, terms: int) -> str:
    """A name that ends in 32 is evaluated in float32, so its terms are rounded to that."""
    fit, error = minimax(f, weight, mp.mpf(low), mp.mpf(high), terms)
    values = [single(c) if name.endswith("32") else float(c) for c in fit]
    return entry(name, f"{meaning}; weighted error 2^{float(mp.log(error, 2)):.1f}", values)


def rows(name: str, meaning: str, table: list[list[float]]) -> str:
    """Tuples of 16 values, four to a line."""
    lines = [
        ",\n     ".join(", ".join(map(repr, row[i : i + 4])) for i in range(0, len(row), 4)) for row in table
    ]
    return f"# {meaning}\n{name} = (\n" + "".join(f"    ({x}),\n" for x in lines) + ")  # fmt: skip\n"


def sixteenths() -> str:
    exact = [mp.mpf(2) ** (mp.mpf(j) / 16) for j in range(16)]
    table = [[float(x) for x in exact], [float(mp.log(x / float(x))) for x in exact]]
    return rows("SIXTEENTHS", "2^(j / 16), rounded; then the logarithm of the exact value over that", table)


def mills(terms: int) -> str:
    """Piece j is for the a whose a + 2, rounded to three bits, is the jth such number from 2 on."""
    ratio = cache(lambda a: mp.ncdf(-a) * mp.exp(a * a / 2))
    centres = [mp.mpf(4 + j % 4) * 2 ** (j // 4) / 2 - 2 for j in range(17)]
    pieces, worst = [], 0
    for below, centre, above in zip([0, *centres], centres, centres[1:], strict=False):
        low, high = (below - centre) / 2, (above - centre) / 2 + 1e-9  # so that no node is the centre
        nodes = [(low + high + (high - low) * mp.cospi((i + mp.mpf(0.5)) / terms)) / 2 for i in range(terms)]
        powers = [[d ** (j + 1) for j in range(terms)] for d in (*nodes, low, high)]
        fit = list(mp.lu_solve(powers[:terms], [ratio(centre + d) - ratio(centre) for d in nodes]))
        errors = [(ratio(centre) + mp.fdot(fit, x)) / ratio(centre + x[0]) - 1 for x in powers[terms:]]
        worst = max(worst, *map(abs, errors))
        pieces.append([*words(ratio(centre), 2), *map(float, fit)])
    meaning = f"exp(a^2 / 2) Phi(-a) in 16 pieces; relative error 2^{float(mp.log(worst, 2)):.1f}"
    layout = "The rows are the two words of the value at each centre, then the terms in the distance from it"
    return rows("MILLS", f"{meaning}.\n# {layout}", [list(row) for row in zip(*pieces, strict=True)])


def source() -> str:
    half, quarter = mp.ln2 / 2 + 1e-4, (mp.pi / 4 + 1e-4) ** 2

    def exp_rest(r: Any) -> Any:
        return (mp.expm1(r) - r) / r**2

    def atanh_rest(z: Any) -> Any:
        return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z

    def sin_rest(z: Any) -> Any:
        return (mp.sinc(mp.sqrt(z)) - 1) / z

    def two_rest(r: Any) -> Any:
        return mp.expm1(r * mp.ln2) / r

    def log_rest(f: Any) -> Any:
        return (mp.log1p(f) - f) / f**2

    def cos_rest(z: Any) -> Any:
        return (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2

    def sin_weight(z: Any) -> Any:
        return z / mp.sinc(mp.sqrt(z))

    exp_meaning, atanh_meaning = "(e^r - 1 - r) / r^2", "(2 atanh s - 2 s) / s^3 in s^2"
    sin_meaning = "(sin r - r) / r^3 in r^2"
    fits: list[tuple[str, str, Curve, Curve, Any, Any, int]] = [
        ("EXP", exp_meaning, exp_rest, lambda r: abs(r) + 1e-3, -half / 16, half / 16, 6),
        ("EXP_32", exp_meaning, exp_rest, lambda r: r * r / mp.exp(r) + 1e-3, -half, half, 5),
        ("EXP2_SHORT", "(2^r - 1) / r", two_rest, lambda r: 1 / two_rest(r), -0.5, 0.5, 6),
        ("ATANH", f"{atanh_meaning}, for |s| <= 1/5", atanh_rest, lambda z: z / 2, 0, 0.2001**2, 7),
        ("ATANH_WIDE", f"{atanh_meaning}, for |s| <= 1/3", atanh_rest, lambda z: z / 2, 0, 1 / 9, 10),
        ("LOG_32", "(log(1 + f) - f) / f^2", log_rest, lambda f: abs(f) + 1e-2, -1 / 3, 1 / 3, 9),
        ("LOG1P_32", "(log(1 + f) - f) / f^2", log_rest, lambda f: abs(f) + 1e-2, -0.25, 0.5, 9),
        ("SIN", sin_meaning, sin_rest, sin_weight, 0, quarter, 6),
        ("SIN_SHORT", sin_meaning, sin_rest, sin_weight, 0, 4 * quarter, 4),
        ("COS", "(cos r - 1 + r^2 / 2) / r^4 in r^2", cos_rest, lambda z: z * z, 0, quarter, 6),
    ]
    with mp.workprec(1400):
        digits = f"{int(mp.ldexp(2 / mp.pi, 1280)):x}"
    gate = mp.sqrt(8 / mp.pi)
    short = float(mp.nint(gate * 2**40)) / 2**40
    return "\n".join(
        [
            '"""Written by scripts/coefficients.py. A polynomial\'s lowest term comes first."""\n',
            entry("LN2", "log 2", words(mp.ln2, 2)),
            entry("HALF_PI", "pi / 2", words(mp.pi / 2, 3)),
            entry("DENSITY", "1 / sqrt(2 pi)", words(mp.npdf(0), 2)),
            entry("GELU_LINEAR", "sqrt(8 / pi), with a first word of 41 bits", [short, float(gate - short)]),
            entry("GELU_CUBIC", "0.044715 sqrt(8 / pi)", words(gate * 44715 / 10**6, 2)),
            *(fitted(*fit) for fit in fits),
            sixteenths(),
            mills(13),
            "# 2 / pi in hexadecimal, from the point\nTWO_OVER_PI = (\n"
            + "".join(f'    "{digits[i : i + 80]}"\n' for i in range(0, len(digits), 80))
            + ")\n",
        ]
    )


if __name__ == "__main__":
    TARGET.write_text(source())
