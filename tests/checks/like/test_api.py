"""`assert_close`, `assert_like` and `check(like=...)`, on NumPy references."""

import tracemalloc
from collections import namedtuple

import lastbit
import ml_dtypes
import numpy as np
import pytest
from lastbit import InputError, assert_close, assert_like
from lastbit.checks.like import tally
from lastbit.core.errors import InternalError
from lastbit.oracles.graph import functions

BF16 = ml_dtypes.bfloat16


def rms_norm(x, w, eps=1e-6):
    wide = x.astype(np.float32)
    square = (wide * wide).mean(-1, keepdims=True)
    return (wide / np.sqrt(square + eps) * w.astype(np.float32)).astype(x.dtype)


LINE = rms_norm.__code__.co_firstlineno


def example(rows=8, cols=128):
    return np.random.randn(rows, cols).astype(BF16), np.ones(cols, BF16)


def rule(primals, grad, out, through_mean=True):
    x, w, g = (z.astype(np.float32) for z in (*primals, grad))
    inverse = ((x * x).mean(-1, keepdims=True) + 1e-6) ** -0.5
    dx = inverse * (g * w - through_mean * x * inverse**2 * (g * w * x).mean(-1, keepdims=True))
    return dx.astype(grad.dtype), (g * x * inverse).sum(0).astype(grad.dtype)


def failure(function, *args, **options):
    with pytest.raises(AssertionError) as caught:
        function(*args, **options)
    return str(caught.value)


def test_a_sound_kernel_passes_in_every_output_and_says_how_it_behaves():
    results = assert_like(rms_norm, rms_norm, example, vjp=rule)
    assert [(r.op, r.dtype, r.output, r.verdict) for r in results] == [
        ("rms_norm", "bfloat16", output, "pass") for output in ("out", "vjp.x", "vjp.w")
    ]
    assert list(results[0].classes) == ["given", "typical", "hard"]
    assert "float32 work and one rounding" in results[0].explanations[0]
    assert 0.4 < results[0].max_share <= 0.51


def test_a_wrong_constant_passes_on_the_example_and_is_found_around_it():
    def kernel(x, w):
        return rms_norm(x, w, 1e-5)

    assert_close(kernel(*(args := example())), rms_norm, args)
    assert f"line {LINE + 3}: 1e-6 behaves as 1e-5" in failure(assert_like, kernel, rms_norm, example)


@pytest.mark.parametrize("eps", [0.01, 1])
def test_a_constant_is_found_many_decades_away(eps):
    def wide(rows=64, cols=512):
        return tuple(np.random.randn(*shape).astype(np.float32) for shape in ((rows, cols), (cols,)))

    text = failure(assert_like, lambda x, w: rms_norm(x, w, eps), rms_norm, wide)
    assert f"1e-6 behaves as {eps} " in text


def test_a_missing_gradient_is_named_by_its_line():
    text = failure(assert_like, rms_norm, rms_norm, example, vjp=lambda *own: rule(*own, False))
    assert f"the gradient through line {LINE + 2} (mean) is missing" in text
    assert "vjp.w" not in text


