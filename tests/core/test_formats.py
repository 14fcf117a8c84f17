"""The formats that only `cast` has, against their definitions in exact fractions, and against ml_dtypes."""

from fractions import Fraction
from functools import cache
from math import nan

import lastbit
import numpy as np
import pytest
from lastbit.checks.io.arrays import convert, save
from lastbit.checks.io.numbers import read_bits, read_number
from lastbit.checks.io.tensors import read_file
from lastbit.checks.io.text import show
from lastbit.core.errors import InputError
from lastbit.core.formats import BF16, E2M1, E2M3, E4M3, E5M2, E8M0, F16, F32, F64, STORAGE, find, holds
from lastbit.oracles.numbers.rounding import from_bits, round_bits, rounded

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Exponent bits, fraction bits and bias, from the OCP MX specification and from AMD's fnuz types.
FIELDS = {
    "float4_e2m1fn": (2, 1, 1),
    "float6_e2m3fn": (2, 3, 1),
    "float6_e3m2fn": (3, 2, 3),
    "float8_e4m3fnuz": (4, 3, 8),
    "float8_e5m2fnuz": (5, 2, 16),
}


@cache
def ladder(fmt):
    """Each magnitude by its code, and then the one that would come next."""
    if fmt is E8M0:
        return [Fraction(2) ** (code - 127) for code in range(256)]
    exponent_bits, fraction_bits, bias = FIELDS[fmt.name]
    fields = (divmod(code, 2**fraction_bits) for code in range(2 ** (exponent_bits + fraction_bits) + 1))
    return [(bool(e) + Fraction(f, 2**fraction_bits)) * Fraction(2) ** (max(e, 1) - bias) for e, f in fields]


@cache
def ties(fmt):
    return [float((a + b) / 2) for a, b in zip(ladder(fmt), ladder(fmt)[1:], strict=False)]


def searched(x, fmt):
    """The pattern of each float64, by a search among the ties, which float64 holds exactly."""
    low, high = (np.searchsorted(ties(fmt), abs(x), side) for side in ("left", "right"))
    if fmt is E8M0:
        return np.where(x > 0, high, 255)
    code, sign = np.where(low % 2, high, low), len(ties(fmt))
    if fmt.name.endswith("uz"):
        return np.where(code == sign, sign, code + sign * (np.signbit(x) & (code > 0)))
    return np.where(np.isnan(x), sign, np.minimum(code, sign - 1) + sign * np.signbit(x))


def every(fmt):
    return np.arange(2**fmt.width).astype(fmt.raw).view(fmt.dtype)


def near_ties(fmt, source):
    x = np.array([*ties(fmt), 0, np.inf, nan], source.dtype)
    x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, np.inf)])
    return np.concatenate([x, -x])


@pytest.mark.parametrize("fmt", STORAGE)
def test_every_pattern_has_its_value(fmt):
    sizes = [float(x) for x in ladder(fmt)[:-1]]
    negative = [nan if fmt.name.endswith("uz") else -0.0, *(-x for x in sizes[1:])]
    values = [*sizes, nan] if fmt is E8M0 else sizes + negative
    assert (fmt.largest, fmt.tiny) == (sizes[-1], min(filter(None, sizes)))
    for found in (
        [from_bits(bits, fmt) for bits in range(len(values))],
        lastbit.apply("cast", every(fmt), to="float64"),
        every(fmt),
    ):
        assert list(map(repr, map(float, found))) == list(map(repr, values))
    for bits, x in enumerate(values):
        assert read_number(show(bits, fmt), fmt) == (bits,), x


@pytest.mark.parametrize("fmt", STORAGE)
def test_the_engine_and_the_oracles_round_every_input(fmt):
    for x in (*map(every, (BF16, F16)), near_ties(fmt, F32), near_ties(fmt, F64)):
        wide = x.astype(float)
        want = searched(wide, fmt).astype(np.uint8)
        assert lastbit.apply("cast", x, to=fmt.name).tobytes() == want.tobytes()
        specified = fmt.nan | ~np.isnan(wide)
        found, value = (y[specified] for y in (rounded(wide, fmt), want.view(fmt.dtype).astype(float)))
        assert np.where(np.isnan(value), np.isnan(found), found.view("u8") == value.view("u8")).all()
        few = slice(None, None, 61 if x.itemsize == 2 else 1)
        assert [round_bits(y, fmt) for y in wide[few].tolist()] == want[few].tolist()
        # ml_dtypes rounds a float64 twice, and into e8m0 it rounds float32's subnormals up.
        if x.dtype != float:
            comparable = specified & ((fmt is not E8M0) | (abs(wide) >= F32.normal))
            assert (x.astype(np.float32).astype(fmt.dtype).view(np.uint8) == want)[comparable].all()


