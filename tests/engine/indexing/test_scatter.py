"""Scatter and gather against plain loops and PyTorch, on the CPU and on a GPU if there is one."""

from fractions import Fraction
from math import prod

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lastbit.core.errors import InputError
from lastbit.core.targets.select import machine
from lastbit.core.threads import set_threads
from lastbit.engine.api import apply, jvp, vjp

TARGETS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
COMBINE = {"assign": lambda _, new: new, "add": np.add, "mul": np.multiply, "min": min, "max": max}
# The tensor's shape, the indices' shape and dim: chunks, windows, held and reused tiles, and prefetching.
LARGE = {
    "1d-few": ((100,), (300_001,), 0),
    "1d-many": ((300_001,), (200_003,), 0),
    "rows-few": ((301, 7), (301, 503), 1),
    "rows-many": ((301, 499), (301, 503), -1),
    "columns-few": ((7, 70), (3001, 70), 0),
    "columns-many": ((20_001, 21), (9001, 21), 0),
    "middle": ((40, 300, 9), (40, 301, 9), 1),
}
on_each_target = pytest.mark.parametrize("target", TARGETS)


@pytest.fixture(autouse=True)
def default_threads():
    yield
    set_threads(None)


def targets_of(indices, dim):
    grid = list(np.indices(indices.shape, sparse=True))
    grid[dim] = indices
    return tuple(grid)


def by_loop(tensor, indices, value, dim, update):
    out = tensor.copy()
    for p in np.ndindex(indices.shape):
        q = tuple(indices[p] if axis == dim % len(p) else i for axis, i in enumerate(p))
        out[q] = COMBINE[update](out[q], value[p])
    return out


def any_layout(x, rng):
    order = rng.permutation(x.ndim)
    room = np.zeros([2 * x.shape[k] for k in order], x.dtype)
    view = room[tuple(slice(None, None, rng.choice([2, -2])) for _ in order)].transpose(np.argsort(order))
    view[...] = x
    return x if rng.random() < 0.4 else view


@on_each_target
@settings(max_examples=150)
@given(
    shape=st.lists(st.integers(1, 3), min_size=1, max_size=5),
    update=st.sampled_from(list(COMBINE)),
    dtype=st.sampled_from(["float64", "int16", "bool"]),
    index_type=st.sampled_from(["int8", "uint16", "int32", "int64", "uint64"]),
    seed=st.integers(0, 2**32),
)
def test_any_rank_dim_extent_and_layout(target, shape, update, dtype, index_type, seed):
    rng = np.random.default_rng(seed)
    dim = int(rng.integers(-len(shape), len(shape)))
    extents = [int(rng.integers(1, n + 1)) for n in shape]
    extents[dim] = int(rng.integers(0, 7))
    tensor, value = (any_layout(rng.integers(-3, 4, s).astype(dtype), rng) for s in (shape, extents))
    indices = any_layout(rng.integers(0, shape[dim], extents).astype(index_type), rng)
    out, taken = any_layout(np.ones_like(tensor), rng), any_layout(np.ones_like(value), rng)
    apply("scatter", tensor, indices, value, dim=dim, update=update, out=out, target=target)
    np.testing.assert_array_equal(out, by_loop(tensor, indices, value, dim, update))
    apply("gather", tensor, indices, dim=dim, out=taken, target=target)
    np.testing.assert_array_equal(taken, tensor[targets_of(indices, dim)])


