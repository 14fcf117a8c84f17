"""What the one generator promises of every op's inputs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lastbit.checks.job import Block
from lastbit.checks.plan import generated_calls, plan
from lastbit.checks.settings import Settings
from lastbit.core.ops import SIGNATURES

KINDS = ["exp", "add", "fma", "sum", "softmax", "matmul", "scatter", "gather"]


def calls(op, inputs="typical", mode="forward", dtype="f32", params=None, **options):
    check = plan([op], [dtype], [mode], params)[0]
    return list(generated_calls(check, Settings(**options), Block(inputs, 0)))


@pytest.mark.parametrize("op", KINDS)
def test_every_op_meets_each_tile_each_rank_and_long_axes(op):
    shapes = [x.shape for call in calls(op) for x in call.inputs]
    lengths = {n for shape in shapes for n in shape}
    assert {0, 1, *(2**k + step for k in range(3, 13) for step in (-1, 0, 1))} <= lengths
    assert any(2**15 < n < 2**16 for n in lengths) and max(lengths) > 2**16
    assert {len(shape) for shape in shapes} >= set(range(0 if op in ("exp", "add", "fma") else 1, 6))


@pytest.mark.parametrize(("op", "name"), [("softmax", "axis"), ("gather", "dim"), ("scatter", "dim")])
def test_every_axis_is_tried_unless_the_user_names_one(op, name):
    tried = {(call.inputs[0].ndim, call.params[name] % call.inputs[0].ndim) for call in calls(op)}
    assert tried >= {(rank, axis) for rank in range(1, 6) for axis in range(rank)}
    assert {call.params[name] for call in calls(op, params={name: -1})} == {-1}


def test_arrays_lie_in_memory_in_every_usual_way():
    arrays = [call.inputs[0] for call in calls("exp") if call.inputs[0].size > 1]
    assert any(0 in x.strides for x in arrays) and any(min(x.strides) < 0 for x in arrays)
    assert any(x.ndim == 4 and x.strides[1] == x.itemsize for x in arrays)  # channels last


def test_nans_have_both_signs_and_payloads_in_the_low_bits_alone():
    x = np.concatenate([call.inputs[0] for call in calls("cast", "edges")], None)
    assert {0x7FFFFFFF, 0x7F800001, 0xFF800001, 0x7FC00000} <= set(x[np.isnan(x)].view(np.uint32).tolist())


@pytest.mark.parametrize(
    ("allow", "low", "high"),
    [((), True, True), (("wrap-indices",), True, True), (("unchecked-indices",), False, False)],
)
def test_indices_leave_the_range_unless_the_kernel_trusts_them(allow, low, high):
    made = calls("gather", "hard", allow=frozenset(allow))
    assert any(call.inputs[1].min() < 0 for call in made) == low
    assert any(call.inputs[1].max() >= len(call.inputs[0]) for call in made) == high


def test_indices_stay_in_range_beyond_2_to_the_23_slots():
    for call in calls("gather", dtype="int8", shapes=((10_000_000,), (1000,)), samples=1000):
        assert 0 <= call.inputs[1].min() <= call.inputs[1].max() < 10_000_000


@settings(max_examples=25)
@given(
    st.sampled_from(KINDS),
    st.sampled_from(["typical", "wide", "edges", "hard"]),
    st.sampled_from(["forward", "jvp", "vjp"]),
    st.sampled_from(["e4m3", "bf16", "f64"]),
    st.integers(0, 2**32),
)
def test_a_seed_gives_the_same_calls_and_each_fits_its_signature(op, inputs, mode, dtype, seed):
    first, second = (calls(op, inputs, mode, dtype, seed=seed, samples=500) for _ in range(2))
    for call, again in zip(first, second, strict=True):
        assert [x.tobytes() for x in call.arrays] == [x.tobytes() for x in again.arrays]
        (shape,) = SIGNATURES[op].out_shapes([x.shape for x in call.inputs], call.params)
        assert [g.shape for g in call.grads] == [shape] * (mode == "vjp")
