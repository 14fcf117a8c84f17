"""--like on a file that imports JAX."""

import json
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("jax")
FILE = """
import jax
def gate(x, y): return jax.nn.sigmoid(x) * y
def severed(x, y): return jax.nn.sigmoid(x) * jax.lax.stop_gradient(y)
def example(n=5): return jax.numpy.linspace(-2, 3, n), jax.numpy.arange(1.0, n + 1)
"""


def verdicts(done):
    return [r["verdict"] for r in json.loads(done.out)["results"]]


def test_a_failure_on_a_dump_is_saved_and_replayed(cli):
    Path("j.py").write_text(FILE)
    np.savez("dump.npz", x=np.float64([1, 2, 3]), y=np.float64([4, 5, 6]))
    line = "--like j.py:gate --impl j.py:severed --json -"
    done = cli(f"check {line} --args dump.npz --wrt x,y --inputs given --save-cases f.yaml")
    assert verdicts(done) == ["pass", "pass", "fail"] and "arrays: jax" in Path("f.yaml").read_text()
    assert verdicts(cli(f"validate f.yaml {line}")) == ["pass", "fail"]


def test_export_and_judge(cli):
    Path("j.py").write_text(FILE)
    (call,) = json.loads(
        cli("export --like j.py:gate --args j.py:example --inputs given --out in.npz --json -").out
    )["calls"]
    with np.load("in.npz") as arrays:
        x, y = (arrays[slot["name"]] for slot in call["inputs"])
    for sign, status in ((-1, 0), (1, 1)):
        np.savez("out.npz", **{call["outputs"][0]["name"]: y / (1 + np.exp(sign * x))})
        assert cli("judge in.npz out.npz --like j.py:gate").status == status
