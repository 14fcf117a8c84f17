"""Each of the three numbers encloses mpmath's value, tightly, and keeps the sign of a tiny remainder."""

import math
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lastbit.core.compile.kernel import Kernel, Slot
from lastbit.core.targets.select import machine
from lastbit.oracles.numbers.exact import Exact
from lastbit.oracles.numbers.float_ball import FloatBall
from lastbit.oracles.numbers.tiers import PRECISE
from lastbit.oracles.ops import ORACLES
from mpmath import MPContext

mp = MPContext()
mp.prec = 330


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def bell(x):
    return mp.sech(x / 2) ** 2 / 4


def cubic(x, weight=1):
    return mp.sqrt(8 / mp.pi) * (x + weight * mp.mpf("0.044715") * x**3)


# The value, the derivative's terms, and the largest |x| before the exponential saturates.
FUNCTIONS = {
    "exp": (mp.exp, lambda x: [mp.exp(x)], 30000),
    "log": (mp.log, lambda x: [1 / x], math.inf),
    "log1p": (mp.log1p, lambda x: [1 / (1 + x)], math.inf),
    "sin": (mp.sin, lambda x: [mp.cos(x)], math.inf),
    "cos": (mp.cos, lambda x: [-mp.sin(x)], math.inf),
    "tanh": (mp.tanh, lambda x: [mp.sech(x) ** 2], 15000),
    "sigmoid": (sigmoid, lambda x: [bell(x)], 30000),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), lambda x: [sigmoid(x)], 30000),
    "silu": (lambda x: x * sigmoid(x), lambda x: [sigmoid(x), x * bell(x)], 30000),
    "gelu none": (lambda x: x * mp.ncdf(x), lambda x: [mp.ncdf(x), x * mp.npdf(x)], 250),
    "gelu tanh": (
        lambda x: x * sigmoid(cubic(x)),
        lambda x: [sigmoid(cubic(x)), cubic(x, 3) * bell(cubic(x))],
        70,
    ),
}
each_function = pytest.mark.parametrize("name", FUNCTIONS)


def oracle_of(name):
    op, *form = name.split()
    return ORACLES[op], {"approximate": form[0]} if form else {}


def inside(name, x):
    lowest = {"log": 0, "log1p": -1}.get(name, -math.inf)
    return x[(x > lowest) & (x != 0) & (abs(x) < FUNCTIONS[name][2])]


def samples(name, dtype):
    random, info = np.random.default_rng(1), np.finfo(dtype)
    exponents = [(info.minexp - info.nmant, info.maxexp - 1), (-60, -4), (-12, 4), (-2, 3), (2, 12)]
    sizes = np.concatenate([2.0 ** random.uniform(*span, 60) for span in exponents])
    marks = [
        1,
        0.5,
        math.log(2) / 2,
        math.sqrt(2),
        math.sqrt(2) - 1,
        1 - math.sqrt(0.5),
        2**-10,
        1 / 64,
        63 / 64,
    ]
    marks += [math.pi / 4, math.pi / 2, math.pi, float(info.max), float(info.smallest_subnormal)]
    marks += [6381956970095103 * 2.0**797 if dtype is np.float64 else 16367173 * 2.0**72]
    marks = np.array(marks, dtype)
    x = np.concatenate([sizes.astype(dtype), marks, np.nextafter(marks, dtype(0))]).astype(float)
    return inside(name, np.concatenate([x, -x]))


def expected(name, x, slope):
    """The value and the sum of its terms' magnitudes."""
    terms = FUNCTIONS[name][1](mp.mpf(x)) if slope else [FUNCTIONS[name][0](mp.mpf(x))]
    return sum(terms), sum(map(abs, terms))


def balls(name, x, slope):
    oracle, params = oracle_of(name)
    if slope:
        found = PRECISE.map(oracle.derivative, x, np.ones_like(x), wrt=None, **params)[0]
    else:
        found = PRECISE.map(oracle.value, x, **params)
    return found.view(float).reshape(-1, 4).tolist()


def formula(name, x, slope):
    oracle, params = oracle_of(name)
    return oracle.derivative(x, x.like(1), wrt=None, **params)[0] if slope else oracle.value(x, **params)


@cache
def float_ball_kernel(name, slope):
    def body(x):
        found = formula(name, FloatBall(x[0]), slope)
        return [[found.mid], [found.doubt]]

    return Kernel(name, [Slot("f64")], body)


def float_balls(name, x, slope):
    mid, radius = np.empty_like(x), np.empty_like(x)
    machine("cpu").map(float_ball_kernel(name, slope), [x], [mid, radius])
    return zip(mid.tolist(), radius.tolist(), strict=True)


def assert_balls_hold(name, x):
    for slope in (False, True):
        for at, (hi, lo, radius, exponent) in zip(x, balls(name, x, slope), strict=True):
            value, size = (mp.ldexp(y, -int(exponent)) if y else y for y in expected(name, at, slope))
            assert abs(value - hi - lo) <= radius + size * 2.0**-300, (at, slope)
            assert radius <= size * 2.0**-69, (at, slope)


def assert_roughs_hold(name, x):
    for slope in (False, True):
        for at, (mid, radius) in zip(x, float_balls(name, x, slope), strict=True):
            value, size = expected(name, at, slope)
            if 2.0**-500 < size < 2.0**500:
                assert abs(value - mid) <= radius <= size * 2.0**-40, (at, slope)
            elif size:  # saturated: on the right side of every format's range, and of zero
                assert (abs(mid) < 2.0**-480 if size < 1 else mid > 2.0**480) and mid * value > 0, (at, slope)


