"""--like on inputs that are given: `run`, saved cases, and `export` with `judge`."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("fused")
RMS = "--like k.py:rms_norm"
RELEASED = Path(__file__).parent.parent / "released"


def results(done):
    return json.loads(done.out)["results"]


def test_a_weight_gradient_that_is_summed_in_bfloat16(cli):
    line = f"run rms_norm '{{values: 1, shape: [4, 1]}}' '[1]' --vjp '[256, 1, -256, 0]' --dtype bf16 {RMS}"
    done = cli(f"{line} --impl-vjp k.py:narrow_vjp --json -")
    assert [r["output"] for r in results(done) if r["verdict"] == "fail"] == ["vjp.weight"]
    (element,) = json.loads(done.out)["outputs"][-1]["elements"]
    assert (element["got"]["text"], element["exact"]["bits"]) == ("0", "3f80") and element["share"] > 1
    mended = cli(f"{line} --impl-vjp k.py:fixed_vjp")
    assert "PASS rms_norm bfloat16 vjp.weight" in mended.out and "of allowance" in mended.out


def test_labels_are_integers_and_files_keep_their_dtype(cli):
    np.save("logits.npy", np.float16([[0, 9], [2, 1]]))
    np.save("labels.npy", np.int32([1, 0]))
    line = "run cross_entropy --like k.py:cross_entropy"
    assert cli(f"{line} '[[0, 9]]' '[1]'").status == 0
    assert cli(f"{line} '[[0, 9]]' '[1]' --impl k.py:off_by_one").status == 1
    assert cli(f"{line} logits.npy labels.npy --out out.npz").status == 0
    with np.load("out.npz") as saved:
        assert saved["out_0"].dtype == np.float16 and saved["out_0"][1] == pytest.approx(0.313, abs=1e-3)


def test_each_shown_element_has_its_own_exact_value(cli):
    x = np.arange(24.0).reshape(2, 3, 4) / 7
    np.save("x.npy", x)
    done = cli("run mean x.npy --param count=4 --like k.py:mean --limit 5 --json -")
    elements = json.loads(done.out)["outputs"][0]["elements"]
    assert [float(e["exact"]["text"]) for e in elements] == pytest.approx(x.mean(-1).ravel()[:5])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"run norm 1 1 {RMS}", "is rms_norm, and not 'norm'"),
        (f"run rms_norm '[1]' {RMS}", "also needs weight"),
        (f"run rms_norm 1 2 3 4 {RMS}", "takes x, weight, eps, and got 4"),
        (f"run rms_norm '[1, 2]' '[1, 2, 3]' {RMS}", "k.py line"),
        (f"validate {RMS}", "name the files"),
        (f"export {RMS} --out a.npz", "needs --args"),
        (f"export div {RMS} --args k.py:example --out a.npz", "the reference is the op"),
        ("export --out a.npz", "name an op"),
    ],
)
def test_refusals(cli, line, words):
    done = cli(line)
    assert done.status == 2 and words in done.err


@pytest.mark.parametrize(
    ("kernel", "more", "files"),
    [
        ("--impl k.py:wrong_eps", "--param eps=1e-4 --dtype bf16 --inputs hard", 0),
        ("--impl k.py:wrong_when_long", "--inputs typical", 1),
        ("--impl k.py:fixed --impl-vjp k.py:only_dw", "--wrt weight --inputs given", 0),
    ],
)
def test_a_saved_failure_replays_bit_for_bit(cli, kernel, more, files):
    Path("saved").mkdir()
    first = results(
        cli(f"check {RMS} --args k.py:example {kernel} {more} --save-cases saved/f.yaml --json -")
    )
    (again,) = results(cli(f"validate saved {RMS} {kernel} --save-cases twice.yaml --json -"))
    for key in ("output", "index", "got", "exact", "inputs", "params", "grad", "share"):
        assert again["worst"][key] == first[-1]["examples"]["smallest"][key]
    assert again["verdict"] == "fail" and len(list(Path("saved").glob("f-*.npz"))) == files
    assert cli(f"validate twice.yaml {RMS} --impl k.py:fixed --impl-vjp k.py:fixed_vjp").status == 0


def test_a_kernel_that_raises_is_saved_with_the_example(cli):
    cli(f"check {RMS} --args k.py:example --impl k.py:raises --save-cases f.yaml")
    assert "no kernel yet" in cli(f"validate f.yaml {RMS} --impl k.py:raises").out
    assert cli(f"validate f.yaml {RMS} --impl k.py:fixed").status == 0


def test_cases_that_were_saved_for_a_reference_over_rows(cli):
    line = f"validate {RELEASED / 'rows.yaml'} --like k.py:layer_norm --impl-vjp k.py:layer_norm_vjp --json -"
    assert [r["verdict"] for r in results(cli(line))] == ["pass", "pass"]
    assert results(cli(f"{line} --impl k.py:one_pass"))[0]["verdict"] == "fail"


def test_a_broken_case_spoils_no_other(cli):
    Path("c.yaml").write_text(
        "- {op: total, dtype: f32, inputs: {x: [1, 2]}}\n"
        "- {op: total, dtype: f32, inputs: {y: [1, 2]}}\n"
        "- {op: total, dtype: f32, inputs: {x: [1, 2]}, expect: {out: 3}}\n"
        "- {op: total, dtype: f32, inputs: {x: [1, 2]}, tangents: {z: 1}}\n"
        "- {op: total, dtype: f32, generate: {inputs: hard}}\n"
    )
    done = cli("validate c.yaml --like k.py:total")
    assert done.status == 2 and "1 passed" in done.out
    for words in (
        ":2: total also needs x",
        ":3: expect does not go",
        ":4: unknown tangent",
        ":5: --like needs",
    ):
        assert words in done.err


def elsewhere(manifest, kernel):
    """What a program in another language does."""
    outputs = {}
    with np.load("in.npz") as arrays:
        for call in manifest["calls"]:
            found = kernel(*(arrays[slot["name"]] for slot in call["inputs"]), **call["params"])
            found = found if isinstance(found, tuple) else [found]
            outputs |= {slot["name"]: y for slot, y in zip(call["outputs"], found, strict=True)}
    np.savez("out.npz", **outputs)


def test_export_and_judge(cli):
    own = runpy.run_path("k.py")
    manifest = json.loads(cli(f"export {RMS} --args k.py:example --inputs typical --out in.npz --json -").out)
    elsewhere(manifest, own["fixed"])
    (checked,) = results(cli(f"check {RMS} --args k.py:example --inputs typical --impl k.py:fixed --json -"))
    (judged,) = results(cli(f"judge in.npz out.npz {RMS} --json -"))
    for key in ("verdict", "count", "max_share"):
        assert judged[key] == checked[key]
    elsewhere(manifest, own["wrong_tail"])
    done = cli(f"judge in.npz out.npz {RMS} --save-cases f.yaml")
    assert done.status == 1 and "replay" not in done.out
    assert [cli(f"validate f.yaml {RMS} --impl k.py:{name}").status for name in ("wrong_tail", "fixed")] == [
        1,
        0,
    ]


def test_each_exported_call_has_its_own_params(cli):
    manifest = json.loads(cli("export --like k.py:mean --args k.py:counted --out in.npz --json -").out)
    counts = [call["params"]["count"] for call in manifest["calls"]]
    assert counts == [call["inputs"][0]["shape"][1] for call in manifest["calls"]] and len(set(counts)) > 3
    for kernel, status in ((lambda x, count: x.sum(-1) / count, 0), (lambda x, count: x.sum(-1) / 20, 1)):
        elsewhere(manifest, kernel)
        assert cli("judge in.npz out.npz --like k.py:mean").status == status


def test_exported_gradients(cli):
    own = runpy.run_path("k.py")
    line = f"export {RMS} --args k.py:example --inputs given --mode vjp --out in.npz --json -"
    manifest = json.loads(cli(line).out)
    for name, verdicts in (("fixed_vjp", ["pass", "pass"]), ("no_dw", ["pass", "fail"])):
        elsewhere(manifest, lambda x, w, grad, rule=own[name]: rule((x, w), grad, None))
        assert [r["verdict"] for r in results(cli(f"judge in.npz out.npz {RMS} --json -"))] == verdicts


def test_judge_takes_only_the_reference_of_the_export(cli):
    manifest = json.loads(cli(f"export {RMS} --args k.py:example --inputs given --out in.npz --json -").out)
    elsewhere(manifest, runpy.run_path("k.py")["fixed"])
    source = Path("k.py").read_text()
    Path("moved.py").write_text("# A new comment.\n" + source.replace("rms_norm", "renamed"))
    Path("edited.py").write_text(source.replace("weight, eps=1e-6", "weight, eps=1e-5"))
    cli("export div --samples 10 --inputs typical --out div.npz")
    assert cli("judge in.npz out.npz --like moved.py:renamed").status == 0
    for line, words in {
        "in.npz out.npz": "name that again",
        "in.npz out.npz --like edited.py:rms_norm": "another reference",
        "in.npz out.npz --like k.py:total": "another reference",
        f"div.npz out.npz {RMS}": "takes no --like",
    }.items():
        done = cli(f"judge {line}")
        assert done.status == 2 and words in done.err
