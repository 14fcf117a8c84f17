"""The convention `textbook`. Its sound and faulty kernels are in `support/twins/textbook.py`."""

import math

import lastbit
import numpy as np
import pytest
from lastbit.checks.adapters.load import wrap
from lastbit.checks.settings import Settings
from lastbit.core.call import Check
from lastbit.core.formats import BF16, F32, F64
from lastbit.oracles.judge import marks
from shortcuts import judge_of, make_call
from twins.textbook import textbook_gelu
from twins.twin import quiet

INF, NAN = math.inf, math.nan
ERF, TANH = {"approximate": "none"}, {"approximate": "tanh"}


def verdict(op, params, fmt, mode, x, got, *allow, **settings):
    """Of one element, on which the precise and the exact tier must agree. A gradient is 1."""
    call = make_call(op, fmt, mode, [[x]], params, grad=1)
    impl, settings = wrap(np.copy, vjp=np.copy), Settings(allow=frozenset({"textbook", *allow}), **settings)
    judge = judge_of(impl, Check(op, fmt, mode, call.params), settings)
    outputs = (np.array([got], fmt.dtype),)
    precise, exact = (judge.mark(call, outputs, exactly)[0].code[0] for exactly in (False, True))
    assert precise & marks.VERDICT == exact & marks.VERDICT
    return "fail" if exact & marks.FAILED else "excused" if exact & marks.EXCUSED else "pass"


@pytest.mark.parametrize(
    ("op", "params", "fmt", "mode", "x", "got", "expected"),
    [
        # gelu(-6) is -5.9e-9, but erf(-4.24) rounds to -1.
        ("gelu", ERF, F32, "forward", -6, -0.0, "excused"),
        ("gelu", ERF, F32, "forward", -6, -1e-5, "fail"),
        ("gelu", ERF, F32, "forward", -6, -3 * math.erfc(6 / math.sqrt(2)), "pass"),
        ("gelu", ERF, F64, "forward", -30, -15 * 2.0**-53, "excused"),
        ("gelu", ERF, F64, "forward", -30, -1e-12, "fail"),
        # What the formula gives in IEEE arithmetic, and no other infinity or NaN.
        ("gelu", ERF, F32, "forward", -INF, NAN, "excused"),
        ("gelu", ERF, F32, "forward", -INF, -INF, "fail"),
        ("gelu", ERF, F32, "forward", INF, NAN, "excused"),
        ("gelu", ERF, F32, "forward", INF, 0, "fail"),
        ("gelu", ERF, F32, "forward", NAN, 0, "fail"),
        ("gelu", ERF, F32, "forward", 3e38, INF, "excused"),
        ("gelu", ERF, F32, "forward", 1e38, INF, "fail"),
        ("softplus", {}, F32, "forward", 89, INF, "excused"),
        ("softplus", {}, F32, "forward", 89, -INF, "fail"),
        ("softplus", {}, F32, "forward", 89, NAN, "fail"),
        ("softplus", {}, F32, "forward", 88, INF, "fail"),
        ("softplus", {}, F32, "forward", -20, 0, "excused"),
        ("softplus", {}, F32, "vjp", 89, NAN, "excused"),
        ("gelu", TANH, F32, "vjp", 1e20, NAN, "excused"),
        # Neither an overflow nor a limit above the slope itself lets other numbers pass.
        ("softplus", {}, F32, "vjp", 89, 0.5, "fail"),
        ("gelu", TANH, F32, "vjp", 1e20, 0, "fail"),
        ("gelu", TANH, F32, "vjp", 1000, 0, "fail"),
        # 1 / (1 + e^-x) is as accurate as can be for a large x.
        ("sigmoid", {}, F32, "forward", 500, 0.99999, "fail"),
        ("sigmoid", {}, F32, "vjp", 20, 0, "excused"),
        ("tanh", {}, F32, "vjp", 10, 0, "excused"),
        ("tanh", {}, F32, "vjp", 5, 0, "fail"),
        # These have no formula.
        ("tanh", {}, F32, "forward", 20, 1 - 7 * 2.0**-24, "fail"),
        ("log1p", {}, F32, "forward", 1e-10, 0, "fail"),
    ],
)
def test_one_element(op, params, fmt, mode, x, got, expected):
    assert verdict(op, params, fmt, mode, x, got) == expected


@pytest.mark.parametrize(("x", "got"), [(-6, -0.0), (-INF, NAN)])
def test_the_users_budget_stays_flat(x, got):
    assert verdict("gelu", ERF, F32, "forward", x, got, max_ulp=100) == "fail"


@pytest.mark.parametrize(("got", "expected"), [(0, "excused"), (0.01, "fail")])
def test_the_formulas_own_result_passes_where_its_limit_says_nothing(got, expected):
    """In bfloat16 steps tanh is -1 here, and the slope comes out as 0 instead of -1.1e-35."""
    assert verdict("gelu", TANH, BF16, "vjp", -9.9375, got, "narrow-steps") == expected


def test_a_failure_names_the_convention_and_then_counts_as_excused():
    options = {"dtype": "f32", "mode": "forward", **ERF}
    kernel = quiet(lambda x: textbook_gelu(x))
    (without,) = lastbit.check("gelu", kernel, **options)
    (allowed,) = lastbit.check("gelu", kernel, allow="textbook", **options)
    assert (without.verdict, without.passes_with) == ("fail", ["textbook"])
    assert (allowed.verdict, allowed.excused) == ("pass", without.failures)


def test_pytorchs_own_gelu_passes():
    pytest.importorskip("torch")
    results = lastbit.check("gelu", "torch", dtype="bf16,f32", mode="forward,vjp", allow="textbook", **ERF)
    assert [x.verdict for x in results] == ["pass"] * 4
