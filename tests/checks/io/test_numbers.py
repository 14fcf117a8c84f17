import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lastbit.checks.io.numbers import read_number
from lastbit.checks.io.text import show, show_words
from lastbit.core.errors import InputError
from lastbit.core.formats import BF16, C64, E4M3, E5M2, F16, F32, F64, FORMATS, find

ONE, TWO, INF, SIGN = 0x3F800000, 0x40000000, 0x7F800000, 0x80000000


@pytest.mark.parametrize(
    ("bits", "texts"),
    [
        (0x3A83126F, "1e-3 1E-3 .001 0.001 +1e-03 1/1000 1_0e-4 (0.001) -1/-1e3"),
        (0x40400000, "3 3. 03 0x1.8p1 0X1.8P+1 0x3 0x.cp2 6/2"),
        (0x41200000, "010"),
        (INF, "inf .inf +.Inf Infinity INF 1e39 1e20000"),
        (INF | SIGN, "-inf -.inf -Infinity \N{MINUS SIGN}inf"),
        (0x7FC00000, "nan .nan NaN .NAN -nan"),
        (SIGN, "-0 -0.0 -0x0p0 -1e-50 0/-1 -0/3"),
        (1, "1e-45 0x1p-149 0x1.000001p-150"),
        (0, "0 0x1p-150 0e20000"),
    ],
)
def test_spellings(bits, texts):
    assert {text: read_number(text, F32) for text in texts.split()} == dict.fromkeys(texts.split(), (bits,))


def test_a_number_is_rounded_once():
    # By way of float64 each of these would first become the tie 1 + 2^-8, and then 1.
    assert read_number("1.00390625000000000000000001", BF16) == (0x3F81,)
    assert read_number("0x1.0100000000000000001p0", BF16) == (0x3F81,)
    assert read_number("1.00390625", BF16) == (0x3F80,)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        *(
            (text, (ONE, TWO))
            for text in ("1+2j", "1+2i", "1 + 2J", "(1+2j)", "1e+0+2e-0j", "0x1p+0+0x1p+1i")
        ),
        ("2j", (0, TWO)),
        ("-j", (0, ONE | SIGN)),
        ("20e-1j", (0, TWO)),
        ("1", (ONE, 0)),
        ("-0-0j", (SIGN, SIGN)),
        ("inf-infi", (INF, INF | SIGN)),
        ("2/2+4/2j", (ONE, TWO)),
    ],
)
def test_complex(text, parts):
    assert read_number(text, C64) == parts


@pytest.mark.parametrize(
    ("text", "dtype", "word"),
    [
        ("-1", "i8", 255),
        ("1e2", "u8", 100),
        ("0x10", "u8", 16),
        ("18446744073709551615", "u64", 2**64 - 1),
        ("9007199254740993", "i64", 2**53 + 1),
        ("True", "bool", 1),
        ("0", "bool", 0),
    ],
)
def test_integers(text, dtype, word):
    assert read_number(text, find(dtype)) == (word,)


@pytest.mark.parametrize(
    ("text", "dtype", "cause"),
    [
        ("1,5", "f32", "decimal comma"),
        ("1 000", "f32", "no space"),
        ("", "f32", "missing"),
        ("true", "f32", "not a number"),
        ("\N{ARABIC-INDIC DIGIT ONE}", "f32", "not a number"),
        ("1/0", "f32", "divides by zero"),
        ("1e999999999", "f32", "exponent"),
        ("0x1p-999999999", "f32", "exponent"),
        pytest.param("1" * 5000, "f32", "longer than", id="long"),
        ("1+2j", "f32", "is complex"),
        ("0x3f80", "bf16", "may be bits"),
        ("128", "i8", "from -128 to 127"),
        ("-1", "u8", "from 0 to 255"),
        ("1.5", "i32", "whole"),
        ("nan", "i32", "whole"),
        ("inf", "i32", "whole"),
        ("2", "bool", "from 0 to 1"),
    ],
)
def test_refusals(text, dtype, cause):
    with pytest.raises(InputError, match=cause):
        read_number(text, find(dtype))


@settings(derandomize=True, max_examples=300)
@given(st.from_regex(r"-?[0-9]{1,25}\.[0-9]{0,25}e-?[0-3]?[0-9]{1,2}", fullmatch=True))
def test_float64_is_read_as_python_reads_it(text):
    assert read_number(text, F64)[0].to_bytes(8) == struct.pack(">d", float(text))


@settings(derandomize=True, max_examples=500)
@given(st.sampled_from([E4M3, E5M2, BF16, F16, F32, F64]), st.integers(0, 2**64 - 1))
def test_what_is_shown_reads_back(fmt, bits):
    bits %= 2**fmt.bits
    assert show(bits, fmt) == "nan" or read_number(show(bits, fmt), fmt) == (bits,)


def test_a_shown_complex_number_reads_back():
    assert read_number(*show_words("80000000 e0ad78ec", C64), C64) == (SIGN, 0xE0AD78EC)


PIECES = [*"0179.eEpx+-/_ji(), ", "inf", "nan", "0x", "true", "999999"]


@settings(derandomize=True, max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), st.sampled_from(FORMATS))
def test_any_text_gives_bits_or_a_clear_error(text, fmt):
    try:
        words = read_number(text, fmt)
    except InputError:
        return
    assert len(words) * fmt.part.bits == fmt.bits
    assert all(0 <= word < 2**fmt.part.bits for word in words)
