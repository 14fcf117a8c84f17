"""The pipeline: verdicts, their confirmation, finite differences, exhaustive checks and the search."""

from dataclasses import asdict, replace
from itertools import islice

import lastbit
import numpy as np
import pytest
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.adapters.load import wrap
from lastbit.checks.job import Block, Job
from lastbit.checks.plan import generated_blocks, generated_calls, plan
from lastbit.checks.search import rounds
from lastbit.checks.settings import Settings
from lastbit.core.errors import InputError, InternalError
from lastbit.core.threads import set_threads
from lastbit.oracles.judge import escalate, marks
from lastbit.oracles.ops import ORACLES
from lastbit.oracles.ops.div import Div
from ml_dtypes import bfloat16
from shortcuts import run_check

ARITHMETIC = ["add", "sub", "mul", "div", "div_approx", "reciprocal", "sqrt", "rsqrt", "fma", "cast"]


def divide(a, b):
    with np.errstate(all="ignore"):
        return a / b


@pytest.mark.parametrize("op", ARITHMETIC)
def test_the_engine_keeps_its_promises(op):
    assert {result.verdict for result in lastbit.assert_accurate(op, "engine", seed=7, samples=4000)} == {
        "pass"
    }


@pytest.mark.parametrize("op", ["reciprocal", "sqrt", "rsqrt", "cast"])
def test_every_narrow_input(op):
    for result in lastbit.assert_accurate(op, "engine", dtype="e4m3,e5m2,bf16,f16", exhaustive=True):
        patterns = 2**8 if result.dtype.startswith("float8") else 2**16
        assert result.count + result.unspecified == patterns * (1 if result.mode == "forward" else 3)


@pytest.mark.parametrize("op", ["add", "mul", "div", "fma"])
def test_every_float8_combination(op):
    for result in lastbit.assert_accurate(op, "engine", dtype="e4m3,e5m2", mode="forward", exhaustive=True):
        assert result.count == 2 ** (24 if op == "fma" else 16)


def test_an_exhaustive_check_meets_each_pair_once():
    (check,), settings = plan(["div"], ["f16"], ["forward"]), Settings(exhaustive=True, range=(0.5, 15))
    made = [
        call
        for block in generated_blocks(check, settings)
        for call in generated_calls(check, settings, block)
    ]
    pairs = np.concatenate(
        [a.view(np.uint16).astype(np.uint32) << 16 | b.view(np.uint16) for a, b in (c.inputs for c in made)],
        None,
    )
    every = np.arange(0x3800, 0x4B81, dtype=np.uint32)
    assert np.array_equal(pairs, (every[:, None] << 16 | every).ravel())


def test_a_float32_block_counts_its_patterns():
    (check,) = plan(["sqrt"], ["f32"], ["forward"])
    made = [
        call.inputs[0] for call in generated_calls(check, Settings(exhaustive=True), Block("exhaustive", 127))
    ]
    assert np.array_equal(np.concatenate(made).view(np.uint32), np.arange(127 << 25, 2**32))


def test_one_wrong_pair_among_millions_is_found():
    def nearly(a, b):
        return np.where((a == 3) & (b == 7), bfloat16(0.5), divide(a, b))

    (result,) = lastbit.check(
        "div", nearly, dtype=bfloat16, mode="forward", exhaustive=True, range=(0.01, 100)
    )
    assert (result.verdict, result.failures) == ("fail", 1)
    assert [x.bits for x in result.worst.inputs.values()] == ["4040", "40e0"]


def test_too_many_inputs_are_refused():
    with pytest.raises(InputError, match=r"2\^64 inputs"):
        lastbit.check("div", dtype="f32", exhaustive=True)


def test_no_result_depends_on_the_thread_count():
    found = []
    for count in (1, 2, 8):
        set_threads(count)
        results = lastbit.check("div", dtype="bf16,f64", samples=300_000, inputs="wide")
        found.append([asdict(replace(result, seconds=0)) for result in results])
    set_threads(None)
    assert found[0] == found[1] == found[2]


def test_the_classes_hold_what_they_say():
    for check in plan(["div"], modes=["forward"]):
        typical, wide = (
            next(generated_calls(check, Settings(), Block(name, 0))).inputs[0] for name in ("typical", "wide")
        )
        typical, wide = (abs(x.view(check.fmt.part.dtype).astype(float)) for x in (typical, wide))
        assert 2**-4 <= typical.min() < 2**-3 and 2**3 < typical.max() < 2**4
        assert wide.min() < check.fmt.normal and 2.0**check.fmt.emax <= wide.max() <= check.fmt.largest


def test_a_range_confines_the_inputs():
    seen = []
    lastbit.check("div", lambda a, b: seen.extend([a, b]) or a / b, dtype="f32", mode="forward", range=(2, 3))
    values = np.concatenate(seen, None)
    assert (values.min() >= 2, values.max() <= 3, len(np.unique(values)) > 10_000) == (True, True, True)


