"""One finding for each fault, and never one for two."""

import json
import re
from pathlib import Path

import lastbit
import numpy as np
import pytest

FEW = {"dtype": "f16,f32,f64", "mode": "forward", "inputs": "edges"}
FAILING = {"verdict": "fail", "failures": 2, "causes": ["truncation"], "budget": 0.5, "max_ulp": 0.99}
LINE = "line 3: the mean is summed in {}"
LIKE = FAILING | {"measure": "allowance", "max_share": 3.0, "causes": ["narrow-accumulation"]}
NANS = LIKE | {"causes": ["overflow"], "explanations": ["the wrong elements are NaN"]}


def heads(text):
    return re.findall(r"FAIL \w+ ([\w =.]+),", text)


def error_of(*args, **options):
    with pytest.raises(AssertionError) as error:
        lastbit.assert_accurate(*args, **options)
    return str(error.value)


def scaled(factor):
    """A result that is wrong on all typical inputs, with no known cause."""
    got, exact = ({"text": str(x), "bits": "3f800000"} for x in (2 * factor, 2))
    one = {"dtype": "float32", "shape": [], "bits": "3f800000"}
    worst = {"output": "out", "index": [], "inputs": {"a": one, "b": one}, "ulp": 9.0, "failed": True}
    return {"verdict": "fail", "typical": {"failures": 100, "worst": worst | {"got": got, "exact": exact}}}


def on(values):
    return {"failed_on": [{"inputs": "hard", "values": values, "sizes": {}}]}


def test_a_kernel_with_one_fault_in_three_dtypes():
    text = error_of("div", lambda a, b: a * (1 / b), **FEW)
    assert heads(text) == ["float32 forward"] and text.count("cause    reciprocal") == 1
    assert re.findall(r"(\w+) forward: \d+ wrong", text.partition("also")[2]) == ["float16", "float64"]
    assert max(map(len, f"AssertionError: {text}".splitlines())) <= 72


def test_a_second_fault_in_one_dtype_is_told_apart():
    def divide(a, b):
        return np.where((a == 1) & (a.dtype == np.float16), a + a, a * (1 / b))

    assert heads(error_of("div", divide, **FEW)) == ["float16 forward", "float32 forward"]


@pytest.mark.parametrize(
    ("one", "other", "count"),
    [
        (FAILING, FAILING, 1),
        (FAILING, FAILING | {"mode": "jvp", "params": {"dim": 1}}, 1),
        (FAILING, FAILING | {"causes": ["ties-away"]}, 2),
        (FAILING, FAILING | {"causes": ["truncation", "layout"]}, 2),
        (FAILING, FAILING | {"faults": {"nan": 1}}, 2),
        (FAILING, FAILING | {"max_ulp": 40.0}, 2),
        (FAILING, FAILING | {"passes_with": ["reciprocal"]}, 2),
        (FAILING, FAILING | {"op": "mul"}, 2),
        (FAILING, FAILING | {"impl": "jax"}, 2),
        (FAILING | {"causes": []}, FAILING | {"causes": []}, 2),
        (scaled(1.25), scaled(1.251), 1),
        (scaled(1.25), scaled(1.5), 2),
        (scaled(1.001), scaled(1.001), 2),  # float16's own rounding is as large
        (
            LIKE | {"explanations": [LINE.format("float32")]},
            LIKE | {"explanations": [LINE.format("float16")]},
            1,
        ),
        (
            LIKE | {"explanations": [LINE.format("float16")]},
            LIKE | {"explanations": [LINE.format("float16")]},
            1,
        ),
        (LIKE | {"explanations": [LINE]}, LIKE | {"explanations": [LINE.replace("3", "9")]}, 2),
        (NANS | on("large values"), NANS | on("large values"), 1),
        (NANS | on("large values"), NANS | on("masked rows"), 2),
    ],
)
def test_what_is_one_fault(cli, stored, one, other, count):
    stored("r.json", other | {"dtype": "float16"}, one)
    assert len(heads(cli("report r.json").out)) == count
    assert len(heads(cli("report r.json --verbose").out)) == 2


def test_people_get_one_finding_and_programs_every_result(cli, stored):
    places = [(d, m, p) for d in ("float16", "float32") for m in ("forward", "jvp", "vjp") for p in (0, 1)]
    stored("r.json", *(FAILING | {"dtype": d, "mode": m, "params": {"dim": p}} for d, m, p in places))
    shown = cli("report r.json --markdown r.md --junit r.xml --json again.json --html r.html").out
    for text in (shown, Path("r.md").read_text(), Path("r.html").read_text()):
        assert heads(text) == ["dim=0 float32 forward"] and "in 11 more checks" in text
        assert "dim=0: forward, jvp, vjp in float16; jvp, vjp in float32" in text
        assert "dim=1: forward, jvp, vjp in float16, float32" in text
    assert (
        len(heads(Path("r.xml").read_text()))
        == len(json.loads(Path("again.json").read_text())["results"])
        == 12
    )


def test_a_regression_is_told_once_too(cli, stored):
    dtypes = [{"dtype": "float16"}, {"dtype": "float32"}]
    stored("old.json", *dtypes)
    stored(
        "new.json",
        *({"verdict": "fail", "causes": ["layout"], "typical": {"failures": 2}} | d for d in dtypes),
    )
    shown = cli("compare old.json new.json").out
    assert shown.count("REGRESSED") == 1 and "float16 forward: 2 wrong" in shown and "2 regressed" in shown


def test_faults_past_the_limit_are_still_named(cli, stored):
    stored("r.json", *(FAILING | {"causes": [], "params": {"dim": k}} for k in range(20)))
    shown = cli("report r.json").out
    assert (len(heads(shown)), shown.count("  wrong ")) == (20, 12)


def test_a_fused_kernels_later_faults_of_no_known_cause_are_brief(cli, stored):
    unknown = LIKE | on("large values") | {"causes": [], "reason": "as good as the reference"}
    stored("r.json", unknown, unknown | {"dtype": "float16"})
    for more, whole in (("", 1), ("--verbose", 2)):
        shown = cli(f"report r.json {more}").out
        assert (len(heads(shown)), shown.count("\n  got "), shown.count("\n  standard")) == (2, 2, whole)
