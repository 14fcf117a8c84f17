"""A definition that cancels gets more precision, or no verdict. Expected values are from other formulas."""

import math

import lastbit
import mpmath
import numpy as np
import pytest
from lastbit.checks.adapters.load import wrap
from lastbit.checks.cases.shown import run_shown
from lastbit.checks.reference import register_reference
from lastbit.checks.settings import Settings
from lastbit.core.formats import F32, F64
from mpmath import erf, log, mp
from shortcuts import make_call


def shown(reference, x, fmt=F32, slope=False):
    """The verdict on a result of zero, and the exact value as it is shown."""
    one = [np.ones((), fmt.dtype)] if slope else ()
    call = make_call(
        register_reference(reference), fmt, "jvp" if slope else "forward", [np.array(x, fmt.dtype)], {}, one
    )
    impl = wrap(lambda x: np.zeros_like(x), jvp=lambda x, t: np.zeros_like(x[0]))
    run = next(run_shown(impl, call, Settings(), 1))
    return run.result.verdict, next(run.elements())[1].exact.text


def erfcx(x):
    """Laplace's continued fraction."""
    tail = x
    for k in range(40, 0, -1):
        tail = x + k / 2 / tail
    return 1 / (tail * math.sqrt(math.pi))


def scaled_erfc(x):
    return mp.exp(x * x) * (1 - mp.erf(x))


LOG_CDF = math.log(erfcx(40 / math.sqrt(2)) / 2) - 800
CANCELLING = [
    (scaled_erfc, 30, erfcx(30)),
    (lambda x: mp.log((1 + mp.erf(x / mp.sqrt(2))) / 2), -40, LOG_CDF),
    (lambda x: log((1 + erf(x / mpmath.sqrt(2))) / 2), -40, LOG_CDF),
    (lambda x: mp.exp(x * x) * mp.fsum([1, -mp.erf(x)]), 30, erfcx(30)),
    (lambda x: mp.exp(x * x) * mp.fdot([1, -1], [1, mp.erf(x)]), 30, erfcx(30)),
    (lambda x: mp.exp(x * x) * mp.fsub(1, mp.mpf(mp.erf(x))), 30, erfcx(30)),
    (lambda x: mp.exp(x * x) * max(1 - mp.erf(x), 0), 30, erfcx(30)),
    (lambda x: mp.exp(x * x) * mp.log(mp.erf(x)), 30, -erfcx(30)),  # no subtraction is written
    (lambda x: mp.exp(x) * mp.acos(mp.tanh(x)), 1000, 2),
    (lambda x: mp.exp(x) * mp.sqrt(1 - mp.tanh(x) ** 2), 1000, 2),
    (lambda x: mp.atanh(mp.tanh(x)), 2000, 2000),
    (lambda x: (1 + mp.exp(-x)) ** mp.exp(x), 500, math.e),
    (lambda x: mp.exp(-2 * x) / (1 - mp.tanh(x)), 1500, 0.5),
    (lambda x: (mp.exp(x) + 3) - mp.exp(x), 5000, 3),
    (lambda x: mp.exp(x) * mp.sin(mp.pi + mp.exp(-x)), 2000, -1),
    (lambda x: 5 if mp.tanh(x) < 1 else 7, 1000, 5),
    (lambda x: mp.floor(mp.tanh(x)) + 2, 1000, 2),
    (lambda x: int(mp.tanh(x)) + 2, 1000, 2),
    (lambda x: 3 if 1 - mp.erf(x) else 4, 30, 3),
    (lambda x: (mp.exp(x**9) - 1) / x**9, 2.0**-120, 1),
    (lambda x: mp.exp(x) * (mp.exp(1j * mp.exp(-x / 2)) - 1).real, 1000, -0.5),
]


@pytest.mark.parametrize("fmt", [F32, F64])
@pytest.mark.parametrize(("reference", "x", "value"), CANCELLING)
def test_the_precision_rises(reference, x, value, fmt):
    assert float(shown(reference, x, fmt)[1]) == pytest.approx(value, rel=1e-11)


def test_it_rises_for_a_slope_too():
    slope = 60 * erfcx(30) - 2 / math.sqrt(math.pi)
    assert float(shown(scaled_erfc, 30, slope=True)[1]) == pytest.approx(slope, rel=1e-11)


@pytest.mark.parametrize("slope", [False, True])
@pytest.mark.parametrize("reference", [scaled_erfc, lambda x: mp.log(1 - mp.tanh(x))])
def test_what_stays_open_shows_no_value(reference, slope):
    assert shown(reference, 1e6, slope=slope) == ("inconclusive", "unknown")


def test_an_open_element_makes_a_check_inconclusive():
    (result,) = lastbit.check(
        reference=lambda x: mp.log(1 - mp.tanh(x)),
        impl=lambda x: (math.log(2) - np.logaddexp(0, 2 * x.astype(float))).astype(x.dtype),
        dtype="f32",
        mode="forward",
        range=(1e3, 1e5),
        inputs=["wide"],
        samples=8,
    )
    assert (result.verdict, result.failures) == ("inconclusive", 0)
    assert result.unsettled


@pytest.mark.parametrize(
    ("reference", "x", "text"),
    [
        (lambda x: x - x, 0.1, "0"),
        (lambda x: max(x, 0), -3, "0"),
        (lambda x: mp.sin(x), 0, "0"),
        (lambda x: mp.exp(x) - 1, 0, "0"),
        (lambda x: mp.cosh(x) ** 2 - mp.sinh(x) ** 2 - 1, 3, "tiny"),
        (lambda x: 1 - mp.erf(x), 1e30, "tiny"),
        (lambda x: max(0.2 * x, 1) - 1, 5, "tiny"),
    ],
)
def test_a_zero_is_decided_at_a_low_precision(reference, x, text):
    used = []

    def noting(x):
        used.append(mp.prec)
        return reference(x)

    assert shown(noting, x) == ("pass", text)
    assert max(used) < 1000


def test_a_true_pole_is_still_unspecified():
    assert shown(lambda x: x / (mp.exp(x) - 1), 0) == ("pass", "nan")


def test_mpmath_is_left_as_it_was():
    def state():
        return [dict(vars(x)) for x in (mp, mpmath, mp.mpf, mp.constant)], erf

    before = state()
    shown(lambda x: erf(x), 1)
    assert state() == before
