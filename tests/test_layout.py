"""The rules of the source tree."""

import ast
import re
import tomllib
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest
from lastbit.core.ops import SIGNATURES
from lastbit.engine.ops import OPS
from lastbit.oracles.ops import ORACLES

ROOT = Path(__file__).parent.parent
# That the engine and the oracles share no arithmetic is what makes a pass worth having.
MAY_IMPORT = {
    "core": {"core"},
    "engine": {"engine", "core"},
    "oracles": {"oracles", "core"},
    "checks": {"checks", "cases", "engine", "oracles", "core"},
    "cli": {"cli", "checks", "engine", "oracles", "core"},
}
MOST_FILES = 15  # in one folder; `ops` folders hold a declaration for each op, and have no limit


def relative(package, level, name):
    return (*package[: len(package) - level + 1], *filter(None, name.split(".")))


def targets(node, package):
    """What one statement may import: at any depth, for type checking only, or through `import_module`."""
    if isinstance(node, ast.ImportFrom) and node.level:
        base = relative(package, node.level, node.module or "")
        yield from ((*base, alias.name) for alias in node.names)
    elif isinstance(node, ast.Import | ast.ImportFrom):
        names = [getattr(node, "module", None) or alias.name for alias in node.names]
        assert "lastbit" not in [name.split(".")[0] for name in names], "imports must be relative"
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "import_module":
        name = node.args[0].values[0] if isinstance(node.args[0], ast.JoinedStr) else node.args[0]
        if isinstance(name, ast.Constant) and (text := name.value).startswith("."):
            yield relative(package, len(text) - len(text.lstrip(".")), text)


def imports(root, folders):
    """Each module's imports. A module is the tuple of its path's parts, and a package ends in `__init__`."""
    paths = [path for folder in folders for path in (root / folder).rglob("*.py")]
    modules = {path.relative_to(root).with_suffix("").parts: path for path in paths}

    def module_of(target):
        options = (target, (*target, "__init__"), target[:-1], (*target[:-1], "__init__"))
        return next(option for option in options if option in modules)

    return {
        module: {
            module_of(target)
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            for target in targets(node, module[:-1])
        }
        for module, path in modules.items()
    }


def circle(graph):
    """One among files, or among the files and folders that share a folder; None if there is none."""
    siblings = defaultdict(set)
    for module, found in graph.items():
        for other in found - {module}:
            depth = next(k for k, (a, b) in enumerate(zip(module, other, strict=False), 1) if a != b)
            siblings["/".join(module[:depth])].add("/".join(other[:depth]))
    try:
        TopologicalSorter(siblings).prepare()
    except CycleError as error:
        return error.args[1]
    return None


@pytest.fixture(scope="module")
def graph():
    return imports(ROOT, [*MAY_IMPORT, "cases"])


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(graph, folder):
    found = {(module, other) for module in graph if module[0] == folder for other in graph[module]}
    assert found
    assert {pair for pair in found if pair[1][0] not in MAY_IMPORT[folder]} == set()


def test_there_is_no_import_circle(graph):
    assert circle(graph) is None


@pytest.mark.parametrize(
    "back",
    [
        "from ..a import x",
        "def f():\n    from .. import a",
        "if TYPE_CHECKING:\n    from ..a import X",
        "import_module('..a', __package__)",
    ],
)
@pytest.mark.parametrize("home", ["b", "c"])
def test_a_planted_circle_is_found(tmp_path, back, home):
    (tmp_path / "top/room").mkdir(parents=True)
    for name, text in {"a": "from .room.b import y", "room/b": "", "room/c": ""}.items():
        (tmp_path / f"top/{name}.py").write_text(text)
    assert circle(imports(tmp_path, ["top"])) is None
    (tmp_path / f"top/room/{home}.py").write_text(back)
    assert set(circle(imports(tmp_path, ["top"]))) == {"top/a", "top/room"}


def test_no_folder_is_crowded(graph):
    folders = [module[:-1] for module in graph if module[-1] != "__init__" and module[-2] != "ops"]
    assert {folder for folder in folders if folders.count(folder) > MOST_FILES} == set()


def test_every_package_is_shipped(graph):
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {"lastbit", *(".".join(["lastbit", *module[:-1]]) for module in graph)}


def test_every_op_has_a_kernel_an_oracle_and_a_case():
    cases = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "cases").glob("*.yaml"))
    assert SIGNATURES.names == OPS.names == ORACLES.names
    assert set(re.findall(r"\bop: (\w+)", cases)) >= set(OPS.names)
