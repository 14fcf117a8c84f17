"""The bundled references, from Python."""

from functools import partial

import bundled_twins as twins
import lastbit
import numpy as np
import pytest
from lastbit.core.errors import InputError
from lastbit.oracles.bundled import HOMES

ROWS = {"rows": 8, "cols": 40}
BLOCKS = {"rows": 32, "cols": 192}
SIZES = {
    "rms_norm": {"rows": 4, "cols": 512},
    "swiglu": {"rows": 32, "cols": 64},
    "attention": {"length": 20, "dim": 8},
    "rope": {"length": 8, "dim": 8},
    "adamw": {"size": 64},
    "scaled_matmul": {"m": 8, "n": 8, "k": 32},
}
DTYPES = {"scaled_matmul": "e4m3", "quantize_mxfp8": "f32", "layer_norm": "f16"}


def verdicts(op, kernel, **options):
    sizes = SIZES.get(op, BLOCKS if op.startswith("quantize") else ROWS)
    options = {
        "dtype": DTYPES.get(op, "bf16"),
        "mode": "forward",
        "inputs": "given",
        "sizes": sizes,
    } | options
    return {result.verdict for result in lastbit.check(op, kernel, **options)}


@pytest.fixture(autouse=True)
def undiagnosed(monkeypatch):
    """A diagnosis changes no verdict, and takes most of the time."""
    monkeypatch.setattr("lastbit.checks.like.diagnose._diagnose", lambda job, result: None)


@pytest.mark.parametrize("op", HOMES)
def test_a_sound_kernel_passes_and_its_faulty_twin_fails(op):
    kernel = getattr(twins, op)
    assert verdicts(op, kernel) == {"pass"}
    assert "fail" in verdicts(op, partial(kernel, fault=True))


def test_gradients_come_from_a_rule_and_are_skipped_without_one():
    check = partial(verdicts, "rms_norm", twins.rms_norm, mode="vjp", sizes=ROWS)
    assert check() == {"skipped"}
    assert check(vjp=twins.rms_norm_vjp) == {"pass"}
    faulty = partial(twins.rms_norm_vjp, fault=True)
    assert (check(vjp=faulty), check(vjp=faulty, wrt="weight")) == ({"fail", "pass"}, {"pass"})


def test_a_kernel_gets_only_the_params_that_it_names():
    fixed = lambda x, weight: twins.rms_norm(x, weight, 0.5)  # noqa: E731
    found = [
        verdicts("rms_norm", kernel, **own)
        for kernel in (fixed, twins.rms_norm)
        for own in ({}, {"eps": 0.5})
    ]
    assert found == [{"fail"}, {"pass"}, {"pass"}, {"pass"}]


def test_the_example_follows_the_params():
    assert verdicts("cross_entropy", twins.cross_entropy, ignore_index=7) == {"pass"}
    assert verdicts("cross_entropy", partial(twins.cross_entropy, fault=True), ignore_index=7) == {"fail"}


def test_a_kernel_may_work_in_place():
    def in_place(param, grad, exp_avg, exp_avg_sq, moments, **params):
        param[:], exp_avg[:], exp_avg_sq[:] = twins.adamw(param, grad, exp_avg, exp_avg_sq, **params)

    assert verdicts("adamw", in_place) == {"pass"}
    assert verdicts("adamw", in_place, moments="float32") == {"pass"}
    assert verdicts("adamw", lambda *arrays: None, dtype="f32") == {"fail"}


@pytest.mark.parametrize("rule", ["floor", "rceil"])
def test_a_scale_has_one_right_answer_at_every_edge(rule):
    def kernel(x, nudge):
        amax = abs(x.astype(float)).reshape(len(x), -1, 32).max(-1) * nudge
        power = np.floor(np.log2(amax)) - 2 if rule == "floor" else np.ceil(np.log2(amax / 6))
        return np.zeros(x.shape, np.uint8), (power + 127).clip(0).astype(np.uint8)

    def verdict(nudge):
        options = {"dtype": "f32", "inputs": "given", "sizes": BLOCKS, "rule": rule}
        return lastbit.check("quantize_mxfp4", partial(kernel, nudge=nudge), **options)[1].verdict

    assert [verdict(nudge) for nudge in (1 - 2**-23, 1, 1 + 2**-23)] == ["fail", "pass", "fail"]


def test_the_assertion_shows_the_failure():
    options = {"dtype": "bf16", "inputs": "given", "sizes": ROWS}
    assert {r.verdict for r in lastbit.assert_accurate("logsumexp", twins.logsumexp, **options)} == {
        "pass",
        "skipped",
    }
    with pytest.raises(AssertionError, match="FAIL logsumexp bfloat16 forward"):
        lastbit.assert_accurate("logsumexp", partial(twins.logsumexp, fault=True), **options)


@pytest.mark.parametrize(
    ("op", "options", "words"),
    [
        ("rms_norm", {"sizes": {"col": 3}}, "unknown size of rms_norm 'col'"),
        ("rms_norm", {"epsilon": 3}, "unknown param 'epsilon'"),
        ("rms_norm", {"rtol": 3}, "no rtol to choose"),
        ("rms_norm", {"max_ulp": 3}, "max_ulp does not go with a reference"),
        ("rms_norm", {"target": "cuda"}, "NumPy arrays cannot lie on cuda"),
        ("rope", {"wrt": "cos"}, "unknown gradient of rope 'cos'"),
        ("rope", {"sizes": {"dim": 7}}, "dim must be even"),
        ("geglu", {"approximate": "fast"}, "param approximate of geglu"),
        ("quantize_mxfp8", {"sizes": {"cols": 40}}, "do not divide into blocks of 32"),
        ("add", {"sizes": {"cols": 40}}, "go with a reference"),
        ("rmsnorm", {}, "rms_norm"),
    ],
)
def test_bad_input_names_its_cause(op, options, words):
    with pytest.raises(InputError, match=words):
        lastbit.check(op, twins.rms_norm, **options)


def test_eager_kernels_pass_with_pytorchs_gradients():
    torch = pytest.importorskip("torch")

    def llama(x, weight, eps):
        h = x.float()
        return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)

    def rope(x, cos, sin):
        first, second = x.chunk(2, -1)
        return x * cos.repeat(1, 2) + torch.cat([-second, first], -1) * sin.repeat(1, 2)

    for op, kernel in (("rms_norm", llama), ("rope", rope)):
        assert verdicts(op, kernel, arrays="torch", mode="forward,vjp") == {"pass"}


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_librarys_own_versions_pass_in_float32(library):
    pytest.importorskip(library)
    found = {op: verdicts(op, library, dtype="e4m3" if op == "scaled_matmul" else "f32") for op in HOMES}
    mapped = {"swiglu", "geglu", "log_softmax", "logsumexp", "cumsum", "attention"}
    if library == "torch":
        mapped |= {"rms_norm", "layer_norm", "cross_entropy", "adamw", "scaled_matmul"}
    assert found == {op: {"pass" if op in mapped else "skipped"} for op in HOMES}


def test_a_kernel_on_jax_arrays_is_differentiated():
    jax = pytest.importorskip("jax")

    def kernel(gate, up, cut=False):
        return gate * jax.nn.sigmoid(jax.lax.stop_gradient(gate) if cut else gate) * up

    options = {"arrays": "jax", "dtype": "f32", "mode": "vjp"}
    assert verdicts("swiglu", kernel, **options) == {"pass"}
    assert "fail" in verdicts("swiglu", partial(kernel, cut=True), **options)
