"""The fast, the precise and the exact tier reach the same verdicts, on right results and on wrong ones."""

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from lastbit.checks import tally
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.adapters.load import wrap
from lastbit.checks.job import Block
from lastbit.checks.plan import generated_calls, plan
from lastbit.checks.settings import Settings
from lastbit.core.call import EDGES
from lastbit.core.formats import of
from lastbit.core.targets.select import machine
from lastbit.oracles.inputs.draw import edge_values, nudge
from lastbit.oracles.judge import fast, fast_counts, marks, precise_long
from lastbit.oracles.judge.element import rules_for
from shortcuts import judge_of

CLASSES = st.sampled_from(["typical", "wide", "edges", "hard"])
ALLOW = st.sets(
    st.sampled_from(["flush-subnormals", "zero-sign", "saturate", "reciprocal", "conjugate"]), max_size=1
)
BUDGETS = st.sampled_from([None, None, 0.3, 0.5, 1, 2, 300])
SEEDS = st.integers(0, 2**32)


def spoiled(x, rng):
    """Results with some left right, most a few steps off, and some replaced by special values."""
    part = of(x.dtype).part
    flat = np.ascontiguousarray(x).reshape(-1).view(part.dtype)
    moved = nudge(flat, rng.choice([0, 0, 0, 1, -1, 1, -1, 2, -2, 4, 7], flat.shape), part)
    odd = rng.choice(edge_values(part), flat.shape)
    return np.where(rng.random(flat.shape) < 0.12, odd, moved).view(x.dtype).reshape(x.shape)


def scene(check, inputs, seed, count, **options):
    rng = np.random.default_rng(seed)
    call = next(generated_calls(check, Settings(samples=count, seed=seed), Block(inputs, 0)))
    places = rng.integers(0, call.inputs[0].size, count)
    call = call.map(lambda x: x[places])
    judge = judge_of(Engine() if seed % 2 else wrap(abs), check, Settings(**options))
    return judge, call, tuple(spoiled(x, rng) for x in Engine()(call))


def name(check):
    return "-".join(map(str, [check.op, check.fmt, check.mode, *check.params.values()]))


def assert_same_marks(judge, call, outputs):
    for quick, exact in zip(judge.mark(call, outputs), judge.mark(call, outputs, exactly=True), strict=True):
        assert not (exact.code & marks.OPEN).any()
        assert (quick.code & marks.VERDICT).tolist() == (exact.code & marks.VERDICT).tolist()
        np.testing.assert_allclose(quick.error, exact.error, rtol=1e-4, atol=1e-4)


FOR_PRECISE = [
    *plan(["div", "add"]),
    *plan(["mul", "fma", "sqrt", "rsqrt"], ["e4m3", "f64"]),
    *plan(["mul", "reciprocal"], ["c128"]),
    *plan(["cast"], ["f64", "f16"], ["forward"]),
]


@pytest.mark.parametrize("check", FOR_PRECISE, ids=name)
@given(CLASSES, SEEDS, ALLOW, BUDGETS)
@settings(max_examples=8, phases=[Phase.generate])
def test_the_precise_tier_equals_the_exact_tier(check, inputs, seed, allow, max_ulp):
    count = 20 if check.fmt.kind == "complex" else 50
    assert_same_marks(*scene(check, inputs, seed, count, allow=frozenset(allow), max_ulp=max_ulp))


@pytest.mark.parametrize("check", plan(["div", "add"], ["e5m2", "bf16", "f64", "c64"], ["vjp"]), ids=name)
@given(st.sampled_from(["typical", "wide", "edges"]), SEEDS, st.booleans())
@settings(max_examples=6, phases=[Phase.generate])
def test_so_it_does_on_sums(check, inputs, seed, narrow):
    shapes = ((8, 1), (3,))
    call = next(generated_calls(check, Settings(samples=1, seed=seed, shapes=shapes), Block(inputs, 0)))
    allow = frozenset(["narrow-accumulation"] * narrow)
    judge = judge_of(Engine() if seed % 2 else wrap(abs), check, Settings(allow=allow))
    assert_same_marks(judge, call, tuple(spoiled(x, np.random.default_rng(seed)) for x in Engine()(call)))


