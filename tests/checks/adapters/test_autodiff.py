"""Functions that are cut off from autodiff, that lack a rule, or that are compiled."""

import json

import behaving
import lastbit
import numpy as np
import pytest
from lastbit.cli.main import main

torch = pytest.importorskip("torch")
FILE = behaving.__file__
FEW = {"dtype": "f32", "inputs": "typical,edges", "samples": 200}


@pytest.mark.parametrize("child", [False, True])
@pytest.mark.parametrize(
    ("name", "jvp", "vjp"),
    [
        ("sin_returns_early", "pass", "pass"),
        ("sin_detached", "inconclusive", "inconclusive"),
        ("sin_through_numpy", "inconclusive", "inconclusive"),
        ("sin_into_a_new_tensor", "inconclusive", "inconclusive"),
        ("sin_with_only_a_backward", "skipped", "pass"),
        ("sin_by_floor_divide", "skipped", "skipped"),
    ],
)
def test_a_cut_is_inconclusive_and_a_missing_rule_is_skipped(child, name, jvp, vjp):
    impl = f"{FILE}:{name}" if child else getattr(behaving, name)
    results = lastbit.check("sin", impl, arrays="torch", mode="jvp,vjp", **FEW)
    assert [result.verdict for result in results] == [jvp, vjp]
    assert all("--mode forward" in x.message for x in results if x.verdict == "inconclusive")


def test_a_cut_exits_1_unless_the_derivatives_are_left_out_or_written_by_hand(capfd):
    def run(more):
        line = f"check sin --impl {FILE}:sin_detached --arrays torch --dtype f32 --inputs typical --json -"
        status = main([*line.split(), *more.split()])
        return status, [result["verdict"] for result in json.loads(capfd.readouterr().out)["results"]]

    assert run("") == (1, ["pass", "inconclusive", "inconclusive"])
    assert run("--mode forward") == (0, ["pass"])
    assert run(f"--impl-vjp {FILE}:sin_rule") == (0, ["pass", "skipped", "pass"])
    assert run(f"--impl-vjp {FILE}:sin_rule_with_the_wrong_sign") == (1, ["pass", "skipped", "fail"])


def test_in_jax_numpy_cuts_and_a_stopped_gradient_is_wrong():
    jax = pytest.importorskip("jax")
    kernels = {"inconclusive": np.sin, "fail": lambda x: jax.lax.stop_gradient(jax.numpy.sin(x))}
    for verdict, kernel in kernels.items():
        (result,) = lastbit.check("sin", kernel, arrays="jax", mode="vjp", shape=[8], **FEW)
        assert result.verdict == verdict


COMPILED = """
import torch

calls = {"all": 0, "compiled": 0}

def compiled(factor):
    def backend(graph, _):
        def run(*inputs):
            calls["compiled"] += 1
            return [y * factor if y.ndim == 5 else y for y in graph(*inputs)]
        return run

    inner = torch.compile(lambda x: x.double().sqrt().float(), backend=backend)

    def kernel(x):
        out = inner(x)
        calls["all"] += 1
        assert calls["all"] == calls["compiled"]
        return out

    return kernel

sound, faulty = compiled(1), compiled(2)
"""


@pytest.mark.parametrize("child", [False, True])
def test_every_call_runs_compiled(tmp_path, child):
    (tmp_path / "compiled.py").write_text(COMPILED)
    exec(COMPILED, here := {})
    for name, verdict in (("sound", "pass"), ("faulty", "fail")):
        impl = f"{tmp_path}/compiled.py:{name}" if child else here[name]
        assert lastbit.check("sqrt", impl, arrays="torch", mode="forward", **FEW)[0].verdict == verdict


def test_a_function_past_its_limit_is_compiled_again_and_the_users_limit_stays():
    exec(COMPILED, here := {})
    kernel, limit = here["sound"], torch._dynamo.config.recompile_limit
    with pytest.raises(AssertionError):
        for rank in range(limit + 1):
            kernel(torch.ones([2] * rank))
    here["calls"].update(all=0, compiled=0)
    lastbit.assert_accurate("sqrt", kernel, arrays="torch", mode="forward", **FEW)
    assert torch._dynamo.config.recompile_limit == limit
    kernel(torch.ones([2] * 7))


def test_a_compiled_function_has_a_vjp():
    kernel = torch.compile(behaving.sin, backend="aot_eager", dynamic=True)
    lastbit.assert_accurate("sin", kernel, arrays="torch", mode="vjp", shape=[5, 7], **FEW)
