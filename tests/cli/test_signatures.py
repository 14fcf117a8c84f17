"""Ops that mix dtypes and have several outputs go through every command, in all three modes."""

import json
import runpy
import shlex
from importlib.util import find_spec
from pathlib import Path

import lastbit
import numpy as np
import pytest
from lastbit.core import shapes
from lastbit.core.call import Budget
from lastbit.core.formats import BF16, BOOL, F32, INT64
from lastbit.core.ops import SIGNATURES
from lastbit.core.signature import Operand, Signature
from lastbit.oracles.ops import ORACLES
from lastbit.oracles.oracle import Expected, Oracle
from safetensors.numpy import load_file, save_file

KERNELS = """
import numpy as np
from ml_dtypes import bfloat16

def wide(x):
    return x.astype(np.float32)

def sound(x, n):
    assert (x.dtype, n.dtype) == (bfloat16, np.int64)
    return (wide(x) * wide(n)).astype(bfloat16), wide(x) * wide(x)

def narrow(x, n):
    scaled, square = sound(x, n)
    return scaled, wide(square.astype(bfloat16))

def alone(x, n):
    return sound(x, n)[0]

def swapped(x, n):
    return sound(x, n)[::-1]

def jvp(primals, tangents):
    (x, n), (t, none) = primals, tangents
    assert none is None and t.dtype == bfloat16
    return (wide(t) * wide(n)).astype(bfloat16), 2 * wide(x) * wide(t)

def bad_jvp(primals, tangents):
    return tangents[0], jvp(primals, tangents)[1]

def vjp(primals, grads, outs):
    (x, n), (g, h) = primals, grads
    assert [y.dtype for y in grads] == [y.dtype for y in outs] == [bfloat16, np.float32]
    return (wide(g) * wide(n) + 2 * wide(x) * h).astype(bfloat16), None

def bad_vjp(primals, grads, outs):
    return vjp(primals, (grads[0], 0 * grads[1]), outs)
"""
SOUND = "--impl k.py:sound --impl-jvp k.py:jvp --impl-vjp k.py:vjp"
FAULTY = "--impl k.py:narrow --impl-jvp k.py:bad_jvp --impl-vjp k.py:bad_vjp"
PASSES = dict.fromkeys(["scaled", "square", "jvp.scaled", "jvp.square", "vjp.x"], "pass")
# Each fault is blamed on its own output, and on no other.
FAILS = PASSES | dict.fromkeys(["square", "jvp.scaled", "vjp.x"], "fail")


def pulled_back(x, n, g, h):
    return g * n + 2 * x * h, abs(g * n) + abs(2 * x * h)


def values(x, n):
    return x * n, x * x


def pushed_forward(x, n, t):
    return t * n, 2 * x * t


class TwoWays(Oracle):
    """x n in bfloat16, and x x in float32."""

    name = "two_ways"

    def budget(self, check, output, allow, target):
        return Budget(1, "terms", "a sum") if output == "vjp.x" else Budget(0.5, "flat", "one product")

    def expected(self, tier, call, standard):
        x, n, *directions = call.arrays
        if call.mode == "vjp":
            return [Expected(*tier.map(pulled_back, x, n, *directions)), None]
        return list(map(Expected, tier.map(pushed_forward if directions else values, x, n, *directions)))

    def focus(self, call, output, index):
        return call.map(lambda x: np.array(x.flat[index])), 0

    def generate(self, draw):
        for shape in ((300,), (3, 5)):
            yield draw.call(
                [draw.typical(shape, BF16), draw.integers(1, 99, shape)], *self.directions(draw, shape)
            )

    def directions(self, draw, shape):
        return [draw.typical(shape, BF16), None], [draw.typical(shape, fmt) for fmt in draw.out_formats]


def negated(x):
    return -x


class Flip(TwoWays):
    """-x where a mask is set, and the other mask."""

    name = "flip"

    def expected(self, tier, call, standard):
        mask, x = call.inputs[1], call.inputs[0] if call.mode == "forward" else call.arrays[-1]
        flipped = Expected(np.where(mask, tier.map(negated, x), tier.load(x)))
        return [flipped, Expected(~mask) if call.mode == "forward" else None]

    def generate(self, draw):
        yield draw.call(
            [draw.typical(99), draw.integers(0, 1, 99) > 0],
            [draw.typical(99), None],
            [draw.typical(99), None],
        )


@pytest.fixture(autouse=True)
def kernels(tmp_path, monkeypatch):
    operands = {
        TwoWays: (
            (Operand("x", BF16), Operand("n", INT64)),
            (Operand("scaled", BF16), Operand("square", F32)),
        ),
        Flip: ((Operand("x"), Operand("mask", BOOL)), (Operand("y"), Operand("rest", BOOL))),
    }
    for oracle, (inputs, outputs) in operands.items():
        signature = Signature(
            oracle.name, oracle.__doc__, inputs, (BF16,), shapes.elementwise, outputs=outputs
        )
        monkeypatch.setitem(SIGNATURES._found, oracle.name, signature)
        monkeypatch.setitem(ORACLES._found, oracle.name, oracle())
    (tmp_path / "k.py").write_text(KERNELS)
    return runpy.run_path(str(tmp_path / "k.py"))


