import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import click
import pytest
from lastbit.cli.main import COMMANDS, Commands, main
from lastbit.core.errors import InputError, InternalError
from lastbit.core.ops import SIGNATURES

LASTBIT = [sys.executable, "-m", "lastbit"]


def test_help_and_version_load_no_heavy_library():
    script = "import sys; from lastbit.cli.main import main; main(['--help']); main(['check', '--help'])"
    script += (
        "; main(['--version']); print({'numpy', 'numba', 'mpmath', 'pydantic', 'rich'} & set(sys.modules))"
    )
    out = subprocess.check_output([sys.executable, "-P", "-c", script], text=True)
    assert out.splitlines()[-2:] == [f"lastbit {version('lastbit')}", "set()"]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example(cli, name):
    run = cli(f"{name} --help")
    assert run.status == 0
    assert f"lastbit {name}" in run.out.partition("Example")[2]


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (InputError("bad \x1b[2J"), 2, "error: bad \\x1b[2J"),
        (OSError(28, "No space left on device", "r.json"), 2, "r.json: No space left"),
        (KeyboardInterrupt(), 130, "interrupted"),
        (InternalError("the audit disagrees"), 3, "the audit disagrees"),
        (ZeroDivisionError("a bug"), 3, "Traceback"),
    ],
)
def test_how_a_run_ends(capsys, monkeypatch, error, status, words):
    @click.command()
    def command():
        raise error

    monkeypatch.setattr(Commands, "get_command", lambda *_: command)
    assert main(["check"]) == status
    err = capsys.readouterr().err
    assert words in err
    assert ("Traceback" in err) == (words == "Traceback")


@pytest.mark.parametrize("more", [[], ["--json", "-"]])
def test_a_closed_pipe_is_no_failed_check_and_costs_no_file(stored, tmp_path, more):
    stored("r.json", {})
    reader, writer = os.pipe()
    os.close(reader)
    line = [*LASTBIT, "report", "r.json", "--junit", "r.xml", *more]
    run = subprocess.run(line, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (run.returncode, run.stderr) == (
        141,
        "lastbit: the output was closed before all of it was written\n",
    )
    assert (tmp_path / "r.xml").exists()


def test_a_full_disk_leaves_the_old_baseline_whole(cli, stored, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    stored("old.json", {})
    stored("new.json", {"op": "add"})
    before = Path("old.json").read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    run = cli("compare old.json new.json --update-baseline")
    assert (run.status, run.err) == (2, "lastbit: error: old.json: No space left on device\n")
    assert Path("old.json").read_bytes() == before
    assert sorted(os.listdir()) == ["new.json", "old.json"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("chek", "did you mean 'check'"),
        ("check dvi", "did you mean 'div'"),
        ("check --dtype f32,flaot64", "--dtype: unknown dtype 'flaot64'; did you mean 'float64'"),
        ("check --dtype ,", "the list is empty"),
        ("check --mode backward", "unknown mode"),
        ("check --inputs edge", "did you mean 'edges'"),
        ("check --allow reciprocals", "did you mean 'reciprocal'"),
        ("check --param dim", "KEY=VALUE"),
        ("check --param dim=0 --param dim=1", "dim is given twice"),
        ("check --shape 3x-1", "no shape"),
        ("check --max-ulp nan", "--max-ulp"),
        ("check --range 2:1", "holds no number"),
        ("check --range 1", "LOW:HIGH"),
        ("check --shard 0/2", "K from 1 to N"),
        ("check --search 1 --exhaustive", "do not go together"),
        ("check --impl kernel.py:f", "name the op"),
        ("check --impl-vjp kernel.py:f", "name it with --impl"),
        ("check --json - --html -", "standard output cannot take both"),
        ("check --json b.json --baseline ./b.json", "cannot take both the json and the baseline"),
        ("check --json nowhere/r.json", "nowhere does not exist"),
        ("check --baseline b.json", "add --update-baseline"),
        ("check --update-baseline", "needs --baseline"),
        ("check --shard 1/2 --baseline b.json --update-baseline", "merge the shards"),
        ("report absent.json", "does not exist"),
    ],
)
def test_bad_usage_names_its_cause(cli, line, words):
    run = cli(line)
    assert (run.status, run.out) == (2, "")
    assert words in run.err


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ch", "check"),
        ("check sq", "sqrt"),
        ("check --dtype f32,bfl", "f32,bfloat16"),
        ("check --allow flush", "flush-subnormals"),
    ],
)
def test_shell_completion(capfd, monkeypatch, line, offered):
    monkeypatch.setenv("_LASTBIT_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"lastbit {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split())))
    with pytest.raises(SystemExit):
        main([])
    assert capfd.readouterr().out.split() == [f"plain,{offered}"]


def test_every_op_shows_its_budgets(cli):
    assert cli("ops " + " ".join(SIGNATURES.names)).out.count("why that budget") == len(SIGNATURES.names)
