"""The cache never serves stale or damaged code, and never stops a run."""

import os
import subprocess
import sys

import numpy as np
import pytest
from lastbit.core.compile.cache import cached
from lastbit.core.compile.kernel import Kernel, Slot
from lastbit.core.targets.select import machine


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LASTBIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_built_once(folder):
    assert [cached("key", lambda text=text: text) for text in (b"first", b"second")] == [b"first"] * 2


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?"])
def test_a_damaged_entry_is_built_again(folder, damage):
    cached("key", lambda: b"first")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached("key", lambda: b"second") == b"second"


def test_a_cache_that_cannot_be_written_costs_only_time(folder):
    folder.write_text("a file where the folder should be")
    assert cached("key", lambda: b"built") == b"built"


def test_an_edited_formula_under_the_old_name_is_compiled_again():
    found = []
    for formula in (lambda x: [[x[0] + 1]], lambda x: [[x[0] - 1]], lambda x: [[x[0] - 2]]):
        out = np.empty(1)
        machine("cpu").map(Kernel("same name", [Slot("f64")], formula), [np.zeros(1)], [out])
        found.append(out[0])
    assert found == [1, -1, -2]


def test_two_runs_compile_into_one_cache(folder):
    command = [sys.executable, "-c", "import lastbit; print(lastbit.apply('div', 1, 4))"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ) for _ in range(2)]
    outputs = [run.communicate()[0] for run in runs]
    assert [*outputs, subprocess.check_output(command, text=True)] == ["0.25\n"] * 3
