"""The sums behind the mean error are the same in every tier, and in any order."""

from itertools import permutations

import numpy as np
import pytest
from lastbit.checks import tally
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.job import Job
from lastbit.checks.plan import plan
from lastbit.checks.results import Tally
from lastbit.checks.settings import Settings
from lastbit.checks.standards import judge_for
from lastbit.core.call import EDGES, Call
from lastbit.core.compile.kernel import Kernel, Slot
from lastbit.core.targets.select import machine
from lastbit.oracles.judge.fast_counts import count_in_slices, count_on, error_sums

COPY = Kernel("marks as they are", [Slot("f32")], lambda marks, limits: [marks], Slot("f64", 2))


@pytest.mark.parametrize("top", [0.5, 8, 8.1, 1024, 1e30])
@pytest.mark.parametrize("spread", [0, 20])
def test_each_count_of_marks_gives_the_plain_sums(top, spread):
    rng, count = np.random.default_rng(0), 600_001
    marks = (top * 2 ** -rng.uniform(0, spread, count)).astype(np.float32)
    marks[rng.integers(0, count, 500)] = rng.integers(-3, 0, 500)
    given = COPY, [marks], np.zeros(2), np.array([*EDGES, 1], np.float32), np.arange(9)
    plain = error_sums(marks.astype(float))
    assert count_in_slices(*given, None).sums == count_on(machine("cpu"), *given).sums == plain
    assert plain[0] / 2**16 == pytest.approx(np.clip(marks, 0, 1024).sum(dtype=float), rel=1e-4)


def judged(factor, block=0):
    (check,) = plan(["div"], ["f32"], ["forward"])
    a, b = np.random.default_rng(block).uniform(1, 2, (2, 2**17)).astype(np.float32)
    got, exact = a / b * np.float32(factor), a.astype(float) / b
    judging = tally.Tallier(judge_for(Job(Engine(), check, Settings()), "out"), [0], block)
    judging.add(Call("div", check.fmt, "forward", (a, b), check.params), (got,))
    return judging.finish(), abs(got - exact) / 2 ** (np.floor(np.log2(exact)) - 23)


@pytest.mark.parametrize("fast_from", [1, 2**60])
@pytest.mark.parametrize("factor", [1, 1.00001, 1.01])
def test_the_mean_is_that_of_the_errors(monkeypatch, fast_from, factor):
    monkeypatch.setattr(tally, "FAST_FROM", fast_from)
    found, errors = judged(factor)
    assert found.mean_ulp == pytest.approx(np.minimum(errors, 1024).mean(), rel=1e-5)
    doublings = np.log2(np.maximum(errors / 1024, 1)).mean()
    assert found.excess_sum / 2**16 / found.count == pytest.approx(doublings, abs=0.09)


def merged(parts):
    total = Tally()
    for part in parts:
        total.merge(part)
    return total


def test_any_order_gives_the_same_mean_and_a_part_without_one_gives_none():
    parts = [judged(factor, block)[0] for block, factor in enumerate([1, 1.00001, 1.01])]
    assert len({merged(order).mean_ulp for order in permutations(parts)}) == 1
    old = Tally(count=1, histogram=[1] + [0] * len(EDGES))
    assert {merged(order).mean_ulp for order in permutations([*parts, old])} == {None}