def verdicts(cli, line, status):
    done = cli(f"{line} --json -")
    assert done.status == status, done.err
    return {result["output"]: result["verdict"] for result in json.loads(done.out)["results"]}


def test_check_gives_a_verdict_on_each_output(cli):
    assert verdicts(cli, f"check two_ways {SOUND}", 0) == PASSES
    assert verdicts(cli, f"check two_ways {FAULTY}", 1) == FAILS


def test_each_failure_replays_and_saves(cli):
    shown = cli(f"check two_ways {FAULTY} --save-cases saved.yaml").out
    assert "FAIL two_ways bfloat16 forward.square" in shown
    replays = [line.partition("lastbit ")[2] for line in shown.splitlines() if line.startswith("  replay")]
    assert [cli(line).status for line in replays] == [1, 1, 1]
    assert [cli(line.replace("narrow", "sound").replace("bad_", "")).status for line in replays] == [0, 0, 0]
    assert [cli(f"validate saved.yaml {impl}").status for impl in (FAULTY, SOUND)] == [1, 0]


def test_run_shows_and_saves_each_output(cli):
    done = cli(f"run two_ways '[1.5, 255]' [3,3] --jvp 1 --vjp 1 --vjp 0.25 {SOUND} --out all.safetensors")
    assert done.status == 0, done.err
    assert {name: (x.dtype.name, x.tolist()) for name, x in load_file("all.safetensors").items()} == {
        "scaled": ("bfloat16", [4.5, 764]),
        "square": ("float32", [2.25, 65025]),
        "jvp_scaled": ("bfloat16", [3, 3]),
        "jvp_square": ("float32", [3, 510]),
        "vjp_x": ("bfloat16", [3.75, 130]),
    }
    assert "once for each of scaled, square" in cli(f"run two_ways 1 1 --vjp 1 --dtype bf16 {SOUND}").err


CASE = """
op: two_ways
dtype: bf16
inputs: {x: [1.5, 255], n: [3, 3]}
tangents: {x: 1}
grad: {scaled: 1, square: 0.25}
expect: {out: {scaled: [4.5, 764], square: [2.25, 65025]}, jvp: {square: [3, 510]}, vjp: {x: [3.75, 130]}}
"""


def test_validate_reads_outputs_by_name(cli):
    Path("case.yaml").write_text(CASE)
    assert verdicts(cli, f"validate case.yaml {SOUND}", 0) == PASSES
    assert verdicts(cli, f"validate case.yaml {FAULTY}", 1) == FAILS
    Path("case.yaml").write_text(CASE.replace("65025", "65024"))
    assert verdicts(cli, f"validate case.yaml {SOUND}", 1) == PASSES | {"square": "fail"}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("{scaled: 1, square: 0.25}", "1", "case.yaml:6: grad: two_ways has several outputs"),
        ("square: 0.25", "sqare: 0.25", "did you mean 'square'"),
        ("{x: 1}", "{n: 1}", "unknown tangent of two_ways 'n'"),
        ("n: [3, 3]", "n: [3, 3.5]", "input n"),
        ("n: [3, 3]", "n: {values: [3, 3], dtype: i32}", "input n of two_ways is int32, and must be int64"),
    ],
)
def test_a_case_that_does_not_fit_the_signature_is_refused(cli, old, new, words):
    Path("case.yaml").write_text(CASE.replace(old, new))
    done = cli(f"validate case.yaml {SOUND}")
    assert done.status == 2 and words in done.err


@pytest.mark.parametrize("faulty", [False, True])
@pytest.mark.parametrize("mode", ["forward", "jvp", "vjp"])
def test_export_and_judge(cli, kernels, mode, faulty):
    assert (
        cli(f"export two_ways --dtype bf16 --mode {mode} --inputs typical --out in.safetensors").status == 0
    )
    given, made = load_file("in.safetensors"), {}
    forward, jvp, vjp = map(
        kernels.get, ("narrow", "bad_jvp", "bad_vjp") if faulty else ("sound", "jvp", "vjp")
    )
    for k in range(2):
        outs = forward(*(inputs := (given[f"x_{k}"], given[f"n_{k}"])))
        if mode == "vjp":
            made[f"vjp_x_{k}"] = vjp(inputs, (given[f"grad_scaled_{k}"], given[f"grad_square_{k}"]), outs)[0]
        else:
            stem, outs = (
                ("jvp_", jvp(inputs, (given[f"tangent_x_{k}"], None))) if mode == "jvp" else ("", outs)
            )
            made |= {f"{stem}scaled_{k}": outs[0], f"{stem}square_{k}": outs[1]}
    save_file(made, "out.safetensors")
    found = verdicts(cli, "judge in.safetensors out.safetensors", int(faulty))
    assert (
        len(found) == (1 if mode == "vjp" else 2) and found.items() <= (FAILS if faulty else PASSES).items()
    )


