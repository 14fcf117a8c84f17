"""What lastbit writes does not grow with the arrays, and it can read all of it."""

import json
from pathlib import Path

import numpy as np
import pytest

KERNELS = """
import numpy as np

def total(x, axes):
    with np.errstate(all="ignore"):
        return np.sum(x, axes, dtype=np.float64).astype(x.dtype)

def short(x, axes):
    "It drops what lies beyond the first 5,000 terms."
    return total(x[:5000] if x.ndim == 1 else x, axes)

def product(a, b):
    return (a.astype(float) @ b).astype(a.dtype)

def last_row(a, b):
    out = product(a, b)
    out[79:] *= 2
    return out

def norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True))

def half_norm(x):
    return norm(x) / 2
"""
F32 = "--dtype f32 --mode forward"
SMALL = 30_000  # bytes; the arrays below would take 180,000 and more


@pytest.fixture(autouse=True)
def _kernels(tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)


def worst(name):
    return json.loads(Path(name).read_text())["results"][0]["worst"]


def is_small_and_read_back(cli, status):
    assert all(path.stat().st_size < SMALL for path in Path().glob("*.[jy]*") if ".bin" not in path.name)
    assert cli("report r.json --json again.json").status == status
    assert (
        json.loads(Path("again.json").read_text())["results"]
        == json.loads(Path("r.json").read_text())["results"]
    )
    assert cli("compare r.json again.json").status == 0


@pytest.mark.parametrize(
    ("subject", "sound", "faulty"),
    [
        ("sum --shape 20000 --param axes=0 --range 1:2 --seed 5", "total", "short"),
        ("matmul --shape 80x130 --shape 130x80", "product", "last_row"),
    ],
)
def test_a_check_of_large_shapes(cli, subject, sound, faulty):
    check = f"check {subject} {F32} --inputs typical --samples 1 --json r.json --baseline b.json"
    line = f"{check} --impl k.py:{faulty} --checkpoint c"
    assert cli(f"{line} --update-baseline --save-cases s.yaml").status == 0
    is_small_and_read_back(cli, 0)
    assert [cli(line.replace("b.json", old)).status for old in ("b.json", "again.json")] == [0, 0]
    assert worst("r.json")["source"]["inputs"] == "typical"
    assert [cli(f"validate s.yaml --impl k.py:{kernel}").status for kernel in (faulty, sound)] == [1, 0]


def test_given_arrays(cli):
    np.save("x.npy", np.ones(20_000, "f"))
    done = cli("run sum x.npy --impl k.py:short --json r.json")
    assert done.status == 1
    is_small_and_read_back(cli, 1)
    Path("c.yaml").write_text("{op: sum, dtype: f32, inputs: {x: {file: x.npy}}}")
    assert cli("validate c.yaml --impl k.py:short --json r.json --save-cases s.yaml").status == 1
    is_small_and_read_back(cli, 1)
    assert "[1, 1, 1, 1, 1, 1, 1, 1, ...]" in cli("report r.json").out
    Path("x.npy").unlink()
    assert [cli(f"validate s.yaml --impl k.py:{kernel}").status for kernel in ("short", "total")] == [1, 0]
    (beside,) = Path().glob("s-*.npz")
    assert 5000 < np.load(beside)["inputs.x"].size < 20_000  # it was shrunk


def test_outputs_from_elsewhere(cli):
    assert cli("export sum --shape 20000 --inputs typical --samples 1 --out in.npz").status == 0
    with np.load("in.npz") as given:
        np.savez("out.npz", *(given[name][:5000].sum() for name in given if name.startswith("x")))
    assert cli("judge in.npz out.npz --json r.json --save-cases s.yaml").status == 1
    is_small_and_read_back(cli, 1)
    assert [cli(f"validate s.yaml --impl k.py:{kernel}").status for kernel in ("short", "total")] == [1, 0]


def test_a_reference(cli):
    np.savez("x.npz", x=np.linspace(1, 2, 20_000, dtype="f").reshape(2, -1), text=np.array(["no number"]))
    line = "--like k.py:norm --impl k.py:half_norm"
    assert cli(f"check {line} --args x.npz --inputs given --json r.json --save-cases s.yaml").status == 1
    is_small_and_read_back(cli, 1)
    assert [cli(f"validate s.yaml {x}").status for x in (line, "--like k.py:norm")] == [1, 0]


def test_a_large_input_that_a_search_found_is_replayed_from_its_seed(cli):
    check = f"check sum --shape 20000 --param axes=0 {F32} --inputs typical --samples 1 --baseline b.json"
    exact = "np.sum(x, axes, dtype=np.float64)"
    # Each kernel is off only on inputs that the usual block does not hold.
    assert (
        cli("export sum --shape 20000 --param axes=0 --inputs typical --samples 1 --out in.npz").status == 0
    )
    with np.load("in.npz") as given:
        usual = [float(given[name][0]) for name in given if name.startswith("x")]
    for name, factor in (("old", 2), ("new", 4)):
        Path(f"{name}.py").write_text(
            KERNELS.replace(exact, f"({exact} * (1 if x[0] in {usual} else {factor}))")
        )
    assert cli(f"{check} --impl old.py:total --search 0.001 --update-baseline").status == 0
    assert worst("b.json")["inputs"]["x"]["excerpt"] and Path("b.json").stat().st_size < SMALL
    assert [cli(f"{check} --impl {name}.py:total").status for name in ("old", "new")] == [0, 1]


def test_a_long_expectation_is_held_in_parts(cli):
    np.save("x.npy", x := np.arange(1_100_000, dtype="f").reshape(1100, 1000))
    x[[1099, 300], [0, 7]] = -1
    np.save("y.npy", x)
    Path("c.yaml").write_text(
        "{op: add, dtype: f32, inputs: {a: {file: x.npy}, b: 0}, expect: {out: {file: y.npy}}}"
    )
    (result,) = json.loads(cli("validate c.yaml --json -").out)["results"]
    assert "expect.out[300, 7] is -1" in result["message"] and "(1 more differ)" in result["message"]


def test_an_audit(cli):
    pytest.importorskip("torch")
    Path("m.py").write_text(
        "import torch\n"
        "def Model(): return torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.LayerNorm(96))\n"
        "def get_inputs(): return [torch.randn(400, 64)]\n"
    )
    status = cli("audit m.py --dtype bf16 --json r.json --save-cases s.yaml").status
    is_small_and_read_back(cli, status)
    assert not status or cli("validate s.yaml --impl torch").status == 1
