"""`stochastic-rounding` in built-in ops, judged by twins."""

from functools import reduce

import lastbit
import ml_dtypes
import numpy as np
import pytest
from lastbit.checks.adapters.numpy import NumPy
from lastbit.checks.job import Job
from lastbit.checks.plan import plan
from lastbit.checks.settings import Settings
from lastbit.checks.standards import judge_for
from lastbit.core.bias import ENOUGH, Bias
from lastbit.core.call import Call
from lastbit.core.formats import BF16
from lastbit.oracles.bias import bias_of
from lastbit.oracles.judge.marks import FAILED
from rounders import BIASED, convert, nearest, stochastic

ALLOW = ["stochastic-rounding"]
TYPICAL = {"inputs": ["typical"], "allow": ALLOW, "shape": (2**15,)}


def check_cast(away, to="bfloat16", **options):
    def kernel(x):
        return convert(x, getattr(ml_dtypes, to), away)

    (result,) = lastbit.check("cast", kernel, dtype="float32", mode="forward", to=to, **options)
    return result


@pytest.mark.parametrize(
    ("to", "away"),
    [("bfloat16", stochastic(16)), ("float8_e4m3fn", stochastic(8, 1)), ("float4_e2m1fn", stochastic(12, 2))],
)
def test_honest_rounding_passes(to, away, request):
    for seed in range(request.config.getoption("seeds")):
        result = check_cast(away, to, allow=ALLOW, seed=seed, samples=4096, shape=(4096,))
        assert result.verdict == "pass"
        assert result.bias.count >= ENOUGH
        assert 0.5 < result.max_ulp <= 1


@pytest.mark.parametrize("name", BIASED)
def test_biased_rounding_fails(name):
    result = check_cast(BIASED[name], **TYPICAL)
    assert (result.verdict, result.failures, result.causes) == ("fail", 0, ["biased-rounding"])


def test_rounding_to_nearest_passes_and_says_that_it_needed_nothing():
    result = check_cast(nearest, **TYPICAL)
    assert (result.verdict, result.bias) == ("pass", Bias())


def test_a_failure_names_the_convention_only_if_it_would_pass():
    for away, named in [(stochastic(16), ALLOW), (stochastic(16, 1), ALLOW), (BIASED["coin"], [])]:
        result = check_cast(away, inputs=["typical"], shape=(4096,), samples=4096)
        assert (result.verdict, result.passes_with) == ("fail", named)


def test_deterministic_still_holds():
    assert check_cast(stochastic(16), deterministic=True, **TYPICAL).causes == ["nondeterministic"]


def test_too_few_elements_are_inconclusive():
    result = check_cast(stochastic(16), **TYPICAL | {"shape": (10, 10), "samples": 300})
    assert result.verdict == "inconclusive"
    assert "too few" in result.message


@pytest.mark.parametrize("copies", [1, 100])  # mpmath judges a small call, and compiled code a larger one
@pytest.mark.parametrize(
    ("x", "got", "right"),
    [
        (1.25, 1.25, True),
        (1.25, 1.5, False),  # it is exact
        (1, 0.875, False),  # and so is this, though the number below is only half an ulp away
        (1.01, 0.875, False),
        (1.01, 1.25, True),
        (0.99, 0.875, True),
        (1.26, 1, False),
        (57344, np.inf, False),
        (57345, np.inf, True),
        (65535, 57344, True),
        (65536, 57344, False),
        (-1e-9, -(2.0**-16), True),
        (-1e-9, 2.0**-16, False),
        (0, 2.0**-16, False),
    ],
)
def test_only_a_neighbour_passes(x, got, right, copies):
    (check,) = plan(["cast"], ["f32"], ["forward"], {"to": "e5m2"})
    judge = judge_for(Job(NumPy("cpu"), check, Settings(allow=frozenset(ALLOW))), "out")
    call = Call("cast", check.fmt, "forward", (np.full(copies, x, np.float32),), check.params)
    (marks,) = judge.mark(call, (np.full(copies, got, ml_dtypes.float8_e5m2),), exactly=copies == 1)
    assert set(marks.code & FAILED) == {0 if right else FAILED}


@pytest.mark.parametrize(
    ("op", "work"), [("add", np.add), ("exp", np.exp), ("matmul", np.matmul)], ids=["add", "exp", "matmul"]
)
def test_other_ops(op, work):
    few = {"shape": (64, 64), "samples": 4096}

    def verdict(away):
        def kernel(*inputs):
            with np.errstate(all="ignore"):
                return convert(work(*(x.astype(np.float32) for x in inputs)), ml_dtypes.bfloat16, away)

        return lastbit.check(op, kernel, dtype="bfloat16", mode="forward", **TYPICAL | few)[0].verdict

    assert [verdict(stochastic(16)), verdict(BIASED["truncation"])] == ["pass", "fail"]


def test_the_limit_holds_for_any_spread_of_values_and_merges_in_any_order():
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        size = int(2 ** rng.uniform(0, 13))
        exact = rng.choice([-1, 1], size) * (1 + rng.beta(*10 ** rng.uniform(-2, 1, 2), size) / 128)
        got = convert(exact, ml_dtypes.bfloat16, stochastic(8, int(rng.integers(2**32)))).astype(float)
        found.append(bias_of(exact, got, np.zeros(size), BF16, 1))
    assert not any(x.fails for x in found)
    assert reduce(Bias.merged, found) == reduce(Bias.merged, found[::-1])