def assert_exacts_hold(name, x):
    for slope in (False, True):
        for at in x:
            value, size = expected(name, at, slope)
            if 2.0**-1000 / 2**1000 / mp.mpf(2) ** 14000 < size < mp.mpf(2) ** 16000:
                low, high = (
                    mp.mpf(y.numerator) / y.denominator for y in formula(name, Exact.of(at), slope).bounds()
                )
                assert low - size * 2.0**-300 <= value <= high + size * 2.0**-300, (at, slope)
                assert high - low <= size * 2.0**-160, (at, slope)


@each_function
def test_balls(name):
    assert_balls_hold(name, samples(name, np.float64))


@each_function
def test_roughs(name):
    assert_roughs_hold(name, samples(name, np.float32))


@each_function
def test_exacts(name):
    assert_exacts_hold(name, samples(name, np.float64)[::7].tolist())


@each_function
@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(x=st.floats(allow_nan=False) | st.floats(-40, 40), y=st.floats(width=32, allow_nan=False))
def test_any_input_is_enclosed(name, x, y):
    assert_balls_hold(name, inside(name, np.array([x])))
    assert_roughs_hold(name, inside(name, np.array([y])))
    assert_exacts_hold(name, inside(name, np.array([x])).tolist())


TINY, FAR = (2.0**-1074, 2.0**-700, 3 * 2.0**-250, 2.0**-70), (90.0, 700.0, 1e6, 1e308)


# The limit as a function of x, and the remainder's sign, from each function's series.
@pytest.mark.parametrize(
    ("name", "slope", "sizes", "side", "limit", "sign"),
    [
        ("exp", False, TINY, -1, lambda x: 1, -1),
        ("exp", True, TINY, 1, lambda x: 1, 1),
        ("log1p", False, TINY, 1, lambda x: x, -1),
        ("log1p", False, TINY, -1, lambda x: x, -1),
        ("log1p", True, TINY, 1, lambda x: 1, -1),
        ("sin", False, TINY, -1, lambda x: x, 1),
        ("sin", True, TINY, 1, lambda x: 1, -1),
        ("cos", False, TINY, 1, lambda x: 1, -1),
        ("cos", True, TINY, 1, lambda x: -x, 1),
        ("tanh", False, TINY, 1, lambda x: x, -1),
        ("tanh", True, TINY, 1, lambda x: 1, -1),
        ("tanh", False, FAR, -1, lambda x: -1, 1),
        ("sigmoid", False, TINY, -1, lambda x: Fraction(1, 2), -1),
        ("sigmoid", True, TINY, 1, lambda x: Fraction(1, 4), -1),
        ("sigmoid", False, FAR, 1, lambda x: 1, -1),
        ("softplus", False, FAR, 1, lambda x: x, 1),
        ("softplus", True, FAR, 1, lambda x: 1, -1),
        *[
            row
            for name in ("silu", "gelu none", "gelu tanh")
            for row in [
                (name, False, TINY, -1, lambda x: x / 2, 1),
                (name, True, TINY, -1, lambda x: Fraction(1, 2), -1),
                (name, False, FAR, 1, lambda x: x, -1),
                (name, True, FAR, 1, lambda x: 1, 1),
                (name, False, FAR, -1, lambda x: 0, -1),
            ]
        ],
    ],
)
def test_a_remainder_keeps_its_sign(name, slope, sizes, side, limit, sign):
    x = side * np.array(sizes)
    for at, (hi, lo, radius, exponent) in zip(x.tolist(), balls(name, x, slope), strict=True):
        rest = Fraction(hi) + Fraction(lo) - limit(Fraction(at)) / Fraction(2) ** int(exponent)
        assert sign * rest > radius, at
        assert (formula(name, Exact.of(at), slope) - limit(Fraction(at))).sign() == sign, at


inf, nan = math.inf, math.nan
SPECIAL = {  # at 0, -0, inf and -inf
    "exp": (1, 1, inf, 0),
    "log": (-inf, -inf, inf, nan),
    "log1p": (0, -0.0, inf, nan),
    "sin": (0, -0.0, nan, nan),
    "cos": (1, 1, nan, nan),
    "tanh": (0, -0.0, 1, -1),
    "sigmoid": (0.5, 0.5, 1, 0),
    "softplus": (None, None, inf, 0),
    **dict.fromkeys(("silu", "gelu none", "gelu tanh"), (0, -0.0, inf, -0.0)),
}
EDGES = {"log": [(1, 0), (-1, nan), (-1e-30, nan)], "log1p": [(-1, -inf), (-1.5, nan)]}


@each_function
def test_special_values_are_exact(name):
    pairs = [*zip((0, -0.0, inf, -inf, nan), (*SPECIAL[name], nan), strict=True), *EDGES.get(name, ())]
    x, wanted = np.array([pair for pair in pairs if pair[1] is not None], float).T.copy()
    rows = zip(x.tolist(), wanted.tolist(), balls(name, x, False), float_balls(name, x, False), strict=True)
    for at, want, (hi, lo, radius, exponent), (mid, _) in rows:
        exact = formula(name, Exact.of(at), False)
        assert exact.rest is None and (lo, radius) == (0, 0), at
        ball = math.ldexp(hi, int(exponent)) if hi else hi
        assert repr(float(exact.rational)) == repr(ball) == repr(want), at
        assert repr(mid) == repr(want) or (want and mid == pytest.approx(want, rel=1e-13)), at