def test_a_failure_shows_its_place_and_its_smallest_sizes_and_replays():
    def kernel(x, w):
        y = rms_norm(x, w)
        y[:, max(x.shape[1] // 32 * 32, 32) :] = 0
        return y

    (result,) = lastbit.check(impl=kernel, like=rms_norm, args=example, seed=3)
    small = result.examples["smallest"].recipe
    assert (result.causes, small.sizes) == (["unwritten"], {"rows": 1, "cols": 33})
    assert "the last" in result.where and "column" in result.where
    (again,) = lastbit.check(
        impl=kernel, like=rms_norm, args=example, seed=3, sizes=small.sizes, inputs=small.inputs
    )
    assert small in again.failed_on


def test_a_refused_size_is_listed_and_a_refused_example_is_an_error():
    def kernel(x, w):
        assert x.shape[1] == 128
        return rms_norm(x, w)

    (result,) = assert_like(kernel, rms_norm, example)
    assert "rows=8, cols=127" in result.refused
    assert "ERROR" in failure(assert_like, kernel, rms_norm, example, sizes={"cols": 64})


def test_a_convention_that_would_pass_is_named():
    def kernel(x, w):
        return rms_norm(x, np.ones_like(w)) * w

    assert "with --allow narrow-steps" in failure(assert_like, kernel, rms_norm, example)
    assert_like(kernel, rms_norm, example, allow="narrow-steps")


def test_if_zeros_would_pass_nothing_is_concluded():
    def variance(x):
        return (x * x).mean(-1) - x.mean(-1) ** 2

    x = (1e4 + np.arange(64).reshape(2, 32) / 64).astype(np.float32)
    text = failure(assert_close, variance(x), variance, (x,))
    assert "INCONCLUSIVE" in text and f"line {variance.__code__.co_firstlineno + 1}: the reference's" in text


def test_an_example_that_gives_only_nan_is_inconclusive():
    x = np.full(4, -1, np.float32)
    assert "INCONCLUSIVE" in failure(assert_close, x, np.sqrt, (x,))


def test_outputs_must_have_the_references_shape_dtype_and_number():
    y = rms_norm(*(args := example()))
    for got, words in (
        (y[:4], "has shape"),
        (y.astype(np.float32), "must be bfloat16"),
        ((y, y), "a tuple of 2"),
    ):
        assert words in failure(assert_close, got, rms_norm, args)
    wide = args[0].astype(np.float32), args[1]
    assert_close(y, rms_norm, wide, out_dtype="bfloat16")


def test_each_output_has_its_own_result_whatever_holds_it():
    Pair = namedtuple("Pair", "codes scale")

    def quantise(x, levels):
        scale = abs(x).max(-1, keepdims=True) / levels
        return Pair(np.rint(x / scale).astype(np.int8), scale)

    x = np.float32([[6.5, 13]])
    codes, scale = quantise(x, 127)
    for tie in (63, 64):
        results = assert_close(
            {"scale": scale, "codes": np.int8([[tie, 127]])}, quantise, (x,), {"levels": 127}
        )
        assert [r.output for r in results] == ["codes", "scale"]
    assert "forward.codes" in failure(assert_close, (codes - 2, scale), quantise, (x, 127))


def test_steps_in_place_are_judged_and_the_example_is_left_alone():
    def step(p, g, lr):
        p -= lr * g

    def forgetful(p, g, lr):
        p - lr * g

    def careless(p, g, lr):
        g *= lr
        p -= g

    args = *np.random.default_rng(0).standard_normal((2, 50), np.float32), 0.1
    before = args[0].copy()
    assert [r.output for r in assert_like(step, step, args)] == ["p"]
    assert "FAIL" in failure(assert_like, forgetful, step, args)
    assert "it changed input g" in failure(assert_like, careless, step, args)
    assert np.array_equal(args[0], before)


def test_a_table_and_a_variance_keep_what_a_kernel_relies_on():
    def reference(x, cos, v):
        return x * cos / np.sqrt(v)

    def kernel(x, cos, v):
        assert (v >= 0).all()
        return x * np.tile(cos[:, :4], 2) / np.sqrt(v)

    rng = np.random.default_rng(0)
    x, half, v = (rng.random(shape, np.float32) for shape in ((6, 8), (6, 4), (6, 8)))
    assert_like(kernel, reference, (x, np.tile(half, 2), v))


def test_the_seed_decides_the_inputs_and_the_global_generator_is_left_alone():
    def digest(seed):
        return lastbit.check(impl=rms_norm, like=rms_norm, args=example, seed=seed, inputs="given")[0].digest

    state = np.random.get_state()[1].copy()
    assert digest(1) == digest(1) != digest(2)
    assert np.array_equal(np.random.get_state()[1], state)


def test_a_reference_may_have_a_built_in_name_and_leaves_it_as_it_was():
    def exp(x):
        return np.exp(x) + 1

    assert_like(exp, exp, (np.float32([0.5, -1]),), inputs="given,wide,edges")
    lastbit.assert_accurate("exp", "engine", dtype="bf16", mode="forward", inputs="edges")


def test_other_dtypes_and_a_jvp_rule():
    def tangent(primals, tangents):
        return np.cos(primals[0]) * tangents[0]

    results = assert_like(
        np.sin, np.sin, (np.float32([0.3, -2, 1.5]),), dtype="f32,f64", mode="jvp", jvp=tangent
    )
    assert [(r.dtype, r.output) for r in results] == [("float32", "jvp"), ("float64", "jvp")]
    narrow = failure(
        assert_like, lambda x: np.sin(x.astype(np.float32)).astype(float), np.sin, (np.array([0.3, -2, 1.5]),)
    )
    assert "FAIL sin float64" in narrow


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"args": None}, "needs args"),
        ({"args": 3}, "must be a tuple"),
        ({"args": (1.0, 2.0)}, "no NumPy array"),
        ({"args": (np.ones(2, complex), np.ones(2))}, "argument x is complex"),
        ({"args": lambda rows=2: 1 / 0}, "args raised ZeroDivisionError"),
        ({"sizes": {"colls": 3}}, "the example has rows, cols"),
        ({"wrt": "y"}, "unknown float array 'y'"),
        ({"max_ulp": 2}, "max_ulp does not go"),
        ({"grad": np.ones((3, 3)), "vjp": rule}, "grad has shape"),
        ({"like": lambda x, w: np.fft.fft(x)}, "fft"),
        ({"like": lambda x, w: None}, "returns no array"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, words):
    with pytest.raises(InputError, match=words):
        lastbit.check(**{"impl": rms_norm, "like": rms_norm, "args": example} | options)


