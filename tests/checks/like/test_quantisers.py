"""Outputs in integers and in floats of a few bits, where one step is a large error. Judged by twins."""

from functools import partial

import lastbit
import ml_dtypes
import numpy as np
import pytest
from rounders import BIASED, WRONG_NEAREST, convert, nearest, numbers, stochastic

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

BF16, E8M0, FP4, E4M3 = (
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e8m0fnu,
    ml_dtypes.float4_e2m1fn,
    ml_dtypes.float8_e4m3fn,
)
DTYPES = [np.int8, FP4, ml_dtypes.float6_e3m2fn, E4M3, ml_dtypes.float8_e4m3fnuz]
ALLOW = ["stochastic-rounding"]


def normal(dtype, shape=(64, 128), seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def stored(x, dtype):
    top = np.float32(numbers(dtype)[-1])
    return np.clip(np.rint(x) if dtype is np.int8 else x, -top, top).astype(dtype)


def power_scaled(x, dtype, store=stored):
    """As in MX: the scale is a power of two, so the quotient is exact, and often a tie or too large."""
    x = x.astype(np.float32)
    scale = (abs(x).max(-1, keepdims=True) / np.float32(numbers(dtype)[-1])).astype(E8M0)
    return store(x / scale.astype(np.float32), dtype), scale


def rounding(away):
    return lambda x, dtype: convert(np.clip(x, -numbers(dtype)[-1], numbers(dtype)[-1]), dtype, away)


def check(kernel, reference, *args, inputs="given", **options):
    return lastbit.check(impl=kernel, like=reference, args=args, inputs=inputs, **options)[0]


def check_store(store, dtype, source=BF16, rows=16, **options):
    reference = partial(power_scaled, dtype=dtype)
    return check(partial(reference, store=store), reference, normal(source, (rows, 128)), **options)


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_exact_quotient_has_one_answer(dtype):
    assert check_store(rounding(nearest), dtype, inputs=["typical", "hard"]).verdict == "pass"
    for name, away in WRONG_NEAREST.items():
        assert check_store(rounding(away), dtype).verdict == "fail", name


@pytest.mark.parametrize("dtype", [np.int8, E4M3, ml_dtypes.float8_e4m3fnuz])
def test_a_missing_clamp_fails(dtype):
    def unclamped(x, dtype):
        return (np.rint(x).astype(np.int32) if dtype is np.int8 else x).astype(dtype)

    assert check_store(unclamped, dtype).verdict == "fail"


@pytest.mark.parametrize(("dtype", "tie"), [(np.int8, 2.5), (FP4, 2.5), (E4M3, 17)])
def test_either_neighbour_passes_only_where_the_error_reaches_the_tie(dtype, tie):
    def verdict(away, off):
        x = np.float32([3 * tie * (1 + off), 3, 9])
        got = convert(x.astype(float) / 3, dtype, lambda way, odd, x: np.full(way.shape, away))
        return check(lambda x: got, lambda x: stored(x / np.float32(3), dtype), x).verdict

    assert [verdict(away, off) for off in (-2e-7, 2e-7) for away in (False, True)] == ["pass"] * 4
    assert [verdict(away, -1e-5) for away in (False, True)] == ["pass", "fail"]
    assert [verdict(away, 1e-5) for away in (False, True)] == ["fail", "pass"]


def test_a_scale_in_e8m0():
    def verdict(got):
        x = np.float32([0, 1.4, 1.5, 1.6])
        return check(lambda x: np.array(got, E8M0), lambda x: x.astype(E8M0), x).verdict

    assert verdict([np.nan, 1, 2, 2]) == verdict([2.0**-127, 1, 1, 2]) == "pass"
    assert verdict([1, 1, 2, 2]) == verdict([np.nan, 2, 2, 2]) == verdict([np.nan, 1, 2, 1]) == "fail"


@pytest.mark.parametrize("dtype", [np.int8, FP4])
def test_a_stochastic_quantiser(dtype):
    def judged(away, **options):
        return check_store(rounding(away), dtype, np.float32, 256, **options)

    assert judged(stochastic(8), allow=ALLOW).verdict == "pass"
    assert judged(nearest, allow=ALLOW).verdict == "pass"
    assert judged(stochastic(8)).passes_with == ALLOW
    for name, away in BIASED.items():
        assert judged(away, allow=ALLOW).causes == ["biased-rounding"], name


def test_a_stochastic_quantiser_keeps_exact_values():
    x = np.float32([1, 1.5, 3, 1.2])
    result = check(lambda x: np.array([1, 2, 3, 1], FP4), lambda x: x.astype(FP4), x, allow=ALLOW)
    assert (result.failures, result.worst.index) == (1, [1])


def adamw(p, m, v, store=lambda x: x.astype(BF16)):
    return store(p.astype(np.float32) * np.float32(1 - 1e-5) - np.float32(1e-3) * m / (np.sqrt(v * v) + 1))


def test_an_optimizer_that_stores_bfloat16_stochastically():
    def judged(away, rows=256):
        args = (normal(dtype, (rows, 128), seed) for seed, dtype in enumerate([BF16, np.float32, np.float32]))
        return check(partial(adamw, store=lambda x: convert(x, BF16, away)), adamw, *args, allow=ALLOW)

    assert judged(stochastic(16)).verdict == judged(nearest).verdict == "pass"
    assert judged(stochastic(16), rows=2).verdict == "inconclusive"
    for name, away in BIASED.items():
        assert judged(away).verdict == "fail", name


@pytest.mark.parametrize("name", ["float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_pytorch(name):
    torch = pytest.importorskip("torch")

    def reference(x):
        return x.abs().to(getattr(torch, name))

    x = torch.from_numpy(normal(np.float32))
    assert check(reference, reference, x, inputs=["given", "wide", "edges"]).verdict == "pass"
    assert check(lambda x: reference(x * 0.99), reference, x).verdict == "fail"
