"""Every command in the manual runs, and ends as the manual says."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPTIONAL = {"torch": "torch", "jax": "jax", "warp": "warp", "ptx": "numba_cuda"}


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"))


def write_files(page, folder):
    """A code block whose first line is a comment with a file name is that file."""
    for _, text in blocks(page):
        if named := re.match(r"(?:#|//) ([\w/]+\.\w+)\n", text):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(text, encoding="utf-8")


def commands(page):
    lines = (
        line for kind, text in blocks(page) if kind == "sh" for line in text.replace("\\\n", " ").splitlines()
    )
    return [
        line
        for line in lines
        if re.match(r"(lastbit|python|cc|gcc|\./)", line) and "not run in CI" not in line
    ]


def shell(line, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        line, shell=True, cwd=folder, capture_output=True, text=True, env=os.environ | {"PATH": path}
    )


def libraries(line):
    return [module for word, module in OPTIONAL.items() if word in line]


def run_all(lines, page, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    write_files(page, folder)
    for line in lines:
        done, stated = shell(line, folder), re.search(r"# exits (\d)", line)
        assert done.returncode == (int(stated[1]) if stated else 0), f"{line}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.stem)
def test_the_commands_run(page, tmp_path):
    run_all([line for line in commands(page) if not libraries(line)], page, tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(map(libraries, commands(page)))], ids=lambda page: page.stem
)
def test_so_do_those_for_an_optional_library(page, tmp_path):
    """They run apart, so that `--skipped` does not repeat the others."""
    lines = list(filter(libraries, commands(page)))
    able = [line for line in lines if all(map(find_spec, libraries(line)))]
    run_all(able, page, tmp_path)
    if able != lines:
        pytest.skip("some of its commands need a library that is not installed")


def test_the_readme_shows_the_failure_that_its_example_gives(tmp_path):
    write_files(PAGES[0], tmp_path)
    shown = next(text for kind, text in blocks(PAGES[0]) if kind == "text")
    said = shell("python norm.py", tmp_path).stderr
    assert [
        line for line in shown.splitlines() if line.startswith(("Assert", "  cause")) and line not in said
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", linked.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_starts_with_an_example(page):
    before = page.read_text(encoding="utf-8").partition("```")[0]
    assert len(before.splitlines()) < 10 and "\n|" not in before


def test_the_architecture_names_real_files():
    named = re.findall(
        r"`((?:cli|checks|core|engine|oracles|tests)/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text()
    )
    assert len(named) > 20 and [name for name in named if not (ROOT / name).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_recipe_for_a_new_op(tmp_path):
    package = tmp_path / "lastbit"
    for folder in ("core", "engine", "oracles", "checks", "cli"):
        shutil.copytree(ROOT / folder, package / folder)
    for file in ROOT.glob("*.py"):
        shutil.copy(file, package)
    write_files(ROOT / "docs" / "architecture.md", package)
    (row,) = (text for _, text in blocks(ROOT / "docs" / "architecture.md") if "_elementwise(" in text)
    table = package / "core" / "ops.py"
    table.write_text(table.read_text().replace("_TABLE = [\n", f"_TABLE = [\n{row}"))
    done = shell("python -m lastbit check square --dtype bf16,f64", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "6 checks: 6 passed" in done.stdout
