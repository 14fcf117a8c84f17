"""The CUDA programs in Numba's simulator, against the CPU. The simulator needs a process of its own."""

import os
import subprocess
import sys

import numpy as np
import pytest
from lastbit.core.errors import InputError
from lastbit.core.targets.select import machine
from lastbit.engine.api import apply, jvp, vjp


def both(run, *args, **params):
    """Every sum and product below is exact, so the order cannot show."""
    on_cpu, simulated = (run(*args, target=target, **params) for target in ("cpu", "cuda"))
    np.testing.assert_equal(simulated, on_cpu, f"{run.__name__} {args} {params}")


def compare():
    from lastbit.engine.indexing.cuda import CudaIndexer

    rng = np.random.default_rng(0)
    for dtype in ("float32", "int8"):
        tensor, value = (rng.integers(-2, 3, shape).astype(dtype) for shape in ((2, 3, 2), (2, 5, 1)))
        inputs = tensor, rng.integers(0, 3, value.shape).astype(np.uint8), value
        both(apply, "gather", *inputs[:2], dim=1)
        for update in ("assign", "add", "mul", "min", "max"):
            both(apply, "scatter", *inputs, dim=1, update=update)
            if dtype == "float32":
                both(jvp, "scatter", inputs, (tensor[::-1], value[::-1]), dim=1, update=update)
                both(vjp, "scatter", inputs, tensor[::-1], dim=1, update=update)
    big = 2.0**1023
    special = [big, big, -big, np.inf, 1, np.inf, -np.inf, np.nan, 5e-324, -0.0]
    both(apply, "scatter", np.full(7, -0.0), [0, 0, 0, 1, 1, 2, 2, 3, 4, 5], special)
    for update in ("add", "mul"):
        both(apply, "scatter", [1j, 2], [0, 0, 0], [1 + 2j, 3, -1j], update=update)
    # Several copies of the totals; then a sort of two passes over two shares.
    both(apply, "scatter", np.ones(2, np.float32), rng.integers(0, 2, 140), np.arange(140, dtype=np.float32))
    both(
        apply,
        "scatter",
        np.ones(70, np.int64),
        rng.integers(0, 70, 300),
        rng.integers(1, 9, 300),
        update="mul",
    )
    for op, rest in (("scatter", [np.ones(3)]), ("gather", [])):
        out = machine("cuda").put(np.full(3, 7.0))
        with pytest.raises(InputError, match=r"index 3 at indices\[1\] is out of range"):
            apply(op, np.ones(3), [0, 3, -1], *rest, out=out, target="cuda")
        assert out.copy_to_host().tolist() == [7, 7, 7]
    # As if the tensor were large: only the named cells are worked on, here through axes that do not merge.
    CudaIndexer.sparse_cells = CudaIndexer.sparse_ratio = 1
    tensor = rng.normal(size=(2, 2, 5)).round().T[::-1]
    inputs = tensor, rng.integers(2, 5, (3, 2, 2)), rng.normal(size=(3, 2, 2)).round()
    both(apply, "scatter", *inputs)
    both(vjp, "scatter", inputs, tensor, update="assign")


def test_the_simulator_agrees_with_the_cpu():
    pytest.importorskip("numba_cuda")
    environment = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    compare()
