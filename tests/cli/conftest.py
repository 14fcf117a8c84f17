import json
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from lastbit.cli.main import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder, on an 80-column screen."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(line):
        status = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert status != 3, err
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def stored(tmp_path):
    """Writes a report by hand. Each result is given as what sets it apart from one that passes."""

    def number(bits):
        return {"dtype": "float32", "shape": [], "bits": bits}

    def result(typical=None, **fields):
        tally = {"count": 100, "max_ulp": 1.25, "histogram": [90, 8, 2], "digest": "0123456789abcdef"}
        tally["worst"] = {
            "output": "out",
            "index": [],
            "inputs": {"a": number("3f800000"), "b": number("40400000")},
            "got": {"text": "0.3333333", "bits": "3eaaaaaa"},
            "exact": {"text": "0.33333333333", "bits": "3eaaaaab"},
            "ulp": 1.25,
            "failed": fields.get("verdict") == "fail",
        }
        tally |= typical or {}
        about = {"op": "div", "dtype": "float32", "mode": "forward", "params": {}, "impl": "numpy"}
        terms = {"target": "cpu", "conventions": [], "verdict": "pass", "measure": "flat", "budget": 4}
        return about | terms | tally | {"classes": {"typical": tally}, "seconds": 1.0} | fields

    def write(name, *results, **head):
        head = {"environment": {"generator": 1}, "implementations": {"numpy": ["--impl", "numpy"]}} | head
        report = {"format": 1, "results": [result(**fields) for fields in results]} | head
        (tmp_path / name).write_text(json.dumps(report))

    return write


@pytest.fixture
def fused(tmp_path):
    """Writes k.py, with references and their kernels."""
    shutil.copy(Path(__file__).parent.parent / "support" / "user_file.py", tmp_path / "k.py")
