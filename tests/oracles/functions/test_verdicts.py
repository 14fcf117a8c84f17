"""The functions' budgets pass sound formulas and fail the usual faults, without leaning on mpmath."""

import math

import numpy as np
import pytest
from lastbit.checks.implementation import Implementation
from lastbit.checks.settings import Settings
from lastbit.core.call import Call, Check
from lastbit.core.formats import F32, F64
from lastbit.oracles.circular import nearest_to_quarter_turns
from lastbit.oracles.judge.escalate import Judge
from shortcuts import check_calls, run_check

erf, erfc = (np.vectorize(f, otypes=[float]) for f in (math.erf, math.erfc))


class Formula(Implementation):
    name = "a formula"

    def __init__(self, formula):
        self.formula = formula

    def __call__(self, call):
        with np.errstate(all="ignore"):
            y = np.asarray(self.formula(call.inputs[0])).astype(call.fmt.dtype)
            return (np.asarray(y if call.mode == "forward" else y * call.arrays[1]),)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cubic(x):
    return math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)


@pytest.mark.parametrize(
    ("op", "mode", "form", "sound", "faulty"),
    [
        ("exp", "forward", None, np.exp, lambda x: np.exp2(x * math.log2(math.e))),
        ("log", "forward", None, np.log, lambda x: np.log(x * 3) - math.log(3)),
        ("log1p", "forward", None, np.log1p, lambda x: np.log(1 + x)),
        ("sin", "forward", None, np.sin, lambda x: np.sin(x % math.tau)),
        ("cos", "forward", None, np.cos, lambda x: np.sin(x + math.pi / 2)),
        ("tanh", "forward", None, np.tanh, lambda x: 2 * sigmoid(2 * x) - 1),
        ("tanh", "jvp", None, lambda x: np.cosh(x) ** -2, lambda x: 1 - np.tanh(x) ** 2),
        ("sigmoid", "forward", None, sigmoid, lambda x: (1 + np.tanh(x / 2)) / 2),
        ("sigmoid", "jvp", None, lambda x: sigmoid(x) * sigmoid(-x), lambda x: sigmoid(x) * (1 - sigmoid(x))),
        ("softplus", "forward", None, lambda x: np.log1p(np.exp(x)), lambda x: np.log(1 + np.exp(x))),
        ("silu", "jvp", None, lambda x: sigmoid(x) * (1 + x * sigmoid(-x)), sigmoid),
        (
            "gelu",
            "forward",
            "none",
            lambda x: x * erfc(-x / 2**0.5) / 2,
            lambda x: x * (1 + erf(x / 2**0.5)) / 2,
        ),
        (
            "gelu",
            "forward",
            "tanh",
            lambda x: x * sigmoid(2 * cubic(x)),
            lambda x: x * (1 + np.tanh(cubic(x))) / 2,
        ),
    ],
)
def test_typical_inputs_tell_a_fault(op, mode, form, sound, faulty):
    check = Check(op, F64, mode, {"approximate": form} if form else {})
    settings = Settings(inputs=("typical",), samples=4000)
    assert [run_check(Formula(f), check, settings).verdict for f in (sound, faulty)] == ["pass", "fail"]


@pytest.mark.parametrize("fmt", [F32, F64])
@pytest.mark.parametrize(
    ("op", "exponents", "limit", "below"),
    [
        ("sin", (-100, -30), lambda x: x, True),
        ("tanh", (-100, -30), lambda x: x, True),
        ("log1p", (-100, -60), lambda x: x, True),
        ("silu", (-100, -60), lambda x: x / 2, False),
        ("silu", (6, 100), lambda x: x, True),
        ("softplus", (6, 100), lambda x: x, False),
    ],
)
def test_a_result_one_ulp_from_the_limit_is_decided_in_compiled_code(
    op, exponents, limit, below, fmt, monkeypatch
):
    def none_left(judge, call, output, got, places):
        assert not places, "an element was left to mpmath"
        return []

    monkeypatch.setattr(Judge, "_exact_marks", none_left)
    call = Call(op, fmt, "forward", (np.exp2(np.linspace(*exponents, 1000)[1:-1] + 0.01).astype(fmt.dtype),))
    for way, fails in ((0, not below), (np.inf, below)):
        off = Formula(lambda x, way=way: np.nextafter(limit(x), x.dtype.type(way)))
        result = check_calls(off, Check(op, fmt, "forward"), Settings(max_ulp=1), [call])
        assert result.failures == (998 if fails else 0)


@pytest.mark.parametrize("fmt", [F32, F64])
def test_hard_arguments_lie_beside_quarter_turns(fmt):
    x = nearest_to_quarter_turns(fmt)
    assert (x.astype(fmt.dtype) == x).all()
    assert max(min(abs(math.sin(at)), abs(math.cos(at))) for at in x.tolist()) < 2.0 ** (2 - fmt.precision)
