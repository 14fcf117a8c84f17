"""The engine inside someone else's process: beside its threads, its forks and its libraries' pools."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from lastbit import apply
from lastbit.core.threads import one_blas_thread, set_threads
from threadpoolctl import threadpool_info

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
START = """
import os, sys, threading
import numpy as np
from lastbit import apply
x = np.arange(2.0**20, dtype=np.float32)
def right():
    return all((apply("add", x, x) == 2 * x).all() for _ in range(4))
def in_a_child():
    if not (child := os.fork()):
        os._exit(not (right() and (apply("matmul", np.ones((99, 9)), np.ones((9, 99))) == 9).all()))
    return os.waitpid(child, 0)[1] == 0
"""


def prints(script, **env):
    done = subprocess.run(
        [sys.executable, "-c", START + script],
        capture_output=True,
        text=True,
        timeout=240,
        env=os.environ | env,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("count", [2, 7])
def test_many_callers_at_once(count):
    def caller(seed):
        a, b = np.random.default_rng(seed).standard_normal((2, 90_000 + seed % 2), np.float32)
        return all(np.array_equal(apply("div", a, b), a / b) for _ in range(150))

    set_threads(count)
    try:
        with ThreadPoolExecutor(6) as callers:
            assert all(callers.map(caller, range(6)))
    finally:
        set_threads(None)


def test_numbas_own_threads_are_never_started():
    """Their workqueue layer, which macOS gets, aborts under two callers."""
    script = """
from concurrent.futures import ThreadPoolExecutor
print(all(ThreadPoolExecutor(4).map(lambda _: right(), range(8))))
from numba.np.ufunc import parallel
print(parallel._is_initialized)
"""
    assert prints(script, NUMBA_THREADING_LAYER="workqueue") == ["True", "False"]


def test_the_program_may_end_while_its_daemon_threads_call():
    script = """
def busy():
    while True:
        apply("add", x, x)
print(right())
for _ in range(3):
    threading.Thread(target=busy, daemon=True).start()
right()
"""
    assert prints(script) == ["True"]


@needs_fork
def test_a_fork_while_another_thread_runs_or_holds_the_compiler():
    script = """
import time
from numba.core.compiler_lock import global_compiler_lock
from lastbit.core.threads import one_blas_thread
def busy():
    while True:
        right()
        with one_blas_thread(), global_compiler_lock:
            time.sleep(0.02)
right()
threading.Thread(target=busy, daemon=True).start()
print(all([in_a_child() for _ in range(4)]), right(), flush=True)
os._exit(0)
"""
    assert prints(script) == ["True", "True"]


@needs_fork
def test_in_a_data_loaders_worker_after_a_threaded_pytorch_op():
    pytest.importorskip("torch")
    script = """
import torch
torch.set_num_threads(2)
torch.ones(2**22).exp().sum()
for _ in range(2):  # before the parent has run the engine, and after
    loader = torch.utils.data.DataLoader(
        range(2), num_workers=2, collate_fn=lambda _: right(), multiprocessing_context="fork"
    )
    print(all(loader), right())
"""
    assert prints(script) == ["True"] * 4


def test_workers_flush_subnormals_just_when_their_caller_does():
    pytest.importorskip("torch")
    script = """
import torch
least = np.ones(2**22, np.uint32).view(np.float32)
for flush in (True, False, True):
    torch.set_flush_denormal(flush)
    print(*np.unique([apply("add", least, least).view(np.uint32)[::999] for _ in range(9)]))
"""
    assert prints(script) == ["0", "2", "0"]


def test_numbas_limit_on_threads_holds():
    script = "from lastbit.core.threads import threads; print(threads())"
    assert prints(script, NUMBA_NUM_THREADS="1") == ["1"]


def test_blas_gets_its_threads_back_from_the_last_user():
    def counts():
        return [x["num_threads"] for x in threadpool_info() if "numpy" in x["filepath"]]

    before, first, second = counts(), one_blas_thread(), one_blas_thread()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert set(counts()) <= {1}
    assert counts() == before
