"""A few updates in a large tensor: the results of a small one, at a cost that follows the updates."""

import tracemalloc

import numpy as np
import pytest
from lastbit.core.errors import InputError
from lastbit.core.formats import find
from lastbit.core.targets import pool
from lastbit.core.threads import set_threads
from lastbit.engine.api import apply, jvp, vjp

UPDATES = ["assign", "add", "mul", "min", "max"]
COMBINE = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


@pytest.fixture(autouse=True)
def default_threads():
    yield
    set_threads(None)


def places(indices, dim):
    grid = list(np.indices(indices.shape, sparse=True))
    grid[dim] = indices
    return tuple(grid)


def by_numpy(tensor, indices, value, dim, update):
    out = tensor.copy()
    if update == "assign":
        for k in range(indices.shape[dim]):
            np.put_along_axis(out[corner(indices, dim)], indices.take([k], dim), value.take([k], dim), dim)
    else:
        COMBINE[update].at(out, places(indices, dim), value)
    return out


def corner(indices, dim):
    return tuple(slice(None if axis == dim else n) for axis, n in enumerate(indices.shape))


def draw(rng, dtype):
    """Up to four axes in any order and direction, and indices that collide among five of 4,096 slots."""
    shape = list(rng.integers(1, 4, rng.integers(1, 5)))
    dim, extents = rng.integers(len(shape)), [rng.integers(1, n + 1) for n in shape]
    shape[dim], extents[dim] = 4096, rng.integers(1, 9)
    order = rng.permutation(len(shape))
    tensor = rng.integers(-2, 3, [shape[k] for k in order]).astype(dtype).transpose(np.argsort(order))
    tensor = tensor[tuple(slice(None, None, rng.choice([1, -1])) for _ in shape)]
    slots = np.sort(np.append(rng.choice(4094, 3, replace=False) + 1, [0, 4095]))
    return tensor, slots, rng.integers(0, 5, extents), rng.integers(-2, 3, extents).astype(dtype), int(dim)


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("dtype", ["float64", "int16"])
def test_numpy_agrees_in_any_layout(update, dtype):
    rng = np.random.default_rng(0)
    for _ in range(25):
        tensor, slots, chosen, value, dim = draw(rng, dtype)
        indices = slots[chosen].astype(rng.choice(["uint16", "int64"]))
        want = by_numpy(tensor, indices, value, dim, update)
        np.testing.assert_array_equal(apply("gather", tensor, indices, dim=dim), tensor[places(indices, dim)])
        for out in (None, np.empty_like(tensor), tensor):
            got = apply("scatter", tensor, indices, value, dim=dim, update=update, out=out)
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("update", UPDATES)
def test_derivatives_are_those_of_the_named_slots_alone(update):
    rng = np.random.default_rng(1)
    for _ in range(15):
        tensor, slots, chosen, value, dim = draw(rng, float)
        direction, of_value = rng.normal(size=tensor.shape), rng.normal(size=value.shape)
        large, small = (tensor, slots[chosen], value), (tensor.take(slots, dim), chosen, value)
        params, part = {"dim": dim, "update": update}, direction.take(slots, dim)
        gradients, wanted = vjp("scatter", large, direction, **params), vjp("scatter", small, part, **params)
        np.testing.assert_array_equal(gradients[2], wanted[2])
        for got, want in (
            (gradients[0], wanted[0]),
            (
                jvp("scatter", large, (direction, of_value), **params),
                jvp("scatter", small, (part, of_value), **params),
            ),
        ):
            np.testing.assert_array_equal(got.take(slots, dim), want)
            np.testing.assert_array_equal(np.delete(got, slots, dim), np.delete(direction, slots, dim))


@pytest.mark.parametrize(("shape", "extents", "dim"), [((2**22,), (70_001,), 0), ((501, 1400), (501, 41), 1)])
def test_many_updates_keep_their_order_at_any_thread_count(shape, extents, dim):
    rng = np.random.default_rng(2)
    indices = rng.integers(0, shape[dim] // 64, extents) * 64
    value = rng.choice([2.0**60, -(2.0**60), 1, 3], extents).astype(np.float32)
    want = by_numpy(np.zeros(shape), indices, value.astype(float), dim, "add").astype(np.float32)
    for count in (1, 8):
        set_threads(count)
        np.testing.assert_array_equal(apply("scatter", np.zeros_like(want), indices, value, dim=dim), want)


def peak(run):
    run()  # compiles
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("dtype", "update"),
    [*(("float64", x) for x in UPDATES), ("bfloat16", "add"), ("complex128", "mul"), ("int16", "max")],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_memory_is_one_copy_and_none_in_place(dtype, update, transposed, monkeypatch):
    monkeypatch.setattr(pool, "LARGE", 2**62)  # a reused block would not be counted
    fmt, little = find(dtype), 2**16
    tensor = np.ones((2, 2, 2**17), fmt.dtype).T if transposed else np.ones(2**19, fmt.dtype)
    indices = np.full((3, *tensor.shape[1:]), 2**17 - 1)
    value = np.ones(indices.shape, fmt.dtype)
    inputs, one_copy = (tensor, indices, value), tensor.nbytes + little
    assert tensor.nbytes <= peak(lambda: apply("scatter", *inputs, update=update)) < one_copy
    assert peak(lambda: apply("scatter", *inputs, update=update, out=tensor)) < little
    assert peak(lambda: apply("gather", tensor, indices)) < little
    if fmt.floating:
        assert peak(lambda: jvp("scatter", inputs, (tensor, value), update=update)) < one_copy
        assert peak(lambda: vjp("scatter", inputs, tensor, update=update)) < one_copy
        assert peak(lambda: vjp("gather", inputs[:2], value)) < one_copy


@pytest.mark.parametrize("slots", [3, 5000])
@pytest.mark.parametrize(
    ("update", "last", "want"), [("add", -(2.0**1023), 2.0**1023), ("mul", 2.0**-1050, 2.0**996)]
)
def test_repeats_in_place_meet_an_overflow_and_a_bad_index(slots, update, last, want):
    """From its third time a call is repeated without Python, and must still notice both."""
    tensor, indices, value = np.ones(slots), np.array([1, 2, 2]), np.ones(3)
    for _ in range(5):
        apply("scatter", tensor, indices, value, update=update, out=tensor)
    assert tensor[:3].tolist() == ([1, 6, 11] if update == "add" else [1, 1, 1])
    tensor[1:3], value[:] = (3, 2.0**1023), (2, 2.0**1023, last)
    apply("scatter", tensor, indices, value, update=update, out=tensor)
    assert tensor[:3].tolist() == [1, 5 if update == "add" else 6, want]
    indices[2], before = slots, tensor.copy()
    with pytest.raises(InputError, match=rf"index {slots} at indices\[2\]"):
        apply("scatter", tensor, indices, value, update=update, out=tensor)
    np.testing.assert_array_equal(tensor, before)


def test_out_may_be_the_indices_and_the_value_too():
    x = np.array([[1, 1, 0], [0, 0, 1]]).repeat(20_000, 1)
    want = by_numpy(x, x, x, 0, "add")
    np.testing.assert_array_equal(apply("scatter", x, x, x, out=x), want)
