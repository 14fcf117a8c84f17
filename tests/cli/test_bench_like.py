"""`bench` against a reference. Floors lie so far from any real ratio that no time decides a test."""

import json
from pathlib import Path

import pytest

QUICK = "--inputs given --rounds 1"
LIKE = f"bench --like k.py:rms_norm --args k.py:example {QUICK}"
STALE = """
import sys
from k import fixed
def stale(a, w, eps=1e-6):
    return fixed(a, w, eps) * (1 + ("lastbit.checks.bench.staging" in sys.modules))
"""
IN_PLACE = """
import torch
from torch import nn
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)
    def forward(self, x):
        return self.norm(x) * x
class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a * b
    @staticmethod
    def backward(ctx, g):
        a, b = ctx.saved_tensors
        return g * b, g.mul_(a)
class ModelNew(Model):
    def forward(self, x):
        return Product.apply(self.norm(x), x)
def get_inputs():
    return [torch.randn(8, 4)]
"""
JAX = """
import jax, jax.numpy as jnp
def gate(a, b):
    return jax.nn.sigmoid(a) * b
def kernel(a, b):
    return b / (1 + jnp.exp(-a))
def example():
    return jnp.linspace(-2, 2, 8), jnp.ones(8)
"""


def timings(done):
    return {row["mode"]: row["timings"] for row in json.loads(done.out)["speed"]["rows"]}


def test_one_report_has_speed_and_accuracy_and_no_ratio_for_a_wrong_kernel(cli, fused):
    pytest.importorskip("matplotlib")
    Path("s.py").write_text(STALE)
    done = cli(f"{LIKE} --impl k.py:fixed,k.py:wrong_eps,s.py:stale --size rows=3 --json b.json")
    report = json.loads(Path("b.json").read_text())
    assert [result["verdict"] for result in report["results"]] == ["pass", "fail", "pass"]
    (row,) = report["speed"]["rows"]
    fixed, wrong, stale, reference = row["timings"].values()
    assert (done.status, row["shapes"]) == (1, [[3, 40], [40]])
    assert fixed["ratio"] == reference["seconds"] / fixed["seconds"]
    assert [(x["verified"], x["ratio"]) for x in (wrong, stale)] == [(False, None)] * 2
    assert "wrong when it was timed" in done.out
    again = cli("report b.json --markdown b.md --html b.html --junit b.xml")
    assert (again.status, again.out) == (1, done.out)
    for page in (Path("b.md").read_text(), Path("b.html").read_text()):
        assert "Speed of rms" in page and "FAIL rms_norm" in page and f"{fixed['ratio']:.2f}" in page
    assert Path("b.xml").read_text().count("<failure") == 3


def test_the_gate_holds_a_bundled_reference_to_a_baseline(cli, fused, monkeypatch):
    # Each measurement starts processes, so the first stands for the later ones.
    monkeypatch.setattr("lastbit.checks.bench.gate._Trial._settled", lambda trial, row: True)
    monkeypatch.setattr("lastbit.checks.bench.gate.spread_of", lambda ratios: 0.0)
    line = f"bench rms_norm --impl k.py:fixed --dtype f32 --size rows=3,cols=8 {QUICK} --baseline s.json"
    assert cli(f"{line} --update-baseline").status == 0
    stored = json.loads(Path("s.json").read_text())
    assert {tuple(x["peers"]) for x in stored["ratios"]} == {("reference",)}
    for x in stored["ratios"]:
        x["ratio"] = 1e9
    Path("s.json").write_text(json.dumps(stored))
    done = cli(line)
    assert done.status == 1 and "TOO SLOW rms_norm" in done.out
    assert "no accuracy report" in cli("check div --baseline s.json --update-baseline").err


def test_a_module_is_timed_in_both_passes_though_it_works_in_place(cli):
    pytest.importorskip("torch")
    Path("p.py").write_text(IN_PLACE)
    done = cli(f"bench --like p.py:Model --impl p.py:ModelNew {QUICK} --json -")
    assert done.status == 0
    found = {mode: bool(x["p.py:ModelNew"]["ratio"]) for mode, x in timings(done).items()}
    assert found == {"forward": True, "vjp": True}


def test_a_jax_kernel_is_timed_in_both_passes(cli):
    pytest.importorskip("jax")
    Path("j.py").write_text(JAX)
    done = cli(f"bench --like j.py:gate --impl j.py:kernel --args j.py:example --wrt b {QUICK} --json -")
    assert done.status == 0
    assert {mode: bool(x["j.py:kernel"]["ratio"]) for mode, x in timings(done).items()} == {
        "forward": True,
        "vjp": True,
    }


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (LIKE, "name the kernel"),
        ("bench rms_norm", "name the kernel"),
        (f"{LIKE} --impl k.py:fixed --size 1000", "as in cols=4096"),
        (f"{LIKE} --impl k.py:fixed --layout all", "--layout goes with built-in ops"),
        ("bench rms_norm div --impl k.py:fixed", "separate commands"),
        ("bench div --allow tf32", "--allow goes with a reference"),
        ("bench div --size cols=3", "go with a reference"),
        ("bench div --update-baseline", "need --baseline"),
        ("bench div --baseline absent.json", "there is no baseline"),
        ("bench div --baseline k.py --update-baseline", "no baseline of `bench`"),
        ("bench div --baseline b.json --json b.json", "cannot take both"),
        ("bench div --min-ratio nan", "not a positive"),
        ("bench div --baseline b.json --slack 100", "no percentage"),
        ("bench div --min-ratio 1", "name one with --against"),
    ],
)
def test_bad_usage_exits_2(cli, fused, line, words):
    done = cli(line)
    assert done.status == 2
    assert words in done.err
