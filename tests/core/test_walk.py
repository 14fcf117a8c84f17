"""The array loop, against NumPy on every kind of layout."""

import multiprocessing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lastbit.core.compile.kernel import Kernel, Slot
from lastbit.core.compile.lanes import usually
from lastbit.core.targets.select import machine
from lastbit.core.threads import set_threads

CPU = machine("cpu")
SUBTRACT = Kernel("subtract", [Slot("i32")] * 2, lambda a, b: [[a[0] - b[0]]])
SWAP = Kernel("swap", [Slot("u8", 3)], lambda x: [x[::-1], [x[0].to("u64")]])


@st.composite
def views(draw, shape, broadcasts):
    if broadcasts:
        shape = [draw(st.sampled_from([n, n, 1])) for n in shape][draw(st.integers(0, len(shape))) // 2 :]
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, -1, 2])) for _ in shape]
    sizes = [shape[i] * abs(steps[i]) for i in order]
    base = np.random.default_rng(draw(st.integers(0, 9))).integers(-999, 999, sizes, np.int32)
    return base.transpose(np.argsort(order).astype(int))[(..., *(slice(None, None, s) for s in steps))]


SHAPES = st.lists(st.sampled_from([1, 2, 3, 32, 65, 300, 5000]), max_size=4).filter(
    lambda s: np.prod(s) < 2e5
)


@given(st.data(), SHAPES)
@settings(max_examples=300)
def test_any_layout(data, shape):
    a, b, out = (data.draw(views(shape, broadcasts)) for broadcasts in (True, True, False))
    outside = out.base.sum() - out.sum()
    CPU.map(SUBTRACT, (a, b), (out,))
    assert (out == a - b).all()
    assert out.base.sum() - out.sum() == outside


@given(st.data(), SHAPES)
def test_a_fold_takes_each_step_once(data, shape):
    steps, total = data.draw(views([3, *shape], False)), data.draw(views(shape, False))
    want = total - steps.sum(0)
    CPU.fold(SUBTRACT, total, [steps])
    assert (total == want).all()


def test_records_and_several_outputs():
    x = np.random.default_rng(0).integers(0, 255, (1001, 3), np.uint8)
    swapped, first = np.empty(1001, "V3"), np.empty(1001, np.uint64)
    CPU.map(SWAP, [x.view("V3")[:, 0]], [swapped, first])
    assert (swapped.view(np.uint8).reshape(-1, 3) == x[:, ::-1]).all()
    assert (first == x[:, 0]).all()


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("count", [1, 3, 8])
def test_outputs_that_stream_past_the_cache(offset, count):
    a = np.arange(2**22 + 37, dtype=np.int32)
    out = np.empty(len(a) + 1, np.int32)[offset:][: len(a)]
    set_threads(count)
    try:
        CPU.map(SUBTRACT, (a, a[::-1]), (out,))
    finally:
        set_threads(None)
    assert (out == a - a[::-1]).all()


def test_the_rare_branch_changes_only_its_own_lanes():
    kernel = Kernel("rare", [Slot("f64")], lambda x: [usually(x[0] > 0, [x[0].sqrt()], [x[0] * 2])])
    x = np.where(np.arange(1000) % 97, 4.0, -1.0)
    out = np.empty_like(x)
    CPU.map(kernel, [x], [out])
    assert (out == np.where(x > 0, 2, -2)).all()


def _subtract_many():
    a = np.ones(2**21, np.int32)
    CPU.map(SUBTRACT, (a, a), (a,))
    assert not a.any()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_still_computes():
    _subtract_many()
    child = multiprocessing.get_context("fork").Process(target=_subtract_many)
    child.start()
    child.join(60)
    assert child.exitcode == 0
