"""Any expression in the three numbers encloses plain mpmath's value, or says that it does not know."""

import math
import random
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from lastbit.core.compile.kernel import Kernel, Slot, slot
from lastbit.core.compile.lanes import ordered
from lastbit.core.formats import F64, of
from lastbit.core.targets.select import machine
from lastbit.oracles.functions import primitives
from lastbit.oracles.numbers.exact import Exact, Undecided
from lastbit.oracles.numbers.float_ball import FloatBall
from lastbit.oracles.numbers.ordinary import Ordinary, holding
from lastbit.oracles.numbers.ordinary_words import OrdinaryWords
from lastbit.oracles.numbers.real import where
from lastbit.oracles.numbers.word_ball import Span, WordBall
from mpmath import MPContext

mp, finer = MPContext(), MPContext()
mp.prec, finer.prec = 2400, 3000  # a sum of two float64 is exact
inf, nan = math.inf, math.nan


class NoValue(Exception):
    """mpmath cannot say: a pole, whose sign it lacks, or an exponent too large to work with."""


def moderate(x):
    if abs(x) > 2**1100:
        raise NoValue
    return x


def quotient(_, a, b):
    if not b:
        raise NoValue
    return a / b


def logarithm(function, x, pole):
    if x == pole:
        raise NoValue
    return function(x) if x > pole else nan


