import json
from pathlib import Path

import numpy as np
import pytest
from lastbit.checks.cases.load import load
from lastbit.engine.ops import OPS
from lastbit.oracles.bundled import HOMES

KERNELS = """\
import os
import numpy as np
def divide(a, b): return a / b
def by_reciprocal(a, b): return a * (1 / b)
def widening(a, b): return a.astype(np.float64) / b
def forgiving(a, b): return a
def crashing(a, b): os._exit(9)
"""


@pytest.fixture
def validate(cli):
    Path("kernels.py").write_text(KERNELS)

    def run(*cases, more=""):
        Path("cases.yaml").write_text("".join(f"- {{{case}}}\n" for case in cases))
        done = cli(f"validate cases.yaml --json - {more}")
        done.results = json.loads(done.out)["results"] if done.out else []
        done.verdicts = [result["verdict"] for result in done.results]
        return done

    return run


THIRD = "op: div, dtype: f32, inputs: {a: 1, b: 3}"
TURN = "op: mul, dtype: c64, inputs: {a: 1, b: j}, grad: 1, mode: vjp"
MISFIT = "op: div, dtype: f32, inputs: {a: [1, 2], b: [1, 2, 3]}"


def test_the_bundled_cases_are_sound_and_cover_every_op():
    suite = load()
    assert suite.problems == []
    assert {case.body.op for case in suite.cases} == {*OPS.names, *HOMES}


def test_the_bundled_cases_of_the_arithmetic_ops_pass(cli):
    done = cli("validate --op div,add,sub,mul,reciprocal,sqrt,rsqrt,fma,cast,div_approx --dtype bf16,f32")
    assert done.status == 0, done.out + done.err


def test_a_case_gives_a_result_for_each_dtype_and_mode(validate):
    case = "name: both, op: div, dtype: [bf16, f32], inputs: {a: 6, b: 2}, tangents: {b: 1}, grad: 1"
    done = validate(f"{case}, expect: {{out: 3, jvp: -1.5, vjp: {{b: -1.5}}}}")
    assert done.status == 0
    assert [(r["name"], r["dtype"], r["mode"]) for r in done.results] == [
        ("both", dtype, mode) for dtype in ("bfloat16", "float32") for mode in ("forward", "jvp", "vjp")
    ]
    assert validate(case, more="--dtype f32 --mode vjp").verdicts == ["pass"]
    assert validate(case, more="--dtype f64").status == 2


@pytest.mark.parametrize(
    ("case", "right"),
    [
        # A third rounds up to 0x3eaaaaab.
        (f"{THIRD}, expect: {{out: {{bits: 0x3eaaaaab}}}}", True),
        (f"{THIRD}, expect: {{out: {{bits: 0x3eaaaaaa}}}}", False),
        (f"{THIRD}, expect: {{out: {{bits: 0x3eaaaaaa}}}}, max_ulp: 0.9", False),
        (f"{THIRD}, expect: {{out: {{bits: 0x3eaaaaac}}}}, max_ulp: 1", True),
        (f"{THIRD}, expect: {{out: {{bits: 0x3eaaaaa9}}}}, max_ulp: 1", False),
        (f"{THIRD}, expect: {{out: nan}}", False),
        (f"{THIRD}, grad: 1, mode: vjp, expect: {{vjp: {{b: {{bits: 0xbde38e3a}}}}}}", False),
        ("op: div, dtype: f32, inputs: {a: -0, b: 1}, expect: {out: 0}", False),
        ("op: add, dtype: bf16, inputs: {a: 256, b: 1}, expect: {out: 258}", False),
        ("op: add, dtype: c64, inputs: {a: 1, b: 1e-20j}, expect: {out: 1}", False),
        ("op: add, dtype: f32, inputs: {a: {values: 1, shape: [500]}, b: 1}, expect: {out: 2}", True),
        ("op: add, dtype: f32, inputs: {a: {values: 1, shape: [500]}, b: 1}, expect: {out: 3}", False),
        (f"{TURN}, expect: {{vjp: {{a: j}}}}", True),
        (f"{TURN}, expect: {{vjp: {{a: -j}}}}", False),
        (
            f"{TURN}, expect: {{vjp: {{a: -j}}}}, allow: conjugate",
            True,
        ),
    ],
)
def test_an_expectation_is_held_against_the_oracle(validate, case, right):
    done = validate(case)
    [result] = done.results
    assert (done.status, result["failures"]) == (0 if right else 1, 0)
    assert right or result["message"].startswith("the expectation is wrong: expect.")


