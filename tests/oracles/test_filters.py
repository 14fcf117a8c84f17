"""The quick ways through long sums are held to fractions, to mpmath and to the exact tier."""

from dataclasses import replace
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.job import Block
from lastbit.checks.plan import generated_calls, plan
from lastbit.checks.settings import Settings
from lastbit.core.call import INPUT_CLASSES, MODES
from lastbit.core.formats import F32, find
from lastbit.core.threads import set_threads
from lastbit.oracles.inputs.draw import from_double, nudge
from lastbit.oracles.judge import marks
from lastbit.oracles.judge.escalate import Criterion, Judge
from lastbit.oracles.numbers.tiers import as_double
from lastbit.oracles.ops import ORACLES
from lastbit.oracles.oracle import Standard
from lastbit.oracles.reductions.blas import multiply
from lastbit.oracles.reductions.exponentials import Exponentials
from lastbit.oracles.reductions.filters import NARROW, WIDE, filter_of
from shortcuts import make_call


def spoiled(got, rng):
    """Some elements a few ulps off, some far off, and some replaced by special values."""
    fmt = find(got.dtype.name).part
    flat = got.reshape(-1).view(fmt.dtype)
    steps = rng.choice([0, 0, 0, 1, -1, 2, -7, 40], flat.shape)
    special = from_double(rng.choice([0, np.inf, -np.inf, np.nan, fmt.largest], flat.shape), fmt)
    changed = np.where(rng.random(flat.shape) < 0.06, special, nudge(flat, steps, fmt))
    return changed.view(got.dtype).reshape(got.shape)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *(("matmul", dtype) for dtype in ("e4m3", "bf16", "f32", "f64", "c64", "c128")),
        *(("softmax", dtype) for dtype in ("e5m2", "f16", "f32", "f64")),
    ],
)
def test_a_filter_decides_most_and_as_the_exact_tier_does(op, dtype, mode):
    rng, oracle, (check,) = np.random.default_rng(0), ORACLES[op], plan([op], [dtype], [mode])
    settings = Settings(shapes=((2, 3, 9), (9, 4)) if op == "matmul" else ((2, 37),), samples=1)
    promised = Standard(Engine().promise(check), budget_binds_sums=True)
    usual = Standard(oracle.budget(check, "out", frozenset(), "cpu"))
    standards = [usual, promised, replace(usual, allow=frozenset({"flush-subnormals", "saturate"}))]
    calls = [call for name in INPUT_CLASSES for call in generated_calls(check, settings, Block(name, 0))]
    decided = []
    for number, call in enumerate(calls):
        standard = standards[number % 3]
        judge = Judge(oracle, [Criterion(standard)])
        outputs = tuple(spoiled(np.array(x), rng) for x in Engine()(call))
        for output, found in enumerate(judge._all_marks(filter_of(call), call, outputs, standard)):
            decided += list(found.code & marks.OPEN == 0)
            for index in rng.permutation(np.flatnonzero(found.code & marks.OPEN == 0))[:12].tolist():
                want = judge.exactly(judge.element(call, output, index, outputs[output])).mark
                assert found.code[index] & marks.VERDICT == want.code & marks.VERDICT, (number, index)
                assert found.error[index] == pytest.approx(want.error, 1e-4, 1e-4, nan_ok=True)
    assert np.mean(decided) > 0.8


def ends(ball):
    fields = [Fraction(x) if np.isfinite(x) else 2**9000 for x in np.frombuffer(ball.tobytes())]
    hi, lo, radius, exponent = fields if fields[2:] else (fields[0], 0, fields[1], 0)
    unit = Fraction(2) ** int(exponent) if hi or radius else 0
    return (hi + lo - radius) * unit, (hi + lo + radius) * unit


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("tier", [NARROW, WIDE], ids=["narrow", "wide"])
def test_a_filter_encloses_a_product(tier, seed):
    rng = np.random.default_rng(seed)
    bits, reach = (24, 100) if tier is NARROW else (53, 960)
    bits, reach, length = rng.choice([3, bits]), rng.choice([0, 8, 40, reach]), rng.choice([1, 5, 300, 2100])

    def draw(*shape):
        wholes = rng.integers(-(2**bits) * (seed % 2), 2**bits, shape) * (rng.random(shape) < 0.9)
        return np.ldexp(wholes.astype(float), rng.integers(-reach, reach + 1, shape))

    a, b = draw(24, length), draw(length, 24)
    value, scale = tier.products(a, b)
    for i, j in rng.integers(0, 24, (3, 2)):
        terms = [Fraction(x) * Fraction(y) for x, y in zip(a[i], b[:, j], strict=True)]
        leeway = sum(map(abs, terms)) / 2**390  # a ball knows a far smaller term only by its sign
        for ball, want in ((value[i, j], sum(terms)), (scale[i, j], sum(map(abs, terms)))):
            low, high = ends(ball)
            assert low - leeway <= want <= high + leeway