def test_mpmath_stops_a_run_whose_values_are_wrong(monkeypatch):
    judge = tally.Examination.judge

    def on_other_inputs(self, place, got):
        moved = self.call.map(lambda x: x * np.float32(1.5))
        self.examiner = tally.Examination(oracle_of(), moved, ()).examiner
        return judge(self, place, got)

    def oracle_of():
        return tally.ORACLES["exp"]

    monkeypatch.setattr(tally.Examination, "judge", on_other_inputs)
    with pytest.raises(InternalError, match="mpmath"):
        assert_close(np.float32([1.5]), np.exp, (np.float32([0.4]),))


def test_finite_differences_stop_a_run_whose_derivative_rule_is_wrong(monkeypatch):
    wrong = functions.Function(**vars(functions.FUNCTIONS["sin"]) | {"times_slope": lambda t, x, y: t * y})
    monkeypatch.setitem(functions.FUNCTIONS, "sin", wrong)
    with pytest.raises(InternalError, match="finite differences"):
        assert_like(np.sin, np.sin, (np.float32([0.3, 2]),), vjp=lambda x, g, y: g * y)


def test_memory_does_not_follow_the_batch():
    def peak(rows):
        args = np.ones((rows, 1024), BF16), np.ones(1024, BF16)
        tracemalloc.start()
        assert_close(args[0], rms_norm, args)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2048)  # compiles
    assert peak(16384) < 1.5 * peak(2048)


def test_every_argument_that_holds_data_gets_hard_values():
    def gated(up, gate):
        return up * gate / (1 + np.exp(-gate))

    def overflowing(up, gate):
        return up * gate * np.exp(gate) / (1 + np.exp(gate))

    args = tuple(np.random.default_rng(0).standard_normal((2, 8, 32), np.float32))
    assert_like(gated, gated, args)
    assert "gate times 256" in failure(assert_like, overflowing, gated, args)


def test_a_long_sum_is_still_checked_sharply():
    x = np.random.default_rng(0).random(2**20, np.float32)
    assert_close(x.cumsum()[-1], np.sum, (x,))
    assert "FAIL" in failure(assert_close, x.sum() * np.float32(1.003), np.sum, (x,))


def test_a_chain_of_products_is_still_checked_sharply():
    def chain(x, w):
        for _ in range(6):
            x = x @ w
        return x

    rng = np.random.default_rng(0)
    args = rng.standard_normal((32, 256), np.float32), rng.standard_normal((256, 256), np.float32) / 16
    assert_close(chain(*args), chain, args)
    assert "FAIL" in failure(assert_close, chain(*args) * np.float32(1.01), chain, args)


def test_a_python_loop_may_be_long_and_is_not_made_longer():
    def recurrence(x):
        state = x[0]
        for row in x[1:]:
            state = np.tanh(state / 2 + row)
        return state

    def steps(length=8):
        return (np.random.randn(length, 4).astype(np.float32),)

    assert_close(recurrence(*(args := steps(500))), recurrence, args)
    assert max(assert_like(recurrence, recurrence, steps, inputs="typical")[0].lengths) < 2000


def test_a_tolerance_is_refused():
    for call in (
        lambda: assert_close(np.ones(2), np.abs, (np.ones(2),), atol=1),
        lambda: assert_like(np.abs, np.abs, (np.ones(2),), rtol=1),
    ):
        with pytest.raises(InputError, match="to choose"):
            call()


def test_tritons_interpreter_gets_long_rows_but_not_many(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    shapes = set()

    def kernel(x):
        shapes.add(x.shape)
        return -x

    assert_like(
        kernel, np.negative, lambda rows=4, cols=8: np.full((rows, cols), 0.5, np.float32), inputs="typical"
    )
    assert np.max(list(shapes), 0).tolist() == [261, 65541]


def test_an_example_of_one_sign_brings_small_values_of_the_other():
    def elu(x):
        return np.where(x > 0, x, np.expm1(np.minimum(x, 0)))

    x = np.linspace(0.1, 0.9, 12, dtype=np.float32)
    assert_like(elu, elu, (x,))
    with pytest.raises(AssertionError, match="of both signs"):
        assert_like(lambda x: np.where(x > 0, x, np.exp(np.minimum(x, 0)) - 1), elu, (x,))
