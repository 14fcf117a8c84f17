"""Where a report goes: files, links, pipes and a CI step's summary."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="needs /dev, links and named pipes")


@pytest.mark.parametrize("name", ["summary", "step_summary_0b7c1f6e-52a4-4d0e-9c3b-8a1d2e3f4a5b"])
def test_a_steps_summary_keeps_what_it_holds(cli, stored, monkeypatch, tmp_path, name):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    stored("r.json", {})
    Path(name).write_text("built the wheel")
    for _ in range(2):
        assert cli(f"report r.json --markdown {name}").status == 0
        cli("report r.json --markdown r.md")
    report = Path("r.md").read_text()
    assert report.count("## lastbit") == 1
    assert Path(name).read_text() == f"built the wheel\n\n{report}\n\n{report}"


@posix
def test_a_link_stays_a_link(cli, stored):
    stored("r.json", {})
    Path("real.md").write_text("old")
    for link, target in (("link.md", "real.md"), ("ahead.xml", "new.xml"), ("circle", "circle")):
        Path(link).symlink_to(target)
    assert cli("report r.json --markdown link.md --junit ahead.xml").status == 0
    assert Path("link.md").is_symlink() and Path("real.md").read_text().startswith("## lastbit")
    assert Path("ahead.xml").is_symlink() and Path("new.xml").read_text().startswith("<?xml")
    refused = cli("report r.json --markdown circle")
    assert (refused.status, "circle" in refused.err) == (2, True)


@posix
def test_a_named_pipe_gets_the_report(cli, stored):
    stored("r.json", {})
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert cli("report r.json --markdown pipe --json /dev/null --junit /dev/null").status == 0
        assert reader.read() == cli("report r.json --markdown -").out
    assert Path("pipe").is_fifo()


@posix
def test_what_the_shell_opened_is_added_to(stored, tmp_path):
    stored("r.json", {})
    line = "-m lastbit report r.json --json /dev/stdout --markdown /dev/stderr --junit /dev/fd/3"
    echo = "for n in 1 2 3; do echo {} >&$n; done"
    script = f"{echo.format('before')}; {shlex.quote(sys.executable)} {line}; {echo.format('after')}"
    subprocess.run(f"({script}) >out 2>err 3>three", shell=True, cwd=tmp_path, check=True)
    texts = [(tmp_path / name).read_text() for name in ("out", "err", "three")]
    assert all(text.startswith("before\n") and text.endswith("\nafter\n") for text in texts)
    out, err, three = (text.removeprefix("before\n").removesuffix("after\n") for text in texts)
    assert json.loads(out)["results"][0]["op"] == "div"
    assert err.startswith("## lastbit") and three.startswith("<?xml")
