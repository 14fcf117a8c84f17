"""Sharing a check among processes changes no result, and a user's kernel stays in its own."""

import os
import time
from dataclasses import asdict
from functools import partial

import lastbit
import numpy as np
import pytest
from lastbit.checks.sweeps import workers
from lastbit.checks.sweeps.crew import Crew, crew
from lastbit.core.threads import set_threads, threads


@pytest.fixture
def shared(monkeypatch):
    """Runs a check on one core and on two. It gives the names of the tasks that a child did."""
    done, there = [], Crew._there

    def counting(self, task):
        found = there(self, task)
        done.extend([task.func.__name__] * len(found))
        return found

    def patient(self, tasks):  # so that the child does them all, however slowly it starts
        for task in tasks:
            yield self.pool.submit(self._there, task).result()[0]

    monkeypatch.setattr(Crew, "_there", counting)
    monkeypatch.setattr(Crew, "answers", patient)
    monkeypatch.setattr(workers, "_FEWEST_BLOCKS", 2)
    monkeypatch.setattr(workers, "_EXACT_SECONDS", 0)

    def run(*args, **options):
        found = []
        for count in (1, 2):
            set_threads(count)
            found.append([asdict(x) | {"seconds": 0} for x in lastbit.check(*args, **options)])
            assert threads() == count
        assert found[0] == found[1]
        return set(done)

    yield run
    set_threads(None)


def test_the_engines_blocks_are_shared(shared):
    assert shared("div", dtype="f32,f64", mode="forward", inputs="wide,hard", samples=200) == {"_outcomes"}


def test_of_a_users_kernel_only_the_exact_tier_is_shared(shared):
    homes = set()

    def divide(a, b):
        homes.add(os.getpid())
        with np.errstate(all="ignore"):
            return a * (1 / b)

    options = {"dtype": "c128", "mode": "forward", "inputs": "wide,hard", "samples": 2000}
    assert shared("div", impl=divide, **options) == {"_marks"}
    assert homes == {os.getpid()}


def test_answers_keep_their_order_and_outlive_a_child():
    # Each task ends a child that takes it, and gives its number here.
    code = "__import__('os')._exit(1) if __import__('os').getpid() != {} else {}"
    with crew(2) as hired:
        assert hired.pool.submit(hired._there, os.getpid).result() not in ([], [os.getpid()])
        tasks = [partial(eval, code.format(os.getpid(), k), {}) for k in range(100)]
        assert list(hired.answers([partial(time.sleep, 0.05), *tasks, *tasks])) == [
            None,
            *range(100),
            *range(100),
        ]
        assert hired.pool.submit(hired._there, tasks[0]).result() == []
