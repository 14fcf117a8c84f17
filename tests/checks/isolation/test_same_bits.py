import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lastbit.checks.isolation.layout import same_bits
from lastbit.core.formats import FORMATS

LAYOUTS = [np.asarray, np.asfortranarray, lambda x: x[::-1].copy()[::-1], lambda x: x.repeat(2, 1)[:, ::2]]


@given(
    st.sampled_from(list(FORMATS)),
    st.sampled_from(LAYOUTS),
    st.sampled_from(LAYOUTS),
    st.sampled_from([(3, 5), (301, 443)]),
    st.integers(-(2**20), 2**20),
)
def test_one_bit_differs_in_any_place_and_layout(fmt, first, second, shape, place):
    raw = np.random.default_rng(0).integers(0, 2, (shape[0], shape[1] * fmt.dtype.itemsize), np.uint8)
    x = first(raw.copy().view(fmt.dtype))
    assert same_bits(x, second(raw.view(fmt.dtype)))
    raw.flat[place % raw.size] ^= 1
    assert not same_bits(x, second(raw.view(fmt.dtype)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_large_array_is_copied_to_be_compared(layout):
    y = layout((x := np.full((1001, 1001), np.nan, np.float32)).copy())
    tracemalloc.start()
    try:
        assert same_bits(x, y)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 8
    finally:
        tracemalloc.stop()
