"""The bundled references, in each command."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from lastbit.oracles.bundled import HOMES

KERNELS = """
import numpy as np

def sound(x, weight, eps):
    h = x.astype(np.float32)
    return (h / np.sqrt((h * h).mean(-1, keepdims=True) + eps) * weight.astype(np.float32)).astype(x.dtype)

def faulty(x, weight, eps):
    return sound(x, weight, 2 * eps)
"""
SMALL = "--dtype bf16 --mode forward --inputs given --size rows=4 --size cols=32 --param eps=0.5"


@pytest.fixture
def kernels(tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)


def results(done):
    return [(r["op"], r["impl"], r["verdict"]) for r in json.loads(done.out)["results"]]


def test_a_failure_is_replayed_saved_and_held_to_a_baseline(cli, kernels):
    done = cli(f"check rms_norm --impl k.py:faulty {SMALL} --save-cases s.yaml")
    assert done.status == 1
    line = re.search(r"cause +line (\d+): 0.5 behaves as (1|0.9)", done.out)[1]
    assert re.search(rf"(?m)^ *{line} .*\+ eps", cli("ops rms_norm").out)
    replay = re.search(r"replay +lastbit (.*)", done.out)[1]
    assert [cli(replay.replace("faulty", name)).status for name in ("faulty", "sound")] == [1, 0]
    again = cli("validate s.yaml --impl k.py:faulty,k.py:sound --json -")
    assert results(again) == [("rms_norm", "k.py:faulty", "fail"), ("rms_norm", "k.py:sound", "pass")]
    gate = f"check rms_norm --impl k.py:sound {SMALL} --baseline b.json"
    assert cli(f"{gate} --update-baseline").status == 0
    Path("k.py").write_text(KERNELS + "right = sound\nsound = lambda x, weight: right(x, weight, 1)")
    done = cli(gate)
    assert done.status == 1 and "REGRESSED rms_norm" in done.out


def test_references_mix_with_built_in_ops_and_several_kernels(cli):
    done = cli("check add CUMSUM rope --impl engine,numpy --dtype f32 --mode forward --inputs typical "
               "--samples 10 --size cols=8 --size rows=2 --size length=2 --size dim=2 --json -")  # fmt: skip
    assert results(done) == [
        *[("add", "engine", "pass"), ("add", "numpy", "pass")],
        *[("cumsum", "reference", "pass"), ("cumsum", "numpy", "pass")],
        *[("rope", "reference", "pass"), ("rope", "numpy", "skipped")],
    ]
    assert "The engine has no cumsum, rope, so the reference itself runs" in done.err


def test_run_shows_the_exact_value(cli, kernels):
    done = cli("run rms_norm '[3, -3]' '[1, 2]' --param eps=16 --impl k.py:sound")
    assert done.status == 0 and "-1.2" in done.out
    assert cli("run rms_norm '[3, -3]' '[1, 2]' --param eps=16 --impl k.py:faulty").status == 1


def test_the_bundled_cases_pass(cli):
    done = cli(f"validate --op {','.join(HOMES)} --dtype bf16,e4m3 --json -")
    assert done.status == 0
    assert {op for op, _, verdict in results(done) if verdict == "pass"} == set(HOMES)


@pytest.mark.parametrize("expect", ["{out: [1, 4]}", "{vjp: {x: [2, 2]}}"])
def test_a_wrong_expectation_fails(cli, expect):
    Path("c.yaml").write_text(
        f"{{op: cumsum, dtype: bf16, inputs: {{x: [1, 2]}}, grad: 1, expect: {expect}}}"
    )
    done = cli("validate c.yaml")
    assert done.status == 1 and re.search(r"the expectation is wrong: expect\S+\[1\] is [42]", done.out)


def test_ops_lists_them(cli):
    assert set(HOMES) <= set(cli("ops").out.split())
    (about,) = json.loads(cli("ops quantize_mxfp4 --json -").out)["bundled"]
    assert [(y["dtype"], y["shape"]) for y in about["outputs"]] == [
        ("float4_e2m1fn", [32, 512]),
        ("float8_e8m0fnu", [32, 16]),
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check rms_norm --size n=3", "unknown size of rms_norm 'n'"),
        ("check rms_norm --shape 3x4", "--size sets the example's sizes"),
        ("check rms_norm --samples 3", "--samples does not go with rms_norm"),
        ("check rms_norm --impl c:libm.so.6:sinf", "lastbit export"),
        ("run rms_norm '[1, 2]'", "rms_norm takes x, weight, and got 1"),
        ("run cross_entropy '[[1, 2]]' '[2]'", "index 2 is not in [0, 2)"),
        ("export rms_norm --dtype e4m3 --out x.npz", "rms_norm has no forward in float8_e4m3fn"),
    ],
)
def test_bad_input_exits_2(cli, line, words):
    done = cli(line)
    assert done.status == 2 and words in done.err


@pytest.mark.skipif(not shutil.which("gcc"), reason="it needs a C compiler")
@pytest.mark.parametrize("op", ["rms_norm", "quantize_mxfp4"])
def test_a_kernel_in_c_is_judged(cli, op, monkeypatch):
    monkeypatch.setattr("lastbit.oracles.inputs.around._LONG", ())
    monkeypatch.setattr("lastbit.checks.like.diagnose._diagnose", lambda job, result: None)
    source = Path(__file__).parents[2] / "examples" / "bundled.c"
    assert cli(f"export {op} --dtype bf16 --size rows=2 --size cols=64 --out in.bin").status == 0
    for flag, status in (("", 0), ("-DFAULTY", 1)):
        line = f"gcc {flag} '{source}' -lm -o kernel && ./kernel {op} in.bin.json < in.bin > out.bin"
        subprocess.run(line, shell=True, check=True)
        assert cli("judge in.bin out.bin").status == status
    assert (
        cli(f"export {op} --dtype bf16 --inputs given --out in.bin").status == 0
    )  # one call, with no number
    subprocess.run(line.replace(flag, ""), shell=True, check=True)
    assert cli("judge in.bin out.bin").status == 0


def test_a_built_in_op_loads_no_reference():
    code = "import sys, lastbit.api, lastbit.cli.commands.check; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert re.findall(r"lastbit\.oracles\.(?:bundled|like|graph\.fronts)\S*", loaded) == [
        "lastbit.oracles.bundled"
    ]