@on_each_target
@pytest.mark.parametrize("update", list(COMBINE))
@pytest.mark.parametrize(
    "shapes", [((9,), (40,), 0), ((3, 4, 5), (3, 9, 5), 1), ((4, 6), (3, 8), -1), LARGE["middle"]], ids=str
)
def test_pytorch_agrees_with_values_and_gradients(target, update, shapes):
    torch = pytest.importorskip("torch")
    (shape, extents, dim), rng = shapes, np.random.default_rng(1)
    tensor, value = (rng.choice([0, 1, 1, -1.5, 0.3, 2.7], s) for s in (shape, extents))
    grad, tangents = rng.normal(size=shape), (rng.normal(size=shape), rng.normal(size=extents))
    indices = rng.integers(0, shape[dim], extents)
    if update == "assign":  # with duplicates the conventions differ
        indices = np.argsort(rng.random(shape), dim)[tuple(map(slice, extents))].compress([1, 1, 1], dim)
        value, tangents = rng.normal(size=indices.shape), (tangents[0], rng.normal(size=indices.shape))
    x, v = (torch.tensor(a, requires_grad=True) for a in (tensor, value))
    if update == "assign":
        expected = x.scatter(dim, torch.tensor(indices), v)
    else:
        name = {"add": "sum", "mul": "prod", "min": "amin", "max": "amax"}[update]
        expected = x.scatter_reduce(dim, torch.tensor(indices), v, name)
    expected.backward(torch.tensor(grad))
    inputs, params = (tensor, indices, value), {"dim": dim, "update": update, "target": target}
    of_tensor, of_indices, of_value = vjp("scatter", inputs, grad, **params)
    assert of_indices.shape == (0,)
    for got, want in (
        (apply("scatter", *inputs, **params), expected),
        (of_tensor, x.grad),
        (of_value, v.grad),
    ):
        np.testing.assert_allclose(got, want.detach().numpy(), rtol=1e-13, atol=1e-14)
    pairing = (x.grad.numpy() * tangents[0]).sum() + (v.grad.numpy() * tangents[1]).sum()
    assert (jvp("scatter", inputs, tangents, **params) * grad).sum() == pytest.approx(pairing, rel=1e-10)


@on_each_target
@pytest.mark.parametrize("layout", LARGE)
@pytest.mark.parametrize(("update", "index_type"), [("add", "int64"), ("assign", "int32")])
def test_large_calls_are_right_at_any_thread_count(target, layout, update, index_type):
    (shape, extents, dim), rng = LARGE[layout], np.random.default_rng(2)
    tensor, value = (rng.integers(-99, 99, s).astype(np.float32) for s in (shape, extents))
    indices = rng.integers(0, shape[dim], extents).astype(index_type)
    expected, places = tensor.copy(), targets_of(indices, dim)
    if update == "add":
        np.add.at(expected, places, value)
    else:
        last = np.full(shape, -1)
        np.maximum.at(last, places, np.arange(value.size).reshape(extents))
        expected = np.where(last < 0, tensor, value.ravel()[last])
    for count in (1, 2, 8):
        set_threads(count)
        got = apply("scatter", tensor, indices, value, dim=dim, update=update, target=target)
        np.testing.assert_array_equal(got, expected)
        np.testing.assert_array_equal(
            apply("gather", tensor, indices, dim=dim, target=target), tensor[places]
        )


@on_each_target
@pytest.mark.parametrize("layout", LARGE)
def test_the_bits_do_not_depend_on_the_threads(target, layout):
    (shape, extents, dim), rng = LARGE[layout], np.random.default_rng(3)
    # Huge terms that cancel swallow the small ones, so any change of order shows.
    value = rng.choice([2.0**60, -(2.0**60), 1, 3], extents).astype(np.float32)
    inputs = np.ones(shape, np.float32), rng.integers(0, shape[dim], extents), value
    seen = set()
    for count in (1, 2, 8):
        set_threads(count)
        seen.add(apply("scatter", *inputs, dim=dim, target=target).tobytes())
    assert len(seen) == 1


@on_each_target
@pytest.mark.parametrize("layout", LARGE)
@pytest.mark.parametrize("bad", [-1, None])
def test_a_bad_index_writes_nothing(target, layout, bad):
    (shape, extents, dim), on = LARGE[layout], machine(target)
    indices, place = np.zeros(extents, np.int64), [n - 2 for n in extents]
    indices[tuple(place)] = indices.flat[-1] = bad or shape[dim]
    tensor, value = np.ones(shape, np.float32), np.ones(extents, np.float32)
    set_threads(8)
    for op, inputs in (("scatter", (tensor, indices, value)), ("gather", (tensor, indices))):
        out = on.put(np.full(shape if op == "scatter" else extents, 7, np.float32))
        with pytest.raises(InputError) as raised:
            apply(op, *inputs, dim=dim, out=out, target=target)
        assert f"index {bad or shape[dim]} at indices{place} is out of range" in str(raised.value)
        assert (on.get(out) == 7).all()


@on_each_target
@pytest.mark.parametrize("update", list(COMBINE))
def test_derivatives_refuse_a_bad_index(target, update):
    inputs = np.ones(2), np.array([0, 2**64 - 1], np.uint64), np.ones(2)
    for run, direction in ((jvp, (1.0, 1.0)), (vjp, 1.0)):
        with pytest.raises(InputError, match=rf"index {2**64 - 1} at indices\[1\] is out of range"):
            run("scatter", inputs, direction, update=update, target=target)


