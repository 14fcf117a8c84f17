import os
from pathlib import Path

import lastbit
import pytest


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Chooses the system that new processes see. Gives their temporary folder, which is empty."""

    def choose(name):
        monkeypatch.chdir(tmp_path)
        (scratch := tmp_path / "scratch").mkdir()
        monkeypatch.setenv("TMPDIR", str(scratch))
        monkeypatch.setattr("tempfile.tempdir", str(scratch))
        if name != "linux":
            folder = Path(lastbit.__file__).parent / "tests/support/systems"
            monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
            monkeypatch.setenv("SIMULATED", name)
        if name == "win32":
            monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
            monkeypatch.setenv("PYTHONWARNDEFAULTENCODING", "1")
        return scratch

    return choose
