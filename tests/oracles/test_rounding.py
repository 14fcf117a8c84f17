import math
import struct
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lastbit.core.formats import BF16, E4M3, E5M2, F16, F32, F64
from lastbit.oracles.numbers.rounding import from_bits, round_bits, to_format

NARROW = [E4M3, E5M2, BF16, F16]


def every_value(fmt):
    with np.errstate(invalid="ignore"):
        return np.arange(2**fmt.bits).astype(fmt.raw).view(fmt.dtype).astype(np.float64).tolist()


@pytest.mark.parametrize("fmt", NARROW)
def test_every_pattern_decodes_as_numpy_has_it_and_rounds_to_itself(fmt):
    for bits, expected in enumerate(every_value(fmt)):
        value = from_bits(bits, fmt)
        assert repr(float(value)) == repr(expected)
        assert isinstance(value, Fraction) == (math.isfinite(expected) and expected != 0)
        assert math.isnan(expected) or round_bits(value, fmt) == bits


@pytest.mark.parametrize("fmt", NARROW)
def test_midpoints_go_to_the_even_neighbour_and_all_else_to_the_nearer(fmt):
    finite = [Fraction(x) for x in every_value(fmt)[: 2 ** (fmt.bits - 1)] if math.isfinite(x)]
    steps = list(enumerate(pairwise([*finite, 2 * finite[-1] - finite[-2]])))
    for low, (a, b) in steps[:300] + steps[::37] + steps[-300:]:
        middle, nudge = (a + b) / 2, (b - a) / 3**50
        assert round_bits(middle, fmt) == low + low % 2
        assert round_bits(middle - nudge, fmt) == low
        assert round_bits(-middle - nudge, fmt) == low + 1 + 2 ** (fmt.bits - 1)


@settings(derandomize=True, max_examples=300)
@given(st.integers(-(10**30), 10**30), st.integers(1, 10**30), st.integers(-1200, 900))
def test_float64_agrees_with_integer_division(top, bottom, scale):
    value = Fraction(top, bottom) * Fraction(2) ** scale
    assert round_bits(value, F64).to_bytes(8) == struct.pack(">d", value.numerator / value.denominator)


@settings(derandomize=True, max_examples=300)
@given(st.floats(allow_nan=False))
def test_float32_agrees_with_the_hardware(value):
    with np.errstate(over="ignore"):
        assert round_bits(value, F32) == np.float32(value).view(np.uint32)


@pytest.mark.parametrize(
    ("value", "fmt", "bits"),
    [
        (1 + Fraction(1, 2**8) + Fraction(1, 2**30), BF16, 0x3F81),
        (Fraction(464), E4M3, 0x7E),
        (Fraction(465), E4M3, 0x7F),
        (math.inf, E4M3, 0x7F),
        (math.nan, E4M3, 0x7F),
        (math.nan, E5M2, 0x7E),
        (-math.nan, F32, 0x7FC00000),
        (Fraction(-1, 10**400), F64, 1 << 63),
        (Fraction(10**400), F64, 0x7FF << 52),
    ],
)
def test_known_values(value, fmt, bits):
    assert round_bits(value, fmt) == bits


@pytest.mark.parametrize("fmt", [*NARROW, F32])
@given(data=st.data())
def test_arrays_round_as_single_numbers_do(fmt, data):
    odd = 2 * data.draw(st.integers(-(2**fmt.precision), 2**fmt.precision)) + 1
    tie = math.ldexp(odd, data.draw(st.integers(fmt.emin - 2 * fmt.precision, fmt.emax - fmt.precision)))
    values = [tie, *np.nextafter(tie, [-math.inf, math.inf]).tolist(), data.draw(st.floats(allow_nan=False))]
    assert to_format(np.array(values), fmt).view(fmt.raw).tolist() == [round_bits(x, fmt) for x in values]