@on_each_target
def test_a_thousand_bfloat16_ones_give_a_thousand(target):
    zero, indices, ones = (
        np.zeros(1, ml_dtypes.bfloat16),
        np.zeros(1000, int),
        np.ones(1000, ml_dtypes.bfloat16),
    )
    assert apply("scatter", zero, indices, ones, target=target)[0] == 1000
    assert vjp("gather", (zero, indices), ones, target=target)[0][0] == 1000


@on_each_target
@pytest.mark.parametrize("slots", [1, 3_000_000])
@pytest.mark.parametrize(("update", "each"), [("add", 1), ("mul", -1), ("max", 5)])
def test_millions_of_updates_into_one_slot(target, slots, update, each):
    count = 3_000_001
    indices, value = np.full(count, slots - 1), np.full(count, each, np.float32)
    out = apply("scatter", np.full(slots, 2, np.float32), indices, value, update=update, target=target)
    assert out[-1] == {"add": count + 2, "mul": -2, "max": 5}[update]
    assert (out[:-1] == 2).all()


@on_each_target
@settings(max_examples=60)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=9))
def test_float64_is_within_an_ulp_over_the_whole_range(target, members):
    exact = [Fraction(x) for x in members]
    inputs = members[:1], np.zeros(len(members) - 1, int), members[1:]
    for update, want, size in (
        ("add", sum(exact), sum(map(abs, exact))),
        ("mul", prod(exact), abs(prod(exact))),
    ):
        got = apply("scatter", *inputs, update=update, target=target)[0]
        if abs(want) <= np.finfo(float).max:
            assert abs(Fraction(got) - want) <= max(size / 2**52, Fraction(1, 2**1074))
        elif abs(want) >= 2**1024:
            assert got == (np.inf if want > 0 else -np.inf)


@on_each_target
@pytest.mark.parametrize("update", ["assign", "add", "mul"])
@pytest.mark.parametrize("dtype", ["float64", "complex64", "complex128"])
def test_untouched_elements_keep_their_bits(target, update, dtype):
    parts = np.array([1, 1, -0.0, -0.0, np.inf, -0.0, 5e-324, -np.inf], np.finfo(dtype).dtype)
    tensor = parts.view(dtype)
    out = apply("scatter", tensor, [0], [2], update=update, target=target)
    assert out[1:].tobytes() == tensor[1:].tobytes()


def test_out_may_be_the_tensor_itself():
    tensor = np.arange(4.0)
    apply("scatter", tensor, [3, 3], tensor[1:3], out=tensor)
    assert tensor.tolist() == [0, 1, 2, 6]


def test_a_gradient_that_is_not_needed_is_empty():
    inputs = [2.0], [0, 0], [3.0, 5.0]
    assert [x.tolist() for x in vjp("scatter", inputs, 1, (True, False, False), update="mul")] == [
        [15],
        [],
        [],
    ]
    assert [x.tolist() for x in vjp("scatter", inputs, 1, (False, False, True), update="mul")] == [
        [],
        [],
        [10, 6],
    ]


@pytest.mark.parametrize(
    ("inputs", "params", "message"),
    [
        (([1.0], [[0]], [[1.0]]), {}, "rank 1, and its indices have rank 2"),
        (([1.0], [0], [1.0]), {"dim": 1}, "dim 1 of scatter is no axis"),
        (([1.0], [0], [1.0, 2.0]), {}, r"its value has \(2,\)"),
        (([[1.0]], [[0, 0]], [[1.0, 1.0]]), {}, "on axis 1 exceed"),
        (([1.0], [0.0], [1.0]), {}, "must have an integer dtype"),
        (([1j], [0], [1j]), {"update": "max"}, "no order"),
        ((np.empty(0), [0], [1.0]), {}, "out of range"),
    ],
)
def test_bad_calls_are_refused(inputs, params, message):
    with pytest.raises(InputError, match=message):
        apply("scatter", *inputs, **params)


@on_each_target
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("name", LARGE)
def test_the_tensor_may_be_one_broadcast_number(target, dtype, name):
    (cells, shape, dim), rng = LARGE[name], np.random.default_rng(0)
    tensor, indices = np.broadcast_to(dtype(3), cells), rng.integers(cells[dim], size=shape)
    value, due = rng.integers(-9, 9, shape).astype(dtype), tensor.copy()
    np.add.at(due, targets_of(indices, dim), value)
    assert np.array_equal(apply("scatter", tensor, indices, value, dim=dim, update="add", target=target), due)
