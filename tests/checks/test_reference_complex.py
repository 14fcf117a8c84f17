"""Complex definitions for `--reference`. Expected values come from cmath and from series."""

import cmath
import math

import lastbit
import numpy as np
import pytest
from lastbit.checks.plan import plan
from lastbit.checks.reference import register_reference
from lastbit.cli.main import main
from lastbit.core.errors import InputError
from mpmath import mp

pytestmark = pytest.mark.usefixtures("references_remembered")

SOURCE = """
import numpy as np
from mpmath import mp

def clog1p(z):
    return mp.log(1 + z)

def naive(z):
    return np.log(1 + z)

def series(z):
    return z - z * z / 2
"""


def quiet(function):
    return np.errstate(all="ignore")(lambda *args: np.asarray(function(*args)))


def in_double(function, *arrays):
    with np.errstate(all="ignore"):
        return np.asarray(function(*(x.astype(complex) for x in arrays))).astype(arrays[0].dtype)


def verdict(reference, kernel, dtype="complex64", mode="forward", **options):
    (result,) = lastbit.check(reference=reference, impl=quiet(kernel), dtype=dtype, mode=mode, **options)
    return result.verdict


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """`lastbit run` of the function `f`, on a kernel that gives `value` whatever its input."""
    monkeypatch.chdir(tmp_path)

    def status(formula, z, value):
        (tmp_path / "f.py").write_text(
            f"import numpy as np\nfrom mpmath import mp\ndef f(z): return {formula}\n"
            f"def kernel(z): return np.full_like(z, complex('{value}'))\n"
        )
        options = [
            "--reference",
            "f.py:f",
            "--impl",
            "f.py:kernel",
            "--dtype",
            "complex128",
            "--max-ulp",
            "4",
        ]
        return main(["run", "f", *options, "--", z]), capsys.readouterr().out

    return status


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_log1p_must_keep_a_tiny_real_part(dtype, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.py").write_text(SOURCE)
    line = ["run", "clog1p", "1e-18+1e-18j", "--reference", "k.py:clog1p", "--dtype", dtype, "--impl"]
    assert (main([*line, "k.py:naive"]), main([*line, "k.py:series"])) == (1, 0)

    there = {"dtype": dtype, "range": (1e-18, 1.0000002e-18), "inputs": "typical"}
    assert verdict(lambda z: mp.log(1 + z), lambda z: np.log(1 + z), **there) == "fail"
    assert verdict(lambda z: mp.log(1 + z), lambda z: z - z * z / 2, **there) == "pass"


def test_complex_dtypes_are_checked_only_when_named():
    name = register_reference(lambda z: z * z)
    assert {check.fmt.kind for check in plan([name])} == {"real"}
    assert [check.mode for check in plan([name], ["complex128"])] == ["forward", "jvp", "vjp"]


@pytest.mark.parametrize(
    ("formula", "z", "value"),
    [
        ("mp.exp(z) - 1", "1e-300+2e-300j", 1e-300 + 2e-300j),
        ("1 + 1j * mp.tan(1j * z)", "300+1j", 2 * cmath.exp(-600 - 2j)),
        # 1,300 bits cancel, and leave more than zero at every lower precision.
        ("1 + mp.exp(z * z) * (1 - mp.erf(z)) * z", "30+0j", 1 + 30 * 0.018795888861416751),
        ("mp.mpc(z.real, -z.imag) - 1 - 0.1j", "1-0.1j", 2.0**-55 / 5 * 1j),
        ("z + 0.1j", "0-0.1j", -(2.0**-55) / 5 * 1j),  # the float is 0.1 + 2^-55 / 5
        ("mp.sqrt(z)", "-4-1e-300j", -2j),
    ],
)
def test_cancellation_loses_nothing(run, formula, z, value):
    assert run(formula, z, value)[0] == 0
    assert run(formula, z, value * (1 + 1e-11))[0] == 1


def test_a_branch_cut_is_unspecified_but_its_end_is_not(run):
    assert all("unspecified" in run("mp.sqrt(z / 3)", "-12+0j", value)[1] for value in (2j, -2j))
    assert [run("mp.sqrt(z)", "0+0j", value)[0] for value in (0j, 1j)] == [0, 1]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_tail_has_its_condition(dtype):
    options = {"dtype": dtype, "inputs": "typical", "range": (-6, 6)}
    assert verdict(lambda z: mp.exp(-z * z), lambda z: np.exp(-z * z), **options) == "pass"
    assert verdict(lambda z: mp.exp(-z * z), lambda z: np.exp(-z * z), max_ulp=4, **options) == "fail"


def test_a_vjp_conjugates_only_by_convention():
    def judged(slope, **options):
        rule = lambda x, grad, out: in_double(lambda z, g: slope(z) * g, x[0], grad)  # noqa: E731
        return verdict(lambda z: mp.sin(z), np.sin, mode="vjp", vjp=rule, inputs="typical", **options)

    assert (judged(np.cos), judged(np.cos, allow="conjugate")) == ("pass", "fail")
    conjugated = lambda z: np.cos(z).conj()  # noqa: E731
    assert (judged(conjugated), judged(conjugated, allow="conjugate")) == ("fail", "pass")


@pytest.mark.parametrize("right", [True, False])
@pytest.mark.parametrize("mode", ["jvp", "vjp"])
def test_a_function_that_is_not_holomorphic(mode, right):
    """a conj(b), with the gradients of a broadcast. The wrong rules treat it as a b."""
    flip = np.conj if right else np.asarray

    def vjp(x, grad, out):
        terms = grad * x[1].conj(), flip(grad * x[0])
        return terms[0].sum(1, keepdims=True), terms[1].sum(0)

    rules = {"jvp": lambda x, t: t[0] * x[1].conj() + x[0] * flip(t[1]), "vjp": vjp}
    options = {"inputs": "typical", "shape": [(5, 1), (7,)], mode: rules[mode]}
    found = verdict(lambda a, b: a * mp.conj(b), lambda a, b: a * b.conj(), mode=mode, **options)
    assert found == ("pass" if right else "fail")


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda z: z if z > 0 else 0, "ordering"),
        (lambda z: z * cmath.exp(z) if z.imag else z, "becomes a float"),
        (lambda z: z * (math.pi * 1j) if z.imag else z, "only 53 bits"),
    ],
)
def test_a_doubtful_definition_is_refused(reference, words):
    with pytest.raises(InputError, match=words):
        verdict(reference, lambda z: z)
    assert complex(mp.mpc(1, 2) * 2) == 2 + 4j
