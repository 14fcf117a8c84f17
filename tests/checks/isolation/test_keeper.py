"""A kernel's processes and lastbit's temporary files go with the check, however it ends."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import lastbit
import numpy as np
import psutil
import pytest
from lastbit.checks.adapters.load import load
from lastbit.checks.adapters.spec import Spec
from lastbit.checks.implementation import Died
from lastbit.core.call import Call
from lastbit.core.formats import F64

KERNEL = """
import ctypes, os, subprocess, time
from multiprocessing import shared_memory

def note(pid):
    with open("pids", "a") as file:
        print(pid, file=file)

def brood():
    note(os.getpid())
    note(subprocess.Popen(["sleep", "600"], env={}).pid if "SIMULATED" not in os.environ else os.getpid())
    # An orphan in a session of its own, which ignores SIGTERM if it is told to.
    script = "trap '' TERM; " * ("DEAF" in os.environ) + "sleep 600 & echo $! >> pids"
    subprocess.run(script, shell=True, start_new_session=True, env=None if "SIMULATED" in os.environ else {})
    if not (pid := os.fork()):  # it holds the pipes to lastbit
        time.sleep(600)
    note(pid)

def f(a, b, then="hang"):
    if then == "share":
        f.memory = shared_memory.SharedMemory(create=True, size=8)
        open("memory", "w").write(f.memory.name)
    brood()
    if then == "crash":
        ctypes.string_at(0)
    if then == "hang":
        open("ready", "w").close()
        ctypes.PyDLL(None).sleep(600)  # with the interpreter's lock
    return a / b
"""


def lives(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def survivors(tmp_path):
    (tmp_path / "k.py").write_text(KERNEL)

    def find():
        return list(filter(lives, map(int, (tmp_path / "pids").read_text().split())))

    yield find
    for pid in find():
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("name", "then"),
    [("linux", "share"), ("linux", "crash"), ("linux", "hang"), ("darwin", "return"), ("win32", "crash")],
)
def test_nothing_outlives_the_kernel(system, survivors, monkeypatch, name, then):
    scratch = system(name)
    if name == "darwin":
        monkeypatch.setenv("DEAF", "1")
    impl = load(Spec("k.py:f", timeout=1 if then == "hang" else 60))
    call = Call("div", F64, "forward", (np.ones(2), np.ones(2)), {"then": then})
    if then in ("crash", "hang"):
        with pytest.raises(Died, match="Segmentation" if then == "crash" else "no answer"):
            impl(call)
    else:
        impl(call)
        assert len(survivors()) == 4
        impl.close()
    assert (survivors(), list(scratch.iterdir())) == ([], [])
    if then == "share":
        assert not Path("/dev/shm", Path("memory").read_text()).exists()


@pytest.mark.parametrize(
    ("name", "stop", "status"),
    [("linux", signal.SIGINT, 130), ("linux", signal.SIGKILL, -9), ("darwin", signal.SIGTERM, -15)],
)
def test_nothing_outlives_the_command(system, survivors, name, stop, status):
    scratch = system(name)
    line = "run div 1 3 --impl k.py:f --timeout 600"
    with subprocess.Popen(
        [sys.executable, "-m", "lastbit", *line.split()],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        while not Path("ready").exists():
            assert process.poll() is None
            time.sleep(0.02)
        assert len(survivors()) == 4
        os.killpg(process.pid, stop)  # as a terminal and `timeout` do
        output = process.communicate(timeout=60)[0]  # which ends only when nobody holds the pipe
    assert (process.returncode, b"Traceback" in output) == (status, False)
    assert (survivors(), list(scratch.iterdir())) == ([], [])


def test_nothing_outlives_a_check_from_python_whose_traceback_is_kept(system, survivors, monkeypatch):
    def interrupted(jobs, *_):
        jobs[0].impl(Call("div", F64, "forward", (np.ones(2), np.ones(2)), {"then": "return"}))
        raise KeyboardInterrupt

    scratch = system("linux")
    monkeypatch.setattr("lastbit.api.drive", interrupted)
    with pytest.raises(KeyboardInterrupt) as kept:
        lastbit.check("div", "k.py:f", dtype="f64", mode="forward")
    assert (kept.tb is not None, survivors(), list(scratch.iterdir())) == (True, [], [])


def test_a_program_that_a_reference_starts_ends_with_the_command(system, survivors):
    system("linux")
    Path("r.py").write_text(
        "import k, subprocess\nk.note(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)"
    )
    line = "check --like r.py:absent --args r.py:absent --impl r.py:absent"
    done = subprocess.run([sys.executable, "-m", "lastbit", *line.split()], capture_output=True, timeout=60)
    assert (done.returncode, survivors()) == (2, [])
