"""Files that lastbit 0.1.0 wrote, in format 1, open whole. tests/released holds them byte for byte."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from lastbit.core.formats import BF16
from safetensors.numpy import load_file, save_file

RELEASED = Path(__file__).parent.parent / "released"
KERNEL = "--impl kernels.py:divide --impl-vjp kernels.py:backward --impl-jvp kernels.py:tangent"
GATE = f"check div --dtype f32 --inputs hard --samples 16 --shape 4 {KERNEL} --baseline baseline.json"


@pytest.fixture(autouse=True)
def files(tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)


def results(done):
    return json.loads(done.out)["results"]


def holds(new, old):
    """Whether all that the old document says is in the new one, which may have more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_a_written_case_file(cli):
    done = cli("validate cases.yaml --json -")
    assert (done.status, [r["verdict"] for r in results(done)]) == (0, ["pass"] * 8)


def test_saved_cases_still_fail_their_kernel(cli):
    assert [r["verdict"] for r in results(cli(f"validate saved.yaml {KERNEL} --json -"))] == ["fail"] * 10
    assert [r["verdict"] for r in results(cli("validate saved.yaml --json -"))] == ["pass"] * 10


def test_a_report_loses_nothing(cli):
    done = cli("report report.json --json again.json --junit r.xml --markdown r.md")
    assert "KNOWN FAIL div float32 vjp, kernels.py:divide" in done.out
    again = json.loads(Path("again.json").read_text())
    assert holds(again, json.loads(Path("report.json").read_text()))
    assert [r["output"] for r in again["results"]] == ["out", "jvp", "vjp"]


def test_a_baseline_equals_the_report_of_its_run(cli):
    done = cli("compare baseline.json report.json")
    assert done.status == 0 and "3 unchanged" in done.out


def regressions(name):
    changes = json.loads(Path(name).read_text())["comparison"]["changes"]
    return [(c["mode"], c["inputs"]) for c in changes if c["kind"] == "regressed" and not c["topic"]]


def test_a_baseline_of_other_inputs_says_so_once_and_is_renewed(cli):
    done = cli(f"{GATE} --json r.json")
    assert (done.status, regressions("r.json")) == (1, [])
    assert done.out.count("generator version 1 ->") == done.out.count("--update-baseline") == 1
    assert "3 worst inputs replayed" in done.out
    assert cli(done.out.split("To renew the baseline: lastbit ")[1]).status == 0
    done = cli(GATE)
    assert done.status == 0 and "3 unchanged, 3 known failures" in done.out


def test_its_worst_input_is_still_held(cli):
    """The kernel is worse only at a divisor of the baseline's worst input."""
    worse = "(b.view('u4') == 0x40C00000) & (a.view('u4') == 0x0043AD58)"
    source = Path("kernels.py").read_text().replace("a * (1 / b)", f"np.where({worse}, b, a * (1 / b))")
    Path("kernels.py").write_text(f"import numpy as np\n{source}")
    assert cli(f"{GATE} --json r.json").status == 1
    assert regressions("r.json") == [("forward", "replay")]


@pytest.mark.parametrize("wrong", [False, True])
def test_exports_are_judged(cli, wrong):
    with np.errstate(all="ignore"):
        a, b = np.fromfile("forward.bin", BF16.dtype).reshape(2, -1)
        (a * (BF16.dtype.type(1) / b) if wrong else a / b).tofile("forward_out.bin")
        x = {name: np.load("jvp.npz")[name].astype(float) for name in ("a", "b", "tangent_a", "tangent_b")}
        np.save("jvp_out.npy", (x["tangent_a"] * x["b"] + x["tangent_b"] * x["a"] * (not wrong)).astype("e"))
    given, made = load_file("vjp.safetensors"), {}
    for k in range(3):
        grad = given[f"grad_{k}"]
        made |= {f"vjp_tensor_{k}": grad, f"vjp_value_{k}": (-grad if wrong else grad)[given[f"indices_{k}"]]}
    save_file(made, "vjp_out.safetensors")
    pairs = ["forward.bin forward_out.bin", "jvp.npz jvp_out.npy", "vjp.safetensors vjp_out.safetensors"]
    assert [cli(f"judge {pair} --any-age").status for pair in pairs] == [int(wrong)] * 3
