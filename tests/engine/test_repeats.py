"""A call that is repeated from its recording gives what the long way gives."""

import sys
import weakref
from itertools import islice

import numpy as np
import pytest
from lastbit import InputError, apply, jvp, vjp
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.job import Block
from lastbit.checks.plan import generated_calls, plan
from lastbit.checks.settings import Settings
from lastbit.engine import api
from lastbit.engine.ops import OPS
from ml_dtypes import bfloat16

TIMES = 5  # the third is recorded


@pytest.fixture
def long_ways(monkeypatch):
    """Grows with each call that goes through Python's checks."""
    found, run = [], api._run
    monkeypatch.setattr(api, "_run", lambda *args: found.append(args[0]) or run(*args))
    return found


def refilled(x, random, extreme):
    """The same layout, with other values."""
    if x.dtype.kind in "iub" or not x.size or min(x.strides, default=1) <= 0:
        return x
    other = np.empty_like(x)
    with np.errstate(all="ignore"):
        other[...] = random.choice(
            [np.inf, np.nan, 1e300, 3e38, 1e-300, 1] if extreme else [1, 2, 0.3], x.shape
        )
    return other


@pytest.mark.parametrize(
    "op", ["add", "div", "div_approx", "gelu", "sum", "softmax", "matmul", "scatter", "gather"]
)
def test_other_values_in_the_same_layout(op, monkeypatch):
    random, engine = np.random.default_rng(0), Engine()
    for check in plan([op], ["float32", "float64"])[:12]:
        calls = generated_calls(check, Settings(samples=200), Block("typical", 0))
        for call in islice((c for c in calls if sum(x.size for x in c.arrays) < 10**5), 0, 40, 5):
            others = [call.map(lambda x, k=k: refilled(x, random, k == TIMES)) for k in range(TIMES + 2)]
            found = [engine(other) for other in others]
            with monkeypatch.context() as patch:
                patch.setattr(api, "_repeat", api._unrecorded)
                patch.setattr(OPS[op], "repeats", False)
                for other, outputs in zip(others[-3:], found[-3:], strict=True):
                    for got, want in zip(outputs, engine(other), strict=True):
                        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: apply("div", x, x),
        lambda x: apply("div", x.T, 3),
        lambda x: apply("div", x, bfloat16(3), out=x),
        lambda x: jvp("div", (x, 2.5), (x, None)),
        lambda x: vjp("add", (x, x[0]), x),
        lambda x: apply("sum", np.ones((300, 301)), axes=0),
        lambda x: vjp("sum", (x,), x[0], axes=0),
        lambda x: apply("softmax", x, out=x),
        lambda x: vjp("matmul", (x, x.T), x[:, :7]),
        lambda x: vjp("mul", (x, x), x, needs=[0, 1]),
    ],
)
def test_a_repeat_takes_the_short_way(call, long_ways):
    for _ in range(TIMES):
        long_ways.clear()
        call(np.ones((7, 11), np.float32))
    assert not long_ways


def test_operands_that_were_one_array_may_be_two():
    x, y = np.arange(13.0), np.ones(13)
    for a, b in [(x, x)] * TIMES + [(x, y)] * TIMES + [(y, y), (y, x)]:
        assert (apply("sub", a, b) == a - b).all()


def test_numbers_count_by_their_type_and_bits():
    x = np.ones(13, np.float32)
    for number in (2, 3, 2.0, 0.0, -0.0, np.float32(5), np.float64(5), 2**70, 2**71, 1j, 2j):
        with np.errstate(all="ignore"):
            want = x / number
        for _ in range(TIMES):
            np.testing.assert_array_equal(apply("div", x, number), want, strict=True)


@pytest.mark.parametrize("shift", [-13, -12, -1, 0, 1, 12, 13])
def test_out_may_overlap_where_it_did_not_before(shift):
    for _ in range(TIMES):
        apply("add", np.ones(13), 1, out=np.empty(13))
    for _ in range(TIMES):
        space = np.arange(39.0)
        assert (apply("add", space[13:26], 1, out=space[13 + shift :][:13]) == np.arange(14.0, 27)).all()
    locked = np.empty(13)
    locked.setflags(write=False)
    with pytest.raises(InputError, match="read-only"):
        apply("add", np.ones(13), 1, out=locked)


def test_a_scatter_that_starts_again_still_has_the_values_that_out_overwrote():
    for first in [1] * TIMES + [1e308]:  # the last sum overflows on the way
        tensor, value, indices = np.ones((3000, 3)), np.ones((3000, 3)), np.zeros((3000, 3), int)
        value[-1] = first, first, -first
        apply("scatter", tensor, indices, value, dim=1, out=value)
        assert value.tolist() == [[4, 1, 1]] * 2999 + [[1 + first, 1, 1]]


def test_a_repeat_keeps_no_array_alive_and_loses_no_reference():
    x, out, held = np.ones(17), np.empty(17), []
    for _ in range(TIMES):
        held += map(weakref.ref, (apply("mul", x, x), *vjp("sub", (x, x), x), y := np.ones(17)))
        apply("mul", y, x, out=out)
    del y
    assert [ref() for ref in held] == [None] * len(held)
    counts = []
    for _ in range(2 * TIMES):
        apply("mul", x, x), vjp("sub", (x, x), x), apply("mul", x, x, out=out)
        counts.append(list(map(sys.getrefcount, (x, out, x.dtype))))
    assert counts[TIMES] == counts[-1]
