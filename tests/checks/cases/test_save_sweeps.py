"""Saved failures that need a whole check, or long arrays, to fail again."""

import shlex

import lastbit
import numpy as np
import pytest
from lastbit.checks.cases import save
from lastbit.checks.cases.load import load
from lastbit.checks.io.literals import read_array
from lastbit.checks.io.stored import store
from lastbit.checks.results import Result, Value, Witness
from lastbit.cli.main import main
from lastbit.cli.render.replay import replay_command
from lastbit.core.formats import BF16, BOOL, C64, F32, INT64

KERNELS = """
import numpy as np

def sound(x, axes):
    return np.sum(x, axes)

def middle(x, axes):
    return x.ndim > 2 and axes is not None and any(0 < axis % x.ndim < x.ndim - 1 for axis in axes)

def raises(x, axes):
    assert not middle(x, axes)
    return sound(x, axes)

def wrong(x, axes):
    return sound(x, axes) * np.float32(1 + middle(x, axes))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.py").write_text(KERNELS)
    return tmp_path


@pytest.mark.parametrize("name", ["raises", "wrong"])
def test_a_failure_on_another_axis_fails_again(folder, name):
    line = f"check sum --impl k.py:{name} --dtype f64 --mode forward --inputs typical --save-cases s.yaml"
    assert main(line.split()) == 1
    assert [main(["validate", "s.yaml", "--impl", f"k.py:{x}"]) for x in (name, "sound")] == [1, 0]


def test_the_replay_of_a_long_witness_tries_every_axis_again(folder):
    (result,) = lastbit.check("sum", "k.py:wrong", dtype="f64", mode="forward")
    result.worst.inputs["x"] = store(np.ones(1000))
    commands = replay_command(result, result.worst, ["--impl", "k.py:wrong"]).split("; ")
    assert [main(shlex.split(command)[1:]) for command in commands] == [1, 1]


def failure(x):
    witness = Witness("out", [], {"x": store(x)}, Value("1", ""), Value("2", ""), 1.0, True)
    about = {"op": "sum", "dtype": "float32", "mode": "forward", "params": {"axes": None}, "impl": "engine"}
    terms = {"target": "cpu", "conventions": [], "verdict": "fail", "measure": "flat", "budget": 0.5}
    return Result(**about, **terms, worst=witness)


@pytest.mark.parametrize("fmt", [F32, BF16, C64, INT64, BOOL], ids=str)
def test_a_long_array_is_saved_as_its_bits(tmp_path, fmt):
    raw = np.random.default_rng(0).integers(2 if fmt is BOOL else 256, size=1500 * fmt.bits // 8, dtype="B")
    x = raw.view(fmt.dtype).reshape(30, 50).T[::-1]
    save.save_cases(tmp_path / "s.yaml", [failure(x)])
    (case,) = load([tmp_path / "s.yaml"]).cases
    assert "bits" in case.body.inputs["x"]
    assert store(read_array(case.body.inputs["x"], F32, tmp_path)) == store(x)


def test_arrays_that_would_make_the_file_too_large_go_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(save, "_MOST_INLINE", 3000)
    arrays = [np.arange(n, dtype="f")[::-1] for n in (5000, 2000, 2001, 3)]
    save.save_cases(tmp_path / "s.yaml", map(failure, arrays))
    literals = [case.body.inputs["x"] for case in load([tmp_path / "s.yaml"]).cases]
    assert ["file" in literal for literal in literals] == [True, False, True, False]
    assert [store(read_array(x, F32, tmp_path)) for x in literals] == list(map(store, arrays))