@pytest.mark.parametrize("fmt", STORAGE)
def test_what_a_format_holds(fmt):
    for other in (*STORAGE, E4M3, E5M2, BF16, F16):
        values = every(fmt).astype(float)
        values = values[~np.isnan(values)]
        assert not holds(other, fmt) or (values.astype(other.dtype).astype(float) == values).all()
    assert holds(BF16, fmt)


def verdict(kernel, to, **options):
    (result,) = lastbit.check(
        "cast", kernel, dtype="f32", mode="forward", to=to.name, samples=2000, **options
    )
    return result.verdict


def by_search(fmt, change=lambda x: x):
    return lambda x: np.asarray(searched(change(x.astype(float)), fmt), np.uint8).view(fmt.dtype)


@pytest.mark.parametrize("fmt", STORAGE)
def test_twins(fmt):
    assert verdict(by_search(fmt), fmt) == "pass"
    for factor in (1 + 2.0**-40, 1 - 2.0**-40):  # ties go one way
        tied = by_search(fmt, lambda x, factor=factor: x * factor)
        assert verdict(tied, fmt, inputs="hard") == ("pass" if fmt is E8M0 else "fail")
    assert verdict(by_search(fmt, lambda x: np.where(np.isinf(x), 1, x)), fmt, inputs="edges") == "fail"
    numbered = by_search(fmt, lambda x: np.where(np.isnan(x), 1, x))
    assert verdict(numbered, fmt, inputs="edges") == ("fail" if fmt.nan else "pass")


def test_twins_of_what_a_format_lacks():
    assert verdict(by_search(E2M1, lambda x: x + 0.0), E2M1, inputs="edges") == "fail"
    assert verdict(by_search(E8M0, lambda x: np.maximum(abs(x), 1e-60)), E8M0, inputs="edges") == "pass"
    assert verdict(by_search(E8M0, lambda x: np.where(x == 0, 1, x)), E8M0, inputs="edges") == "fail"
    clamped = by_search(fnuz := find("e4m3fnuz"), lambda x: x.clip(-240, 240))
    assert [verdict(clamped, fnuz, inputs="edges", allow=x) for x in ([], ["saturate"])] == ["fail", "pass"]

    def sign_in_the_top_bit(x):
        return np.asarray(abs(x).astype(E2M1.dtype).view(np.uint8) | np.signbit(x) * np.uint8(128)).view(
            E2M1.dtype
        )

    assert verdict(sign_in_the_top_bit, E2M1, inputs="typical") == "fail"


@pytest.mark.parametrize("fmt", [E2M1, E8M0, find("e5m2fnuz")])
def test_every_input_as_a_source(fmt):
    (result,) = lastbit.check("cast", dtype=fmt.name, to="e2m3", mode="forward", exhaustive=True)
    assert (result.verdict, result.count, result.unspecified) == ("pass", 2**fmt.width - fmt.nan, fmt.nan)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
@pytest.mark.parametrize("fmt", STORAGE)
def test_files(fmt, suffix, tmp_path):
    save(path := tmp_path / f"x{suffix}", {"x": every(fmt)[1:]})
    assert convert(read_file(path, fmt), fmt, exact=True).tobytes() == every(fmt)[1:].tobytes()


def test_packed_safetensors(tmp_path):
    def read(dtype, count):
        header = b'{"x":{"dtype":"%b","shape":[%d],"data_offsets":[0,3]}}' % (dtype, count)
        (path := tmp_path / "x.safetensors").write_bytes(
            len(header).to_bytes(8, "little") + header + b"\x21\xf7\x08"
        )
        return read_file(path, None)

    assert read(b"F4", 6).astype(float).tolist() == [0.5, 1, 6, -6, 0, 0]
    with pytest.raises(InputError, match="one value a byte"):
        read(b"F6_E2M3", 4)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: find("float4_e3m0"), "unknown dtype"),
        (lambda: read_number("nan", E2M1), "only finite numbers"),
        (lambda: read_number("0", E8M0), "only positive numbers"),
        (lambda: read_bits("0x40", E2M3), "too many bits"),
        (lambda: convert(np.uint8([0x21]), E2M1), "low 4 bits"),
        (lambda: convert(np.float32([nan]), E2M1), "has none"),
        (lambda: lastbit.apply("add", every(E2M1), every(E2M1)), "add has no float4_e2m1fn"),
    ],
)
def test_bad_input(work, message):
    with pytest.raises(InputError, match=message):
        work()
