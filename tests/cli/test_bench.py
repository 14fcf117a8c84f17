import json
from pathlib import Path

import pytest

QUICK = "--size 1000 --rounds 1"
KERNELS = """
import os
def good(a, b):
    print("noise")
    return a / b
def wrong(a, b):
    return a * b
def crashes(a, b):
    os.abort()
"""


def test_peers_are_timed_verified_and_compared(cli):
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    done = cli(f"bench div --dtype c64 --against numpy,torch,jax {QUICK} --json b.json")
    report = json.loads(Path("b.json").read_text(), parse_constant=pytest.fail)
    kinds = [(row["mode"], row["output"]) for row in report["rows"]]
    assert kinds == [("forward", "new"), ("forward", "out"), ("jvp", "new"), ("vjp", "new")]
    for row in report["rows"]:
        ran = {name: x["seconds"] for name, x in row["timings"].items() if x["verified"] and not x["message"]}
        assert ran.keys() == {"engine", "torch", "jax", *["numpy"] * (row["mode"] == "forward")}
        engine = ran.pop("engine")
        assert row["timings"]["engine"]["ratio"] == min(ran.values()) / engine
    assert done.status == 0
    assert "geometric mean" in done.out
    assert max(map(len, done.out.splitlines())) <= 80


def test_a_survey_sums_up_by_family_and_a_gate_runs_on_one_thread(cli):
    rows = "add matmul --dtype f32 --mode forward --layout contiguous,square"
    done = cli(f"bench {rows} --survey --against numpy {QUICK} --min-ratio 1e-9 --json b.json")
    report = json.loads(Path("b.json").read_text())
    families = [(x["name"], x["rows"]) for x in report["summaries"][0]["families"]]
    assert families == [("arithmetic", 1), ("products", 1)]
    assert [row["blas_dtype"] for row in report["rows"] if row["blas_seconds"]] == ["float64"]
    assert [x["ruling"] for x in report["gate"]["rows"]] == ["held"] * 2
    assert report["environment"]["threads"] == 1
    assert done.status == 0 and "The worst row of each family" in done.out


def test_a_wrong_or_crashing_kernel_fails_while_the_others_are_timed(cli):
    Path("k.py").write_text(KERNELS)
    done = cli(
        f"bench div --dtype f32 --impl k.py:good,k.py:wrong,k.py:crashes --output new {QUICK} --json -"
    )
    good, wrong, crashes = json.loads(done.out)["rows"][0]["timings"].values()
    assert (done.status, good["verified"], wrong["verified"], crashes["failed"]) == (1, True, False, True)
    assert good["seconds"] and "Abort" in crashes["message"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("div --size 1e6", "no size"),
        ("div --size 2^40", "from 1 to 2^30"),
        ("div --layout transpose", "did you mean 'transposed'"),
        ("div --against pytorch", "did you mean 'torch'"),
        ("div --layout 1d-few", "nothing to time"),
        (f"add --mode vjp --dtype f32 {QUICK}", "nothing to time"),
        ("div --impl absent.py:f", "no such file"),
    ],
)
def test_bad_usage_exits_2(cli, line, words):
    done = cli(f"bench {line}")
    assert done.status == 2
    assert words in done.err


@pytest.mark.gpu
def test_on_a_gpu_the_engine_is_timed_beside_pytorch_and_a_copy(cli):
    pytest.importorskip("torch")
    done = cli("bench div --target cuda --dtype bf16 --size 2^22 --rounds 1 --json -")
    rows = json.loads(done.out)["rows"]
    assert (done.status, len(rows)) == (0, 4)
    for row in rows:
        assert [(name, x["verified"]) for name, x in row["timings"].items()] == [
            ("engine", True),
            ("torch", True),
        ]
        assert row["copy_bytes_per_second"] > 0
