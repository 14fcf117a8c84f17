"""Ops defined by a user's function in mpmath."""

import math
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from lastbit.checks.adapters.load import wrap
from lastbit.checks.cases.shown import run_shown
from lastbit.checks.plan import plan
from lastbit.checks.reference import register_reference
from lastbit.checks.settings import Settings
from lastbit.cli.main import main
from lastbit.core.errors import InputError
from lastbit.core.formats import F64
from lastbit.core.ops import SIGNATURES
from mpmath import mp, mpf
from shortcuts import make_call, run_check

SOURCE = """
import numpy as np
from mpmath import mp

def growth(x, rate=0.5):
    return mp.exp(rate * x) - 1

def naive(x, rate):
    return np.exp(rate * x) - 1

def careful(x, rate):
    return np.expm1(rate * x.astype(float)).astype(x.dtype)

def rms_norm(gain, row: list):
    return [gain * x / mp.sqrt(mp.fdot(row, row) / len(row)) for x in row]
"""
LOW_ROOT = mp.sqrt(2)


def check(reference, kernel, dtype="f32", mode="forward", vjp=None, **options):
    (planned,) = plan([register_reference(reference)], [dtype], [mode])
    with np.errstate(all="ignore"):
        return run_check(wrap(kernel, vjp=vjp), planned, Settings(**options))


def exact(reference, *inputs, tangents=(), grad=None, **params):
    """The exact values that a check would use, rounded to float64; NaN where none is specified."""
    mode = "jvp" if tangents else "forward" if grad is None else "vjp"
    call = make_call(register_reference(reference), F64, mode, inputs, params, tangents, grad)
    shaped = (lambda *_: np.zeros(np.shape(grad))) if mode == "vjp" else (lambda *x: np.zeros(shape(call)))
    impl = wrap(shaped, jvp=lambda x, _: shaped(*x), vjp=lambda x, *_: [np.zeros_like(y) for y in x])
    return [
        np.uint64(int(w.exact.bits, 16)).view(float)
        for _, w in next(run_shown(impl, call, Settings(), 99)).elements()
    ]


def shape(call):
    return SIGNATURES[call.op].out_shapes([x.shape for x in call.inputs], call.params)[0]


def scaled(x, weight, gain=2.0):
    return gain * x * weight


@pytest.mark.parametrize(
    ("reference", "x", "value"),
    [
        (lambda x: mp.exp(x) - 1, 1e-300, 1e-300),
        (lambda x: x / (mp.exp(x) - 1), 1e-300, 1),
        (lambda x: 1 - mp.tanh(x), 300.0, 2 * math.exp(-600)),
        (lambda x: mp.log(1 + mp.exp(x)), -700.0, math.exp(-700)),
        (lambda x: (mp.cos(x) - 1 + x**2 / 2) / x**4, 1e-200, 1 / 24),
        (lambda x: mp.cosh(x) ** 2 - mp.sinh(x) ** 2, 400.0, 1),
        (lambda x: x - 0.1, 0.1, 2.0**-55 / 5),  # the float is 0.1 + 2^-55 / 5
    ],
)
def test_cancellation_in_a_definition_loses_nothing(reference, x, value):
    assert exact(reference, x) == [pytest.approx(value, rel=1e-15, abs=0)]


def test_derivatives_hold_in_the_tails():
    assert exact(lambda x: mp.tanh(x), 300.0, grad=1.0) == [
        pytest.approx(4 * math.exp(-600), rel=1e-15, abs=0)
    ]
    assert exact(lambda a, b: a / b, 3.0, 2.0, tangents=(1.0, 8.0)) == [0.5 - 6]
    assert exact(lambda x: (x - 1) ** 3, 1.0, grad=1.0) == [0]


def test_inputs_broadcast_and_their_gradients_sum():
    x, weight = np.array([[1.0, 2], [3, 4]]), np.array([5.0, 7])
    assert exact(scaled, x, weight, gain="0.5") == [2.5, 7, 7.5, 14]
    assert exact(scaled, x, weight, grad=np.array([[1.0, 0], [1, 1]])) == [10, 0, 10, 14, 8, 8]


@pytest.mark.parametrize(
    ("reference", "x", "grad"),
    [
        (lambda x: mp.sqrt(x), -1.0, None),
        (lambda x: 1 / x, 0.0, None),
        (lambda x: mp.gamma(x), -2.0, None),
        (lambda x: mp.atan(x), math.inf, None),
        (lambda x: mp.floor(x), 2.0, 1.0),
        (lambda x: mp.sign(x), 0.0, 1.0),
        (lambda x: mp.sqrt(x), 0.0, 1.0),
    ],
)
def test_what_is_not_defined_is_unspecified(reference, x, grad):
    assert np.isnan(exact(reference, x, grad=grad)).all()


def sets_precision(x):
    mp.dps = 15
    return mp.exp(x)