def mills(c, a):
    if a > 2**40:  # Laplace's continued fraction
        rest = 0
        for n in range(60, 0, -1):
            rest = n / (a + rest)
        return 1 / (a + rest)
    with c.workprec(c.prec // 4):  # erfc is slow
        return c.ncdf(-a) / c.npdf(a)


# Each step on lastbit's numbers, and in an mpmath context.
STEPS = {
    "add": (lambda a, b: a + b, lambda _, a, b: a + b),
    "sub": (lambda a, b: a - b, lambda _, a, b: a - b),
    "mul": (lambda a, b: a * b, lambda _, a, b: a * b),
    "div": (lambda a, b: a / b, quotient),
    "above": (lambda a, b: where(a > b, a.like(1), 0), lambda c, a, b: c.mpf(a > b)),
    "max": (lambda a, b: where(a < b, b, a), lambda _, a, b: max(a, b)),
    "both": (
        lambda a, b: where((a > 0) & ~(b > 1) | a.iszero(), a, b),
        lambda _, a, b: a if (a > 0 and not b > 1) or a == 0 else b,
    ),
    "sqrt": (lambda x: x.sqrt(), lambda c, x: c.sqrt(x) if x >= 0 else nan),
    "exp": (primitives.exp, lambda c, x: c.exp(moderate(x))),
    "expm1": (lambda x: primitives.exponential(x)[1], lambda c, x: c.expm1(moderate(x))),
    "log": (primitives.log, lambda c, x: logarithm(c.log, x, 0)),
    "log1p": (primitives.log1p, lambda c, x: logarithm(c.log1p, x, -1)),
    "sin": (primitives.sin, lambda c, x: c.sin(moderate(x))),
    "cos": (lambda x: primitives.sin(x, 1), lambda c, x: c.cos(moderate(x))),
    "mills": (lambda x: primitives.mills(abs(x)), lambda c, x: mills(c, abs(x))),
}
BINARY, UNARY = list(STEPS)[:7], list(STEPS)[7:]


def ours(tree, inputs):
    """A tree is an input's position, or a step's name and its operands."""
    return inputs[tree] if isinstance(tree, int) else STEPS[tree[0]][0](*(ours(x, inputs) for x in tree[1:]))


def plain(tree, inputs, context=mp):
    if isinstance(tree, int):
        return context.mpf(inputs[tree])
    operands = [plain(x, inputs, context) for x in tree[1:]]
    if any(x != x for x in operands):
        raise NoValue
    return STEPS[tree[0]][1](context, *operands)


@cache
def kernel(tree):
    """Each input is a double word. A `FloatBall` takes its high word."""

    def body(*words):
        fast = ours(tree, [FloatBall(hi) for hi, _ in words])
        return [[fast.mid, fast.doubt], ours(tree, [WordBall.of(*x) for x in words]).fields]

    return Kernel("an expression", [Slot("f64", 2)] * 3, body)


def balls(tree, rows, lows=0.0):
    """For each row of inputs, the (midpoint, radius) of a `FloatBall` and of a `WordBall`."""
    words = np.zeros((3, len(rows), 2))
    words[: len(rows[0]), :, 0], words[0, :, 1] = np.transpose(rows), lows
    fast, precise = np.empty((len(rows), 2)), np.empty((len(rows), 4))
    machine("cpu").map(
        kernel(tree),
        [x.view("V16")[:, 0] for x in words],
        [fast.view("V16")[:, 0], precise.view("V32")[:, 0]],
    )
    for (mid, reach), (hi, lo, radius, exponent) in zip(fast.tolist(), precise.tolist(), strict=True):
        word = [mp.ldexp(x, int(exponent)) for x in (mp.mpf(hi) + lo, radius)] if hi == hi else [nan, radius]
        yield (mp.mpf(mid), mp.mpf(reach)), tuple(word)


def exact(tree, row):
    with suppress(Undecided):
        found = ours(tree, [Exact.of(x) for x in row])
        if found.special:
            return mp.mpf(found.rational), 0
        rational = mp.mpf(found.rational.numerator) / found.rational.denominator
        low, high = (0, 0) if found.rest is None else map(mp.make_mpf, found.rest._mpi_)
        return rational + (low + high) / 2, (high - low) / 2
    return nan, inf


def encloses(ball, value):
    mid, radius = ball
    if radius == inf or value != value:
        return radius == inf or mid != mid
    return abs(value - mid) <= radius + abs(value) * mp.ldexp(1, -400)


def numbers(rng, count):
    """Full-width floats of every size, and simple ones, whose sums and quotients cancel."""
    spans = [(-2, 3), (-2, 3), (-12, 12), (-80, 80), (-1074, 1023.9)]
    simple = [0, 0.5, 1, 1, 2, 3, 2.0**-70, 2.0**-140, 2.0**-500, 2.0**600, 450, 500, 745, 40000, math.pi]
    sizes = [
        rng.choice(simple) if rng.random() < 0.3 else 2 ** rng.uniform(*rng.choice(spans))
        for _ in range(count)
    ]
    return [float(x * rng.choice([1, 1, -1])) for x in sizes]


def expression(rng, steps):
    if not steps:
        return rng.randrange(3)
    if rng.random() < 0.4:
        return rng.choice(UNARY), expression(rng, steps - 1)
    left = rng.randrange(steps)
    return rng.choice(BINARY), expression(rng, left), expression(rng, steps - 1 - left)


@settings(derandomize=True, database=None, deadline=None, max_examples=14, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_random_expressions_are_enclosed(seed):
    rng = random.Random(seed)
    tree, rows = expression(rng, rng.randint(3, 6)), [numbers(rng, 3) for _ in range(80)]
    for row, found in zip(rows, balls(tree, rows), strict=True):
        with suppress(NoValue):
            value, again = plain(tree, row), plain(tree, row, finer)
            if value != value or abs(value - again) <= abs(value) * mp.ldexp(1, -420):
                for name, ball in zip(("float", "word", "exact"), (*found, exact(tree, row)), strict=True):
                    assert encloses(ball, value) or lost(tree, row), (name, tree, row)


def ordinary_balls(tree, rows):
    """For each row of inputs, an ordinary number as (midpoint, radius); None if it assumes too much."""
    fmt = of(rows.dtype)

    def body(*inputs):
        found = ours(tree, [(OrdinaryWords if fmt is F64 else Ordinary).of(x, fmt) for (x,) in inputs])
        low = found.rest.mid if fmt is F64 else found.mid.like(0)
        return [[found.mid], [low], [found.ball.doubt], [holding(found).to("u8")]]

    found = [np.empty(len(rows), kind) for kind in (float, float, float, bool)]
    machine("cpu").map(Kernel("an expression", [slot(fmt)] * 3, body), list(rows.T), found)
    columns = zip(*(x.tolist() for x in found), strict=True)
    return [(mp.mpf(mid) + low, mp.mpf(radius)) if holds else None for mid, low, radius, holds in columns]


CANCELLING = "sub", ("mul", ("div", 0, 1), 1), 0  # zero, but for its roundings
ORDINARY = [
    *(expression(random.Random(seed), 3 + seed % 4) for seed in range(6)),
    ("mul", ("add", CANCELLING, 2), ("add", CANCELLING, 2)),
    ("div", ("add", CANCELLING, 1), ("add", CANCELLING, 2)),
    ("above", ("add", CANCELLING, 2), 1),
    ("div", 1, ("add", CANCELLING, 2)),
    ("log", ("add", CANCELLING, 2)),
    ("sqrt", ("add", CANCELLING, 2)),
]


@pytest.mark.parametrize("tree", [*ORDINARY, "powers"], ids=range(len(ORDINARY) + 1))
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_ordinary_number_encloses_wherever_its_assumptions_hold(tree, dtype):
    tree, rng = ("div", eighth_power(0), eighth_power(1)) if tree == "powers" else tree, random.Random(0)
    with np.errstate(over="ignore"):
        rows = np.array(
            [[*numbers(rng, 2), rng.choice([*numbers(rng, 6), nan, 1e-17, 1e-6, 1e-6])] for _ in range(90)],
            dtype,
        )
    found = zip(rows.tolist(), ordinary_balls(tree, rows), strict=True)
    for row, (mid, radius) in (known := [(row, ball) for row, ball in found if ball]):
        value = plain(tree, row)  # which must have one
        assert abs(value - mid) <= radius + mp.ldexp(1, -2000) < inf, (tree, row)
    assert known


def lost(tree, row):
    """Whether mpmath may have dropped a whole term at some step, as it does in 1 + e^-40000."""
    if isinstance(tree, int):
        return False
    name, operands = tree[0], [plain(x, row) for x in tree[1:]]
    sizes = [mp.mag(x) for x in operands if x] or [0]
    return (
        (name in ("add", "sub") and max(sizes) - min(sizes) > 2200)
        or (name in UNARY and name not in ("sqrt", "log") and sizes[0] < -1100)
        or (name == "expm1" and operands[0] < -1500)
        or any(lost(x, row) for x in tree[1:])
    )


def eighth_power(x):
    for _ in range(3):
        x = "mul", x, x
    return x


SOFTMAX = "div", ("exp", 0), ("add", ("exp", 0), ("exp", 1))


@pytest.mark.parametrize(
    ("tree", "row", "value", "knowing"),
    [
        (SOFTMAX, [40000, 40010], 1 / (1 + mp.exp(10)), "word exact"),
        (SOFTMAX, [2.0**40, 2.0**40 + 10], 1 / (1 + mp.exp(10)), "exact"),
        (SOFTMAX, [-(2.0**40), 10 - 2.0**40], 1 / (1 + mp.exp(10)), "exact"),
        (("mul", ("exp", 0), ("exp", 1)), [500, -450], mp.exp(50), "float word exact"),
        (("above", ("add", 0, 1), 0), [1, 2.0**-70], 1, "word exact"),
        (("above", ("add", 0, 1), 0), [1, 2.0**-700], 1, "exact"),
        (("div", eighth_power(0), eighth_power(1)), [2.0**-140] * 2, 1, "word exact"),
        (("div", eighth_power(0), eighth_power(1)), [2.0**140] * 2, 1, "word exact"),
        (("sin", ("mul", 0, 1)), [1.1, 2.3], mp.sin(mp.mpf(1.1) * 2.3), "float word exact"),
        (("sin", ("mul", 0, 1)), [1.1e100, 2.3e100], mp.sin(mp.mpf(1.1e100) * 2.3e100), "word exact"),
        (("sub", ("add", 0, 1), 0), [1, 2.0**-700], mp.ldexp(1, -700), "exact"),
        (("div", 1, ("mul", 0, 0)), [2.0**600, 2.0**1000], mp.ldexp(1, -200), "word exact"),
    ],
)
def test_expressions_that_leave_the_range_or_the_precision(tree, row, value, knowing):
    row = list(map(float, row))
    found = (*next(balls(tree, [row])), exact(tree, row))
    for name, ball in zip(("float", "word", "exact"), found, strict=True):
        assert encloses(ball, value), name
        assert name not in knowing or ball[1] < abs(value) * 2.0**-40, name


HARD = [5e-324, 1e-310, 2.0**-1022, 1.7976931348623157e308, 6381956970095103 * 2.0**797, 1 - 2.0**-53]
HARD += [1 + 2.0**-52, 255.9, 256.0, 256.1, 600.0, 708.0, 709.7, 744.0, 800.0]


@pytest.mark.parametrize("name", [*UNARY, "div"])
def test_midpoints_are_accurate_over_the_whole_range(name):
    rng = random.Random(name)
    tree = (name, 0, 1) if name == "div" else (name, 0)
    highs = [*numbers(rng, 150), *HARD, *(-x for x in HARD), *(rng.uniform(-750, 750) for _ in range(20))]
    rows = list(zip(highs, numbers(rng, len(highs)), strict=True))
    lows = [math.ulp(x) * rng.uniform(-0.25, 0.25) * rng.choice([0, 1, 1, 2.0**-300]) for x in highs]
    for (x, y), low, (fast, precise) in zip(rows, lows, balls(tree, rows, lows), strict=True):
        with suppress(NoValue):
            for at, ball, bits in ((x, fast, 43), (mp.mpf(x) + low, precise, 89)):
                value = plain(tree, [at, y])
                assert encloses(ball, value), (x, low, bits)
                if value != value:
                    assert ball[0] != ball[0], (x, low, bits)
                elif abs(value) >= 2**1024:
                    assert ball[0] / value > 0.99, (x, low, bits)
                else:
                    slack = mp.ldexp(abs(value), -bits) + 5e-324
                    assert abs(ball[0] - value) <= slack, (x, low, bits)
                    assert ball[1] <= 16 * slack + 2.0**-998, (x, low, bits)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [  # at 0, inf, -inf and NaN
        ("sqrt", (0, inf, nan, nan)),
        ("exp", (1, inf, 0, nan)),
        ("expm1", (0, inf, -1, nan)),
        ("log", (-inf, inf, nan, nan)),
        ("log1p", (0, inf, nan, nan)),
        ("sin", (0, nan, nan, nan)),
        ("cos", (1, nan, nan, nan)),
        ("mills", (math.sqrt(math.pi / 2), 0, 0, nan)),
    ],
)
def test_special_arguments_give_certain_results(name, wanted):
    rows = [[0.0], [inf], [-inf], [nan]]
    for row, want, found in zip(rows, wanted, balls((name, 0), rows), strict=True):
        for mid, radius in (*found, exact((name, 0), row)):
            assert float(mid) == pytest.approx(want, rel=1e-13, abs=0, nan_ok=True), row
            assert radius <= (1e-12 if want and math.isfinite(want) else 0), row


@pytest.mark.parametrize("name", STEPS)
def test_no_midpoint_depends_on_a_radius(name):
    tree = (name, ("add", 0, 1), ("mul", 0, 1))[: 3 if name in BINARY else 2]
    inputs = [Slot("f64", 4).placeholders(k) for k in range(2)]
    fast = ours(tree, [FloatBall(hi, radius) for hi, _, radius, _ in inputs])
    word = ours(tree, [WordBall(Span(*fields[:3]), fields[3]) for fields in inputs])
    needed = ordered([fast.mid, *word.span.filled()[:2], word.exponent], rare=True)
    assert {node.detail[1] for node in needed if node.op == "argument"} == {0, 1, 3}
