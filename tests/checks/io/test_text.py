from decimal import Decimal

import numpy as np
import pytest
from lastbit.checks.io.stored import store
from lastbit.checks.io.text import show, show_array
from lastbit.core.formats import BF16, BOOL, E4M3, F16, F32, F64, find


@pytest.mark.parametrize(
    ("bits", "fmt", "text"),
    [
        (0x3F81, BF16, "1.01"),
        (0x4380, BF16, "256"),
        (0x8000, BF16, "-0"),
        (0xFF80, BF16, "-inf"),
        (0xFFC1, BF16, "nan"),
        (0x7BFF, F16, "65504"),
        (0x7E, E4M3, "448"),
        (0x3DCCCCCD, F32, "0.1"),
        (0x60AD78EC, F32, "1e20"),
        (1, F64, "5e-324"),
        (0xFF, find("int8"), "-1"),
        (0xFF, find("uint8"), "255"),
        (1, BOOL, "true"),
    ],
)
def test_known_texts(bits, fmt, text):
    assert show(bits, fmt) == text


def test_float32_digits_are_those_of_numpy():
    rng = np.random.default_rng(0)
    for bits in [*rng.integers(1, 0x7F800000, 1000).tolist(), *(e << 23 for e in range(1, 255))]:
        value = np.uint32(bits).view(np.float32)
        text = show(bits, F32)
        assert Decimal(text) == Decimal(np.format_float_scientific(value)) or text == str(int(value))


def test_arrays():
    assert show_array(store(np.float32([[1, 2], [3, 0.5]]).T)) == "[[1, 3], [2, 0.5]]"
    assert show_array(store(np.array(complex(-0.0, -np.inf), np.complex64))) == "-0-infj"
    assert show_array(store(np.zeros((2, 0)))) == "[[], []]"
    assert show_array(store(np.arange(6).reshape(2, 3) * 1j), 2) == "[0+0j, 0+1j, ...] (shape 2x3)"