def exp(x):
    return mp.exp(x)


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x: x * math.pi, r"test_reference.py, line \d+: the float 3.14159"),
        (lambda x: x ** (1 / 3), "only 53 bits"),
        (lambda x: x / mp.sqrt(math.e), "only 53 bits"),
        (lambda x: mp.fsum(y for y in (x, math.pi)), "only 53 bits"),
        (lambda x: mp.ncdf(x, sigma=math.e), "only 53 bits"),
        (lambda x: x * math.exp(x), "becomes a float"),
        (lambda x: x / LOW_ROOT, "LOW_ROOT"),
        (sets_precision, "precision"),
        (lambda x: sum(x), "--like"),
        (lambda x: [x, x], "one number"),
        (lambda x: x.nothing, "AttributeError"),
        (lambda x: x / 0, "ZeroDivisionError"),
        (lambda x: None, "returned None"),
        (lambda *x: 1, "positional"),
        (exp, "has its own exp"),
        ("ref.py", "FILE.py:NAME"),
    ],
)
def test_a_doubtful_definition_is_refused(reference, words):
    with pytest.raises(InputError, match=words):
        register_reference(reference)
    assert (mp.prec, float(mpf(0.1))) == (53, 0.1)


def test_mpmaths_own_floats_are_not_refused():
    assert exact(lambda x: mp.lambertw(x), 3 * math.exp(3)) == [pytest.approx(3, rel=1e-15)]
    assert exact(lambda x: mp.erfinv(x), math.erf(0.5)) == [pytest.approx(0.5, rel=1e-15)]


@pytest.mark.parametrize("dtype", ["bf16", "f32", "f64"])
def test_the_formula_that_defines_an_op_fails_as_its_kernel(dtype):
    def widened(kernel):
        return lambda x: kernel(x.astype(float)).astype(x.dtype)

    assert check(lambda x: mp.exp(x) - 1, widened(np.expm1), dtype).verdict == "pass"
    assert check(lambda x: mp.exp(x) - 1, widened(lambda x: np.exp(x) - 1), dtype).verdict == "fail"


def test_a_gradient_that_cancels_fails():
    def verdict(slope):
        rule = lambda x, grad, out: grad * slope(x[0], out)  # noqa: E731
        return check(lambda x: mp.tanh(x), np.tanh, mode="vjp", vjp=rule, inputs=("typical",)).verdict

    assert verdict(lambda x, out: 1 / np.cosh(x) ** 2) == "pass"
    assert verdict(lambda x, out: 1 - out * out) == "fail"


def test_nothing_defined_is_no_pass():
    assert check(lambda x: mp.log(x), np.log, range=(-2, -1)).verdict == "inconclusive"


def test_every_input_of_a_narrow_format():
    result = check(lambda x: x / 2, lambda x: x / x.dtype.type(2), "e5m2", exhaustive=True, max_ulp=0.5)
    assert (result.verdict, result.count, result.unspecified) == ("pass", 248, 8)
    with pytest.raises(InputError, match=r"limit is 2\^20"):
        check(lambda x: x / 2, np.sin, exhaustive=True)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ref.py").write_text(SOURCE)

    def run(line):
        return main(shlex.split(line)), "".join(capsys.readouterr())

    return run


def test_a_failure_is_saved_and_replayed(cli):
    reference = "--reference ref.py:growth"
    status, text = cli(
        f"check {reference} --impl ref.py:naive --dtype f32 --inputs hard --save-cases saved.yaml"
    )
    assert status == 1
    assert cli(re.search("replay +lastbit (run .*)", text)[1])[0] == 1
    assert cli(f"validate saved.yaml {reference} --impl ref.py:naive")[0] == 1
    assert cli(f"validate saved.yaml {reference} --impl ref.py:careful")[0] == 0


def test_a_function_of_rows_is_sent_to_like(cli):
    status, text = cli("check --reference ref.py:rms_norm --impl ref.py:naive")
    assert status == 2 and "the argument row of the reference rms_norm" in text
    assert "lastbit check --like ref.py:rms_norm --impl mine.py:fused --args mine.py:example" in text
    assert "lastbit validate FILE --like ref.py:rms_norm" in text


@pytest.mark.parametrize("annotation", [list, list[mpf], "list", "list[mpf]"])
def test_so_is_every_spelling_of_a_list(annotation):
    def first(values: annotation):
        return values

    with pytest.raises(InputError, match="the argument values"):
        register_reference(first)


def test_the_engine_says_that_it_lacks_the_op(cli):
    status, text = cli("check --reference ref.py:growth")
    assert status == 2
    assert "--impl" in text


def test_a_files_constants_are_worked_out_at_a_high_precision(tmp_path):
    (path := tmp_path / "root.py").write_text(
        "from mpmath import mp\nR = mp.sqrt(2)\ndef gap(x): return x - R\n"
    )
    assert exact(f"{path}:gap", math.sqrt(2)) == [pytest.approx(9.667293313452913e-17, rel=1e-15, abs=0)]


@pytest.mark.parametrize(
    ("source", "words"), [("1 / 0", "ZeroDivisionError"), ("import os\ndef f(x): os._exit(3)", "status 3")]
)
def test_a_broken_file_is_bad_input(tmp_path, source, words):
    (path := tmp_path / "broken.py").write_text(source)
    with pytest.raises(InputError, match=words):
        register_reference(f"{path}:f")