def test_a_baseline_holds_each_output(cli):
    assert cli(f"check two_ways {SOUND} --baseline b.json --update-baseline").status == 0
    assert "5 unchanged" in cli(f"check two_ways {SOUND} --baseline b.json").out
    done = cli(f"check two_ways {FAULTY} --baseline b.json --json -")
    changes = json.loads(done.out)["comparison"]["changes"]
    assert done.status == 1 and {c["output"] for c in changes if c["fails"]} == {
        "square",
        "jvp.scaled",
        "vjp.x",
    }
    assert any(change["inputs"] == "replay" for change in changes)


def test_shards_of_several_outputs_merge(cli):
    for k in (1, 2, 3):
        cli(f"check two_ways {FAULTY} --shard {k}/3 --json {k}.json")
    assert verdicts(cli, "report 1.json 2.json 3.json", 1) == FAILS


@pytest.mark.parametrize(
    ("name", "words"), [("alone", "must give a tuple of scaled, square"), ("swapped", "scaled is float32")]
)
def test_outputs_that_do_not_fit_fail(kernels, name, words):
    results = lastbit.check("two_ways", kernels[name], mode="forward")
    assert [(result.verdict, words in result.message) for result in results] == [("fail", True)] * 2


def test_the_engine_has_no_such_op(cli):
    assert "the engine has no two_ways" in cli("check two_ways").err
    with pytest.raises(lastbit.InputError, match="unknown op"):
        lastbit.apply("two_ways", 1.0, 1)


@pytest.mark.parametrize("arrays", ["torch", "jax"])
def test_autodiff_passes_over_bools(arrays):
    where = (pytest.importorskip("torch") if arrays == "torch" else pytest.importorskip("jax.numpy")).where
    results = lastbit.check(
        "flip", lambda x, mask: (where(mask, -x, x), ~mask), arrays=arrays, inputs="typical"
    )
    assert {result.output: result.verdict for result in results} == dict.fromkeys(
        ["y", "rest", "jvp.y", "vjp"], "pass"
    )
    results = lastbit.check("flip", lambda x, mask: (where(mask, -x, x), mask), arrays=arrays, mode="forward")
    assert [result.verdict for result in results] == ["pass", "fail"]


MIXED = """
def add(a, b):
    assert (a.dtype.name, b.dtype.name) == ("bfloat16", "float32"), "widened"
    return a.astype(b.dtype) + b

def vjp(primals, grad, out):
    return [grad.astype(x.dtype) for x in primals]
"""


def test_arrays_of_different_dtypes_reach_a_kernel_as_they_are(cli):
    Path("mixed.py").write_text(MIXED)
    save_file({"a": np.ones(2, BF16.dtype), "b": np.float32([2**-20, 3])}, "in.safetensors")
    line = "run add in.safetensors:a in.safetensors:b --vjp 1.001 --out out.safetensors"
    for impl in ("engine", "mixed.py:add --impl-vjp mixed.py:vjp"):
        assert cli(f"{line} --impl {impl}").status == 0
        found = load_file("out.safetensors")
        assert found["out"].tolist() == [1 + 2**-20, 4]
        assert (found["vjp_a"].dtype, found["vjp_a"].tolist()) == (BF16.dtype, [1, 1])
    assert "widened" in cli(f"{line} --impl mixed.py:add --dtype f32").out


@pytest.mark.parametrize(
    "impl",
    [
        "engine",
        pytest.param("torch", marks=pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")),
    ],
)
def test_a_real_input_beside_a_complex_one_has_a_real_gradient(cli, impl):
    args = shlex.join(["{values: 3, dtype: f32}", "2j", "--jvp", "1", "--jvp", "0", "--vjp", "1+1j"])
    done = cli(f"run mul {args} --dtype c64 --impl {impl} --json -")
    assert done.status == 0, done.out
    gradient = next(x for x in json.loads(done.out)["outputs"] if x["name"] == "vjp.a")
    # The real part of (1 + j) 2j; or, as PyTorch conjugates, of (1 + j) (-2j).
    assert (gradient["dtype"], gradient["elements"][0]["exact"]["text"]) == (
        "float32",
        "2" if impl == "torch" else "-2",
    )


def test_a_narrow_inputs_gradient_may_be_rounded(cli):
    value = "'{values: [1], dtype: bf16}'"
    assert cli(f"run scatter [0] [0] {value} --vjp 1.001 --dtype f32 --param update=assign").status == 0
