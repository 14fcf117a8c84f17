"""The README's first commands on other systems, simulated, and on machines that lack something."""

import errno
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import lastbit
import numpy as np
import pytest
from lastbit.checks.adapters.load import load
from lastbit.checks.adapters.spec import Spec
from lastbit.checks.isolation.channel import Arena
from lastbit.cli.main import main
from lastbit.core.call import Call
from lastbit.core.compile.cache import cache_folder, cached
from lastbit.core.errors import InputError
from lastbit.core.files import replacing
from lastbit.core.formats import F64

FEW = "--dtype f32 --mode forward --samples 100"
GATE = f"check div {FEW} --baseline accuracy.json"
COMMANDS = {
    "run div 1 3 --dtype bf16 --vjp 1": 0,
    f"check div --impl kérnel.py:divide {FEW} --save-cases cases.yaml --json report.json": 1,
    "report report.json --markdown report.md": 1,
    "check --like k.py:rms_norm --args k.py:example --impl k.py:wrong_eps --inputs given --mode forward": 1,
    f"{GATE} --update-baseline": 0,
    f"{GATE} --update-baseline --threads 2": 0,
    "bench div --dtype f32 --mode forward --size 2^10 --rounds 1": 0,
}
SCRIPT = """
import json, sys
from lastbit.cli.main import main
json.dump([main(line.split()) for line in sys.argv[1:]], open("statuses", "w"))
"""
CALL = Call("div", F64, "forward", (np.array([1.0, 3.0]), np.array(2.0)))


@pytest.mark.parametrize(("name", "count"), [("darwin", 2), ("win32", len(COMMANDS))])
def test_the_first_commands_run(system, name, count):
    """Windows lacks all that macOS lacks."""
    scratch, root = system(name), Path(lastbit.__file__).parent
    shutil.copy(root / "examples/kernel.py", "kérnel.py")
    shutil.copy(root / "tests/support/user_file.py", "k.py")
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *list(COMMANDS)[:count]], capture_output=True, check=True
    )
    assert (json.loads(Path("statuses").read_text()), b"Traceback" in done.stderr + done.stdout) == (
        list(COMMANDS.values())[:count],
        False,
    ), done.stderr.decode(errors="replace")
    assert [x["verdict"] for x in json.loads(Path("report.json").read_bytes())["results"]] == ["fail"]
    assert list(scratch.iterdir()) == []


def test_the_simulation_catches_what_windows_lacks(system):
    system("win32")
    faults = [
        "os.memfd_create",
        "import resource",
        "ctypes.CDLL(None)",
        "subprocess.run(['true'], pass_fds=[1])",
        "held = open('a', 'wb'); os.remove('a')",
        "open('b', 'w')",
        "open('/proc/cpuinfo', 'rb')",
    ]
    script = f"""
import ctypes, os, subprocess
for fault in ['pass', *{faults}]:
    try:
        exec(compile(fault, {str(Path(lastbit.__file__).parent / "core/planted.py")!a}, 'exec'),
             globals() | {{'__name__': 'lastbit.core.planted'}})
    except Exception:
        print(fault)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines() == faults


@pytest.mark.parametrize("drive", "cC")
def test_a_drive_is_no_c_library(drive):
    spec = Spec(rf"{drive}:\work\k.py:f")
    home, name = spec.locate(spec.name)
    assert (spec.is_c, str(home).endswith(rf"{drive}:\work\k.py"), name) == (False, True, "f")
    assert Spec(rf"c:{drive}:\work\k.dll:f").is_c


def test_a_file_that_is_held_for_a_moment_is_replaced(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(errno.EACCES, "in use")], Path.replace

    def held(draft, real):
        if refusals:
            raise refusals.pop()
        return replace(draft, real)

    monkeypatch.setattr(Path, "replace", held)
    with replacing(tmp_path / "report") as file:
        file.write(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_without_a_home_folder_nothing_is_kept_and_everything_runs(tmp_path, monkeypatch):
    def no_entry(_):
        raise KeyError

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pwd.getpwuid", no_entry)
    for name in ("HOME", "XDG_CACHE_HOME", "LASTBIT_CACHE"):
        monkeypatch.delenv(name, raising=False)
    assert (cache_folder(), cached("key", lambda: b"built")) == (None, b"built")
    assert main(f"check div {FEW} --inputs edges".split()) == 0
    with pytest.raises(InputError, match="no such file"):
        load(Spec("~/k.py:f"))
    assert list(tmp_path.iterdir()) == []


def test_a_full_temporary_folder_is_named(tmp_path):
    class Full(io.FileIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with Full(tmp_path / "arena", "x+") as file, pytest.raises(InputError, match=r"80 MB.*No space.*TMPDIR"):
        Arena(file).reserve(80_000_000)


def test_libraries_keep_bytecode_and_the_users_files_do_not(tmp_path, monkeypatch):
    """And what Python prints as it starts is no message."""
    (installed := tmp_path / "venv/site-packages").mkdir(parents=True)
    (installed / "library.py").write_text("")
    (installed / "sitecustomize.py").write_text("print('welcome', end='')")
    (tmp_path / "neighbour.py").write_text("")
    (tmp_path / "k.py").write_text("import library, neighbour\ndef f(a, b): return a / b")
    monkeypatch.syspath_prepend(installed)
    monkeypatch.setenv("PYTHONPATH", str(installed), prepend=os.pathsep)
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"):
        monkeypatch.delenv(name, raising=False)
    assert load(Spec(f"{tmp_path}/k.py:f"))(CALL)[0].tolist() == [0.5, 1.5]
    assert {path.name.split(".")[0] for path in tmp_path.rglob("*.pyc")} == {"library", "sitecustomize"}
