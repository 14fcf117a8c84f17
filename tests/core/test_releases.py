"""Dependencies are declared, and an optional library that is too old is named as that."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import lastbit
import numpy as np
import pytest
from lastbit.core.foreign import on_host
from lastbit.core.releases import OLDEST, require

ROOT = Path(__file__).parents[2]
IMPORT = re.compile(r"(?m)^ *(?:import (?=[\w.]+(?: as \w+)?$)|from (?=[\w.]+ import ))(\w+)")


@pytest.fixture(autouse=True)
def forgetting():
    require.cache_clear()
    yield
    require.cache_clear()


@pytest.mark.parametrize(
    ("name", "found", "needed"),
    [
        ("warp", "1.9.1", "warp-lang>=1.14"),
        ("torch", "2.5.0a0+git1", "torch>=2.6"),
        ("jax", "0.4.38", "jax>=0.8"),
    ],
)
def test_an_old_library_is_refused_with_the_release_to_install(name, found, needed, tmp_path, monkeypatch):
    (path := tmp_path / f"{name}.py").write_text(f"__version__ = {found!r}")
    (about := spec_from_file_location(name, path)).loader.exec_module(old := module_from_spec(about))
    monkeypatch.setitem(sys.modules, name, old)
    with pytest.raises(lastbit.InputError, match=f"this is {re.escape(found)}.*{needed}"):
        lastbit.check("div", name, dtype="f32")


def test_tracing_takes_a_later_jax_than_checking_does(monkeypatch):
    jax = pytest.importorskip("jax")
    monkeypatch.setattr(jax, "__version__", "0.9.2")
    require("jax")
    with pytest.raises(lastbit.InputError, match=r"a reference in JAX needs jax 0\.10 or later"):
        lastbit.assert_like(jax.numpy.exp, lambda x: jax.numpy.exp(x), (jax.numpy.ones(3),))


def test_a_tensor_can_be_written_under_an_older_dlpack(monkeypatch):
    torch = pytest.importorskip("torch")
    taken = np.from_dlpack
    monkeypatch.setattr(np, "from_dlpack", lambda x: np.broadcast_to(taken(x), x.shape))  # read-only
    x = torch.zeros(2, 3, dtype=torch.bfloat16)
    on_host(x.T)[2, 0] = 5
    assert x.tolist() == [[0, 0, 5], [0, 0, 0]]


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = {re.match(r"[\w-]+", x)[0].lower() for x in project["dependencies"]}
    optional = {*OLDEST, "cuda", "numba_cuda", "jinja2", "matplotlib", "distributed", "dask"}
    imported = set()
    for folder in ("core", "engine", "oracles", "checks", "cli"):
        for path in (ROOT / folder).rglob("*.py"):
            imported |= set(IMPORT.findall(path.read_text(encoding="utf-8")))
    homes = packages_distributions()
    needed = imported - optional - sys.stdlib_module_names - {"lastbit"}
    assert {homes[name][0].lower() for name in needed} - {"pydantic_core"} == declared
