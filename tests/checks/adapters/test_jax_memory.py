"""JAX keeps a program for each shape, and a process crashes once they have taken all its mappings."""

import gc
import sys
from pathlib import Path

import lastbit
import numpy as np
import pytest
from lastbit.checks.adapters.load import load, wrap
from lastbit.checks.adapters.spec import Spec
from lastbit.core.call import Call
from lastbit.core.formats import F32

jax = pytest.importorskip("jax")
MOST = 3


def programs():
    return len(jax.devices("cpu")[0].client.live_executables())


def mappings():
    return len(Path("/proc/self/maps").read_bytes().splitlines())


@pytest.fixture
def held(monkeypatch):
    """The count of programs that clearing leaves, under a limit that a few calls reach."""
    jax.clear_caches()
    monkeypatch.setattr("lastbit.checks.adapters.jax.MOST_PROGRAMS", MOST)
    monkeypatch.setattr("lastbit.checks.adapters.jax.JaxArrays._programs", programs())
    monkeypatch.setattr("lastbit.checks.adapters.jax.JaxArrays._seen", 0)
    return programs()


def doubling(run):
    def one(x):
        assert np.array_equal(run(Call("add", F32, "forward", (x, x)))[0], 2 * x)

    return one


def like(x):
    lastbit.assert_like(
        lambda x: x + x, lambda x: 2 * x, (jax.device_put(x),), inputs="given", mode="forward"
    )


@pytest.mark.parametrize(
    "make",
    [lambda: doubling(load(Spec("jax"))), lambda: doubling(wrap(jax.numpy.add, arrays="jax")), lambda: like],
    ids=["built in", "a user's", "like"],
)
def test_programs_do_not_pile_up(held, make):
    run = make()
    for length in range(2, 4 * MOST):
        run(np.arange(length, dtype=np.float32))
    assert programs() <= held + MOST + 2


@pytest.mark.skipif(sys.platform != "linux", reason="the limit on mappings is Linux's")
def test_a_few_programs_do_not_use_up_the_mappings(monkeypatch):
    """A fused kernel under `jit` takes dozens for each shape, long before its programs are many."""
    run = doubling(wrap(jax.numpy.add, arrays="jax"))
    run(np.arange(2, dtype=np.float32))
    jax.clear_caches()
    gc.collect()
    before = programs()
    monkeypatch.setattr("lastbit.checks.adapters.jax.MOST_MAPPINGS", 12)
    monkeypatch.setattr("lastbit.checks.adapters.jax.JaxArrays._mappings", mappings())
    for length in range(3, 23):  # three each: code, constants and data
        run(np.arange(length, dtype=np.float32))
    assert programs() <= before + 10


def test_programs_that_the_user_holds_do_not_cause_a_clearing_at_each_call(held):
    x, traces = np.ones(5, np.float32), []
    own = [jax.jit(lambda x: x + 1).lower(x[:n]).compile() for n in range(MOST + 2)]
    run = doubling(wrap(jax.jit(lambda a, b: traces.append(a) or a + b), arrays="jax"))
    for _ in range(3):
        run(x)
    assert len(traces) == 1
    assert own[2](x[:2]).tolist() == [2, 2]
