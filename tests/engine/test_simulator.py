"""Every CUDA kernel runs in Numba's simulator, on small inputs, against the oracle.

The simulator is chosen when Numba is imported, so this file also runs as a script, in a process of its own.
"""

import os
import subprocess
import sys
import threading
import traceback
from importlib.util import find_spec
from itertools import islice, takewhile

import numpy as np
import pytest
from lastbit.checks import guard, tally
from lastbit.checks import run as running
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.driver import drive
from lastbit.checks.job import Block, Given, Job
from lastbit.checks.plan import generated_calls, plan
from lastbit.checks.settings import Settings
from lastbit.core.call import Call
from lastbit.core.formats import F32, STORAGE
from lastbit.engine.ops import OPS
from lastbit.oracles.inputs import exhaustive
from lastbit.oracles.judge import fast, fast_counts

needs_extra = pytest.mark.skipif(not find_spec("numba_cuda"), reason="the cuda extra is not installed")


def simulate(op):
    """A pack and a tail for each check, and for `div` broadcasts and layouts as well."""
    engine, few = Engine("cuda"), Settings(samples=19)
    for check in plan([op]):
        made = (
            c
            for c in generated_calls(check, few, Block("typical", 0))
            if max(x.size for x in c.arrays) < 1000
        )
        thorough = op == "div" and check.fmt.name == "bfloat16"
        (result,) = drive([Job(engine, check, few, list(map(Given, islice(made, None if thorough else 1))))])
        print(result.verdict if result.count else "empty", check, result.worst)


def storage_formats():
    """Each pattern widened, and then rounded back from just off its value."""
    for fmt in STORAGE:
        every = np.arange(2**fmt.width, dtype=np.uint8)[:: 1 if fmt.padding else 5].view(fmt.dtype)
        for x, to in ((every, F32), (every.astype(np.float32) * np.float32(1.0625), fmt)):
            (check,) = plan(["cast"], [x.dtype.name], ["forward"], {"to": to.name})
            call = Call("cast", check.fmt, "forward", (x,), check.params)
            print(Engine("cuda")(call)[0].tobytes() == Engine("cpu")(call)[0].tobytes())


def fast_tier_on_the_device():
    """Long calls, made short enough for the simulator."""
    guard.SHORT = running.SHORT = tally._PIECE = tally._SMALL = 2048
    tally.FAST_FROM, fast_counts._COLUMNS = 4096, 64
    exhaustive.CALL, exhaustive._CALLS_PER_BLOCK = 4096, 1
    sampled = Settings(samples=4099), Block("wide", 1)
    for op, dtype, mode, (settings, block) in [
        ("sqrt", "f32", "forward", (Settings(exhaustive=True), Block("exhaustive", 260_000))),
        ("div", "e5m2", "forward", (Settings(exhaustive=True), Block("exhaustive", 3))),
        ("mul", "bf16", "jvp", sampled),
    ]:
        (check,), ran = plan([op], [dtype], [mode]), []
        fast.count_on = lambda *args, ran=ran: ran.append(1) or fast_counts.count_on(*args)
        on_device, on_host = (
            running.run_block(Job(Engine(x), check, settings), block).tallies for x in ("cuda", "cpu")
        )
        print(len(ran), on_device == on_host, sum(x.count for x in on_device.values()) >= 4096)


def wait_without_spinning():
    """The simulator polls its threads in a tight loop, which takes as much time as they do."""
    from numba.cuda.simulator.kernel import BlockThread

    BlockThread.is_alive = lambda thread: thread.join(0.1) or threading.Thread.is_alive(thread)


def run(*args, **env):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True, env=os.environ | env)


@pytest.fixture(scope="module")
def simulated():
    """Gives the lines that the script prints for a request. One process answers all the tests."""
    with subprocess.Popen(
        [sys.executable, "-u", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
    ) as process:

        def ask(request):
            print(request, file=process.stdin, flush=True)
            return [line.rstrip() for line in takewhile(lambda line: line != "end\n", process.stdout)]

        yield ask


@needs_extra
@pytest.mark.parametrize("op", OPS.names)
def test_every_kernel_passes(simulated, op):
    lines = simulated(op)
    assert [line for line in lines if not line.startswith("pass")] == []
    assert len(lines) == len(plan([op]))


@needs_extra
def test_the_formats_that_only_cast_has(simulated):
    assert simulated("storage") == ["True"] * 12


@needs_extra
def test_the_fast_tier_finds_the_same_on_the_device():
    done = run(__file__, "fast", NUMBA_ENABLE_CUDASIM="1")
    assert done.stdout.splitlines() == ["1 True True"] * 3, done.stderr


@needs_extra
def test_without_a_gpu_nothing_falls_back_to_the_cpu():
    done = run("-m", "lastbit", "run", "div", "1", "3", "--target", "cuda", CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stdout) == (2, "")
    assert "needs an NVIDIA GPU" in done.stderr


def test_without_the_extra_it_is_named():
    hide = "import sys; sys.modules['numba_cuda'] = sys.modules['cuda'] = None"
    done = run(
        "-c",
        f"{hide}; from lastbit.cli.main import main; sys.exit(main())",
        "check",
        "div",
        "--target",
        "cuda",
    )
    assert done.returncode == 2
    assert "`cuda` extra" in done.stderr


if __name__ == "__main__":
    wait_without_spinning()
    if sys.argv[1:] == ["fast"]:  # it changes the product's constants, so it gets a process to itself
        fast_tier_on_the_device()
    else:
        for request in sys.stdin:
            try:
                storage_formats() if request == "storage\n" else simulate(request.strip())
            except Exception:
                traceback.print_exc(file=sys.stdout)
            print("end")