def test_an_expectation_cannot_excuse_a_wrong_kernel(validate):
    case = "op: div, dtype: f32, inputs: {a: 41, b: 41}"
    cases = (
        f"{case}, expect: {{out: 0x1.fffffep-1}}",
        f"{case}, allow: reciprocal",
        f"{case}, max_ulp: 1",
        case,
    )
    done = validate(*cases, more="--impl kernels.py:by_reciprocal")
    assert (done.verdicts, done.results[0]["failures"]) == (["fail", "pass", "pass", "fail"], 1)


def test_raises_matches_the_engines_message(validate):
    done = validate(f"{MISFIT}, raises: Broadcast", f"{MISFIT}, raises: out of range", f"{THIRD}, raises: x")
    assert (done.status, done.verdicts) == (1, ["pass", "fail", "fail"])


@pytest.mark.parametrize(
    ("kernel", "verdict"), [("divide", "pass"), ("forgiving", "fail"), ("crashing", "error")]
)
def test_raises_takes_any_exception_of_another_implementation(validate, kernel, verdict):
    assert validate(f"{MISFIT}, raises: our words", more=f"--impl kernels.py:{kernel}").verdicts == [verdict]


def test_generate_covers_the_modes_that_there_are(validate):
    sweep = "op: add, dtype: f32, generate: {inputs: [hard], samples: 1e2, seed: 3}"
    done = validate(sweep)
    assert [(r["mode"], list(r["classes"])) for r in done.results] == [
        (m, ["hard"]) for m in ("forward", "jvp", "vjp")
    ]
    assert validate(sweep, more="--impl numpy").verdicts == ["pass"]
    assert validate(f"{sweep}, mode: [forward, vjp]", more="--impl numpy").status == 1


def test_a_derivative_that_a_case_asks_for_is_not_skipped_quietly(validate):
    done = validate(f"{THIRD}, grad: 1", more="--impl numpy")
    assert (done.status, done.verdicts) == (1, ["pass", "skipped"])


def test_out_dtype(validate):
    done = validate(
        f"{THIRD}, out_dtype: f64, expect: {{out: 1/3}}", THIRD, more="--impl kernels.py:widening"
    )
    assert done.verdicts == ["pass", "fail"]
    assert validate(f"{THIRD}, out_dtype: f64, grad: 1, expect: {{out: 1/3}}").verdicts == ["pass", "pass"]
    assert "not of the same kind" in validate(f"{THIRD}, out_dtype: i8, expect: {{out: 0}}").err


def test_problems_have_their_lines_and_the_other_cases_run(validate):
    done = validate(
        THIRD.replace("3}", "x}"),
        THIRD,
        MISFIT,
        THIRD.replace("div", "dvi"),
        f"{THIRD}, expect: {{out: [1, 2]}}",
    )
    assert (done.status, done.verdicts) == (2, ["pass"])
    assert [line.split()[0] for line in done.err.splitlines() if line.startswith("cases")] == [
        f"cases.yaml:{line}:" for line in (1, 3, 4, 5)
    ]


def test_a_bad_number_has_its_own_line_and_files_lie_beside_the_case(cli):
    Path("sub").mkdir()
    np.save("sub/a.npy", np.float32([1, 2]))
    Path("sub/c.yml").write_text("op: div\ndtype: f32\ninputs:\n  a: {file: a.npy}\n  b: [2,\n    4]\n")
    assert cli("validate sub").status == 0
    Path("sub/c.yml").write_text(Path("sub/c.yml").read_text().replace("4", "four"))
    assert "c.yml:6: input b: 'four' is not a number" in cli("validate sub").err


def test_saving_failures_never_replaces_the_cases(validate):
    done = validate(THIRD, more="--max-ulp 0.1 --save-cases ./cases.yaml")
    assert (done.status, Path("cases.yaml").read_text()) == (2, f"- {{{THIRD}}}\n")


def test_a_baseline_notices_a_case_that_is_gone(validate):
    cases = (f"name: third, {THIRD}", f"name: misfit, {MISFIT}, raises: broadcast")
    assert validate(*cases, more="--baseline base.json --update-baseline").status == 0
    assert validate(*cases[::-1], more="--baseline base.json").status == 0
    assert validate(cases[0], more="--baseline base.json").status == 1


@pytest.mark.parametrize(
    ("axes", "out"), [("[1]", "[3, 7]"), ("0", "[4, 6]"), ("[0, 1]", "10"), ("null", "10")]
)
def test_a_param_may_be_a_list(validate, axes, out):
    case = f"op: sum, dtype: f32, params: {{axes: {axes}}}, inputs: {{x: [[1, 2], [3, 4]]}}"
    assert validate(f"{case}, expect: {{out: {out}}}").status == 0