FOR_FAST = [
    *plan(["div", "add"], ["e4m3", "e5m2", "bf16", "f16", "f32", "c64"]),
    *plan(["fma", "rsqrt", "exp", "tanh"], ["bf16", "f32"]),
    *plan(["silu", "log1p"], ["f32"], ["vjp"]),
    *plan(["cast"], ["f32"], ["forward"], {"to": "f16"}),
]


@pytest.mark.parametrize("check", FOR_FAST, ids=name)
@given(CLASSES, SEEDS, ALLOW, BUDGETS)
@settings(max_examples=6, phases=[Phase.generate])
def test_the_fast_tier_equals_the_precise_one(check, inputs, seed, allow, max_ulp):
    judge, call, outputs = scene(check, inputs, seed, 3000, allow=frozenset(allow), max_ulp=max_ulp)
    tallies = []
    for threshold in (1, 2**60):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tally, "FAST_FROM", threshold)
            patch.setattr(tally, "_PIECE", 2048)
            judging = tally.Tallier(judge, range(len(outputs)), 0)
            judging.add(call, outputs)
            tallies.append(judging.finish())
    quick, precise = ([t.count, t.failures, t.unspecified, t.excused, t.histogram, t.faults] for t in tallies)
    assert quick == precise
    assert tallies[0].max_ulp == pytest.approx(tallies[1].max_ulp, rel=1e-4)


FOR_FIRST_TRY = [
    *plan(["div"], ["f64", "c128"], ["forward", "vjp"]),
    *plan(["mul", "add"], ["c128"], ["forward"]),
    *plan(["rsqrt", "tanh"], ["f64"], ["jvp"]),
]


@pytest.mark.parametrize("check", FOR_FIRST_TRY, ids=name)
@given(CLASSES, SEEDS, BUDGETS.filter(lambda ulps: ulps != 0.3))
@example("typical", 2, 300)
@settings(max_examples=6, phases=[Phase.explicit, Phase.generate])
def test_the_first_try_in_float64_equals_the_precise_tier(check, inputs, seed, max_ulp):
    judge, call, outputs = scene(check, inputs, seed, 100 if inputs == "hard" else 2000, max_ulp=max_ulp)
    for k, (got, precise) in enumerate(zip(outputs, judge.mark(call, outputs), strict=True)):
        rules = rules_for(judge.oracle, call, got, judge.criteria[0].standard)
        first = precise_long._first_marks(judge.oracle, call, k, got, rules)
        sure = first.code & marks.OPEN == 0
        assert first.code[sure].tolist() == precise.code[sure].tolist()
        for ours, theirs in zip(first[1:], precise[1:], strict=True):
            np.testing.assert_allclose(ours[sure], theirs[sure], rtol=1e-4, atol=1e-4)
        assert sure.mean() > 0.2 or (inputs, max_ulp) != ("typical", 300)


def test_a_long_call_in_float64_is_tallied_alike_with_the_first_try(monkeypatch):
    judge, call, _ = scene(plan(["div"], ["c128"], ["vjp"])[0], "typical", 1, 3000)
    outputs, tallies = Engine()(call), []
    outputs[1][::50] *= 1 + 2.0**-48
    monkeypatch.setattr(tally, "_PIECE", 2048)
    for threshold in (1, 2**60):
        monkeypatch.setattr(tally, "FAST_FROM", threshold)
        judging = tally.Tallier(judge, range(2), 0)
        judging.add(call, outputs)
        tallies.append(judging.finish())
    first, precise = ([t.count, t.failures, t.decisive, t.histogram, t.error_sum, t.worst] for t in tallies)
    assert first == precise and first[1] == 60


@pytest.mark.parametrize("check", plan(["div"], ["bf16"], ["forward", "jvp"]), ids=name)
def test_the_count_for_a_gpu_equals_that_for_the_cpu(check):
    judge, call, (got,) = scene(check, "wide", 0, 20_011)
    fmts = (check.fmt,) * (len(call.arrays) + 1)
    kernel = fast._kernel(judge.oracle, check.mode, 0, fmts, check.mode == "forward", False)
    given = kernel, (*call.arrays, got), np.array([1, 1e30]), np.array([*EDGES, 1], np.float32), np.arange(9)
    np.testing.assert_equal(
        fast_counts.count_on(machine("cpu"), *given), fast_counts.count_in_slices(*given, None)
    )
