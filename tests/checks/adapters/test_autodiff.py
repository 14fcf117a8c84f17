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


FALLING_BACK = """
from concurrent.futures import ThreadPoolExecutor
import torch

def doubling(graph, _):
    return lambda *inputs: [2 * y for y in graph(*inputs)]

def reference(x):
    return x.double().sqrt().float()

# Past the limit after a warm-up on other dtypes. Its source is right, and its compiled code is wrong.
warmed = torch.compile(lambda x: x.double().sqrt().float(), backend=doubling)
for rank in range(torch._dynamo.config.recompile_limit + 1):
    warmed(torch.ones([2] * rank, dtype=torch.int32))

inner = torch.compile(lambda x: x.double().sqrt().float(), backend="eager", dynamic=False)

def threaded(x):
    with ThreadPoolExecutor() as pool:
        return pool.submit(inner, x).result()
"""


def test_a_function_that_met_its_limit_as_its_file_loaded_is_judged_compiled(tmp_path, capsys):
    path = tmp_path / "falling_back.py"
    path.write_text(FALLING_BACK + "example = (torch.rand(4, 8),)")
    line = f"check --like {path}:reference --args {path}:example --impl {path}:warmed --inputs given"
    assert main([*line.split(), "--mode", "forward", "--json", "-"]) == 1
    assert [result["verdict"] for result in json.loads(capsys.readouterr().out)["results"]] == ["fail"]


def test_a_fallback_on_another_thread_does_not_pass():
    exec(FALLING_BACK, here := {})
    before = torch._dynamo.utils.counters["unimplemented"].total()
    (result,) = lastbit.check("sqrt", here["threaded"], arrays="torch", mode="forward", **FEW)
    # Where Dynamo's settings reach other threads, it never falls back.
    fell_back = torch._dynamo.utils.counters["unimplemented"].total() > before
    assert (result.verdict, "recompile limit" in (result.message or "")) == (
        ("error", True) if fell_back else ("pass", False)
    )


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
