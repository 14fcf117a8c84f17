"""`lastbit audit`: its reports, its gate and its saved cases."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

torch = pytest.importorskip("torch")
from planted_model import Planted, aten  # noqa: E402

LINE = "audit model.py --size width=16"


@pytest.fixture(autouse=True)
def model(cli):
    shutil.copy(Path(__file__).parents[2] / "examples" / "torch_model.py", "model.py")


def test_it_finds_the_poor_gradients_of_a_bfloat16_layer_norm_and_the_case_replays(cli):
    files = "--json r.json --junit r.xml --html r.html --markdown r.md --save-cases saved.yaml"
    done = cli(f"{LINE} --dtype bf16 {files}")
    first, second, *rest = json.loads(Path("r.json").read_text())["results"]
    assert (done.status, first["name"], first["op"]) == (1, "final", "native_layer_norm_backward")
    assert first["worst"]["output"] in ("grad_weight", "grad_bias")
    assert {r["verdict"] for r in (second, *rest)} == {"pass"}
    # The mean is 6 and the variance 1, so 37 less 36 loses over five bits.
    assert (second["op"], second["audit"]["source"].rpartition("/")[2]) == ("sub", "model.py:9")
    assert 5 < second["audit"]["losses"]["cancellation"] < 7
    assert done.out.index("Failures") < done.out.index("cancellation") < done.out.index("Along the model")
    assert ElementTree.parse("r.xml").getroot().get("failures") == "1"
    assert ".norm<br>model.py:9 | sub<br>" in Path("r.md").read_text()
    assert "Errors along the model" in Path("r.html").read_text()
    assert cli("report r.json").out == done.out
    Path("model.py").unlink()
    (case,) = yaml.safe_load(Path("saved.yaml").read_text())["cases"]
    assert len(case["inputs"]["input"]) <= 16
    replayed = cli("validate saved.yaml --json -")
    failed = {r["output"] for r in json.loads(replayed.out)["results"] if r["verdict"] == "fail"}
    assert replayed.status == 1 and failed and failed <= {"grad_weight", "grad_bias"}


def test_the_gate_takes_other_roundings_and_stops_a_worse_kernel(cli):
    line = f"{LINE} --mode forward --baseline b.json"
    assert cli(f"{line} --update-baseline").status == 0
    with Planted(aten.addmm, 0, lambda f, c, a, b: f(c, a.flip(1), b.flip(0))):
        assert cli(line).status == 0
    with Planted(aten.addmm, 2, lambda f, c, a, b: f(c, a.half().float(), b)):
        done = cli(line)
    assert done.status == 1 and "REGRESSED layers.1.mlp.0 (addmm" in done.out and "1 regressed" in done.out


def test_a_class_is_checked_whole_by_its_name(cli):
    Path("ref.py").write_text("import torch\ndef norm(x): return torch.layer_norm(x, x.shape[-1:])")
    done = cli(f"{LINE} --dtype bf16 --mode forward --like Norm=ref.py:norm --json -")
    failed = [(r["name"], r["op"]) for r in json.loads(done.out)["results"] if r["verdict"] == "fail"]
    assert sorted(failed) == [("layers.0.norm", "Norm"), ("layers.1.norm", "Norm")]


@pytest.mark.parametrize(
    ("text", "more", "said"),
    [
        ("Model = torch.nn.Tanh", "", "has no function get_inputs"),
        ("def Model(): return 3", "", "gives a int"),
        ("Model = torch.nn.Tanh\ndef get_inputs(): return {'x': torch.ones(2)}", "", "unexpected keyword"),
        ("Model = torch.nn.Tanh\ndef get_inputs(): return [torch.ones(2)]", "--size n=2", "unknown size 'n'"),
        ("Model = torch.nn.Tanh", "--dtype e4m3", "not in float8_e4m3fn"),
    ],
)
def test_a_file_that_cannot_serve_is_refused(cli, text, more, said):
    Path("bad.py").write_text(f"import torch\n{text}")
    done = cli(f"audit bad.py {more}")
    assert (done.status, said in done.err) == (2, True), done.err


@pytest.mark.parametrize(
    ("op", "params"), [("save", "{filename: made}"), ("from_file", "{filename: made, shared: true, size: 4}")]
)
def test_a_case_cannot_name_an_operator_that_touches_files(cli, op, params):
    name = "item" if op == "save" else "anchor"
    Path("c.yaml").write_text(
        f"{{op: aten.{op}.default, dtype: f32, inputs: {{{name}: [1]}}, params: {params}}}"
    )
    done = cli("validate c.yaml")
    assert (done.status, f"aten.{op}.default" in done.err, Path("made").exists()) == (2, True, False)