@pytest.mark.parametrize("precision", [192, 768])
@pytest.mark.parametrize("seed", range(10))
def test_a_sum_of_exponentials_is_enclosed_closely(seed, precision):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(150) * [1e-40, 1, 9, 200, 1][seed % 5] + [0, 0, 0, 0, 2.0**40][seed % 5]
    x = x.astype(np.float32).astype(float) if seed > 5 else x
    x[:3] = x.max(), -np.inf, x[3]
    t, pivot = rng.standard_normal(150) * 10.0 ** rng.integers(-30 * (seed % 2), 30, 150), np.full(150, 0.7)
    low, high = Exponentials(x, x.max(), precision).total([t], [pivot]).bounds()
    with mpmath.workprec(1500):
        terms = [
            mpmath.exp(mpmath.mpf(a) - x.max()) * (mpmath.mpf(b) - 0.7) for a, b in zip(x, t, strict=True)
        ]
        low, high = (mpmath.mpf(end.numerator) / end.denominator for end in (low, high))
        assert low <= mpmath.fsum(terms) <= high
        assert high - low < mpmath.fsum(terms, absolute=True) / 2 ** (precision * 0.6)


def test_no_bit_of_a_product_depends_on_the_threads():
    a, b = np.random.default_rng(0).standard_normal((2, 1100, 1100))
    found = []
    for count in (1, 3, None):
        set_threads(count)
        found.append(multiply(a, b[:, :40]).tobytes())
    assert len(set(found)) == 1


@pytest.mark.parametrize(("op", "shapes"), [("matmul", [(170, 170)] * 2), ("softmax", [(512, 512)])])
def test_a_long_call_is_filtered_and_one_wrong_element_fails(op, shapes):
    rng, oracle = np.random.default_rng(0), ORACLES[op]
    call = make_call(op, F32, "forward", [rng.random(shape, np.float32) for shape in shapes], {})
    a, b = as_double(call.inputs[0]), as_double(call.inputs[-1])
    got = (a @ b if op == "matmul" else np.exp(a) / np.exp(a).sum(-1, keepdims=True)).astype(np.float32)
    got.flat[777] *= 1.001
    judge = Judge(oracle, [Criterion(Standard(oracle.budget(call.check, "out", frozenset(), "cpu")))])
    (found,) = judge.mark(call, (got,))
    assert oracle.filter_for(call) is NARROW
    assert np.flatnonzero(found.code & (marks.FAILED | marks.OPEN)).tolist() == [777]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_an_element_of_a_long_row_is_what_mpmath_gives(dtype, mode):
    fmt, oracle = find(dtype), ORACLES["softmax"]
    x, t = (np.random.default_rng(0).standard_normal((2, 400, 1)) * 5).astype(fmt.dtype)
    x[7] = -np.inf
    call = make_call("softmax", fmt, mode, [x], {"axis": 0}, [t], t)
    judge = Judge(oracle, [Criterion(Standard(oracle.budget(call.check, "out", frozenset(), "cpu")))])
    (found,) = judge.exactly(judge.element(call, 0, 123, x)).exact
    with mpmath.workprec(300):
        weights = [mpmath.exp(float(z)) for z in x.flat]
        y, t = [w / mpmath.fsum(weights) for w in weights], [mpmath.mpf(float(z)) for z in t.flat]
        want = y[123] if mode == "forward" else y[123] * (t[123] - mpmath.fdot(y, t))
        low, high = (mpmath.mpf(end.numerator) / end.denominator for end in found.bounds())
        assert low <= want <= high < low + abs(want) / 2**110