@pytest.mark.parametrize("mode", ["jvp", "vjp"])
@pytest.mark.parametrize("dtype", ["bf16", "c128"])
def test_finite_differences_catch_a_wrong_exact_derivative(mode, dtype, monkeypatch):
    class Wrong(Div):
        def partials(self, a, b):
            return b * 1.0005, -a * 1.0005

    monkeypatch.setitem(ORACLES._found, "div", Wrong())
    with pytest.raises(InternalError, match="finite differences give"):
        lastbit.check("div", dtype=dtype, mode=mode)


def test_the_audit_catches_a_tier_that_passes_everything(monkeypatch):
    def blind(got, *_):
        return marks.Marks(np.zeros(got.size, np.uint16), np.zeros(got.size), np.zeros(got.size))

    monkeypatch.setattr(escalate, "precise_marks", blind)
    with pytest.raises(InternalError, match="a compiled tier found"):
        lastbit.check("div", lambda a, b: a + b, dtype="f32", mode="forward")


def test_a_budget_that_would_pass_zeros_is_inconclusive():
    (result,) = lastbit.check("div", divide, dtype="bf16", mode="forward", inputs="typical", max_ulp=1000)
    assert (result.verdict, result.failures) == ("inconclusive", 0)


def test_the_search_closes_in_on_a_narrow_peak():
    def bumpy(x):  # up to 1000 ulps off within 2^-10 of 1.3; too narrow for sampling to meet the top
        with np.errstate(all="ignore"):
            bump = 1 / (1 + 2**10 * abs(np.nan_to_num(x.astype(float)) - 1.3))
            return (np.sqrt(x.astype(float)) * (1 + 1000 * 2.0**-23 * bump / 1.3**0.5)).astype(np.float32)

    (check,) = plan(["sqrt"], ["f32"], ["forward"])
    assert run_check(wrap(bumpy), check, Settings(max_ulp=2000)).max_ulp < 999
    assert (
        max(
            one.tallies["out"].max_ulp or 0
            for one in islice(rounds(Job(wrap(bumpy), check, Settings(max_ulp=2000))), 32)
        )
        > 999
    )


@pytest.mark.parametrize(
    ("op", "dtype", "mode"), [("div", "c128", "jvp"), ("sqrt", "e4m3", "forward"), ("sum", "f32", "forward")]
)
def test_a_search_says_that_it_is_a_lower_bound(op, dtype, mode):
    result = run_check(Engine(), plan([op], [dtype], [mode])[0], Settings(search=0.01))
    assert (result.verdict, result.classes["search"].count > 0) == ("pass", True)
    assert "lower bound" in result.message


def test_assert_accurate_raises_with_the_report():
    lastbit.assert_accurate("div", divide, dtype=np.float32)
    with pytest.raises(AssertionError, match=r"(?s)FAIL div float32 forward.*reciprocal"):
        lastbit.assert_accurate("div", lambda a, b: a * divide(1, b), dtype="float32")


@pytest.mark.parametrize("options", [{"mode": "vjp"}, {"dtype": "f32,int8"}])
def test_assert_accurate_never_passes_what_it_skipped(options):
    with pytest.raises(AssertionError, match="SKIPPED"):
        lastbit.assert_accurate("div", divide, **{"dtype": "f32", **options})


@pytest.mark.parametrize("operand", range(4))
def test_a_wrong_stride_in_any_one_operand_is_caught(operand):
    def rule(primals, tangents):
        arrays = [*primals, *tangents]
        arrays[operand] = arrays[operand].ravel("K").reshape(arrays[operand].shape)
        return lastbit.jvp("div", arrays[:2], arrays[2:])

    (result,) = lastbit.check("div", divide, jvp=rule, dtype="f32", mode="jvp", inputs="typical")
    assert (result.verdict, result.causes) == ("fail", ["layout"])


def test_a_buffer_that_is_handed_out_again_gives_no_wrong_number():
    buffer = np.empty(2**21, np.float32)

    def reusing(a, b):
        shape = np.broadcast_shapes(a.shape, b.shape)
        return np.divide(a, b, out=buffer[: np.prod(shape, dtype=int)].reshape(shape))

    (result,) = lastbit.check("div", reusing, dtype="f32", mode="forward", inputs="typical", samples=2**19)
    assert (result.causes, result.failures) == (["overwritten-result"], 0)


@pytest.mark.parametrize("shape", [(100_000, 100_000), [(100_000, 1), (100_000,)]])
def test_a_vast_shape_is_refused(shape):
    with pytest.raises(InputError, match=r"limit of 2\^26"):
        lastbit.check("div", dtype="f32", shape=shape)
