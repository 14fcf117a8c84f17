"""The engine's elementary functions keep their promises, on the CPU and in the CUDA simulator."""

import math
import os
import runpy
import subprocess
import sys
from pathlib import Path

import mpmath
import numpy as np
import pytest
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.plan import plan
from lastbit.checks.settings import Settings
from lastbit.core.call import Call
from lastbit.core.compile.kernel import Kernel, Slot
from lastbit.core.formats import BF16, F16, F32, F64
from lastbit.core.targets.select import machine
from lastbit.engine.api import apply, jvp, vjp
from lastbit.engine.functions import coefficients
from lastbit.engine.functions.exponential import exp
from lastbit.engine.functions.pieces import FACTOR_LIMIT
from lastbit.engine.words import Scaled
from shortcuts import check_calls, run_check

NAMES = ("exp", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "softplus", "silu", "gelu")
ACTIVATIONS = [("silu", {}), ("gelu", {"approximate": "none"}), ("gelu", {"approximate": "tanh"})]


def results(op, dtypes, settings):
    found = [
        run_check(Engine("cpu"), check, settings) for check in plan([op], dtypes, ["forward", "jvp"], {})
    ]
    assert [(r.dtype, r.mode, r.params, r.worst) for r in found if r.verdict != "pass"] == []
    return found


def test_the_coefficients_are_current():
    script = runpy.run_path(str(Path(__file__).parents[3] / "scripts/coefficients.py"))
    assert script["source"]() == Path(coefficients.__file__).read_text()


@pytest.mark.parametrize("op", NAMES)
def test_every_narrow_input(op):
    for r in results(op, ["e4m3", "e5m2", "bf16", "f16"], Settings(exhaustive=True)):
        assert r.budget == (0.5 if r.mode == "forward" else 0.501)
        assert r.count + r.unspecified >= (2**8 if "float8" in r.dtype else 2**16)


@pytest.mark.parametrize("op", NAMES)
def test_every_class_of_wider_input(op):
    for r in results(op, ["f32", "f64"], Settings()):
        assert r.budget == {"float32": 1, "float64": 2}[r.dtype]


@pytest.mark.parametrize("op", ["tanh", "sigmoid", "softplus", "silu", "gelu"])
def test_the_pieces_reach_as_far_as_their_largest_tangent(op):
    x = np.concatenate([np.linspace(-140, 140, 20_001), np.linspace(-17, -10, 20_001)], dtype=np.float32)
    t = np.full_like(x, FACTOR_LIMIT * (1 - 2.0**-24))
    for check in plan([op], ["f32"], ["jvp"], {}):
        call = Call(op, F32, "jvp", (x,), check.params, (t,))
        assert check_calls(Engine("cpu"), check, Settings(), [call]).verdict == "pass"


@pytest.mark.parametrize("op", [*NAMES, "sqrt", "rsqrt"])
def test_float64_where_its_formulas_meet(op):
    """The ends of each short formula, of the table's steps and of gelu's pieces, at tangents of any size."""
    ends = [20, 27.9, 28, 56, 300, 600, 700, 750, 1500, 2.0**126, 2.0**-126, 0.5 + 2.0**-19, 1.5 + 2.0**-19]
    steps = np.arange(1, 36) * math.log(2) / 64
    pieces = [odd * 2.0**k - 2 for odd in (9, 11, 13, 15) for k in range(-2, 2)]
    x = np.outer([*ends, *steps, *pieces], 1 + np.array([-1e-3, -(2.0**-52), 0, 2.0**-52, 1e-3]))
    x, t = np.meshgrid([x, -x], [1.999, -(2.0**-1021), 5e-324, 1.9 * 2.0**963, 1.7e308, 0])
    x, t = x.ravel(), t.ravel()
    for check in plan([op], ["f64"], ["forward", "jvp"], {}):
        call = Call(op, F64, check.mode, (x,), check.params, (t,) if check.mode == "jvp" else ())
        assert check_calls(Engine("cpu"), check, Settings(), [call]).verdict == "pass"


@pytest.mark.parametrize("fmt", [BF16, F16, F32, F64])
@pytest.mark.parametrize(("op", "params"), ACTIVATIONS)
def test_an_activation_has_the_sign_of_its_input(op, params, fmt):
    x = np.array([-0.0, -fmt.tiny, -20, -200, -fmt.largest, -np.inf, 0, fmt.tiny]).astype(fmt.dtype)
    assert np.signbit(apply(op, x, **params)).tolist() == [True] * 6 + [False] * 2


@pytest.mark.parametrize("fmt", [BF16, F16, F32, F64])
@pytest.mark.parametrize("op", NAMES)
def test_derivatives_pass_nan_on(op, fmt):
    x, t = np.array([[np.nan, 0.5], [1, np.nan]]).astype(fmt.dtype)
    assert np.isnan(jvp(op, (x,), (t,))).all()


@pytest.mark.parametrize("fmt", [BF16, F32, F64])
def test_layouts_and_modes_give_the_same_bits(fmt):
    x, t = np.random.default_rng(0).normal(0, 4, (2, 67, 131)).astype(fmt.dtype)
    want = apply("gelu", x)
    assert apply("gelu", x.T[::-1]).tobytes() == want.T[::-1].tobytes()
    assert vjp("gelu", (x,), t)[0].tobytes() == jvp("gelu", (x,), (t,)).tobytes()
    assert vjp("gelu", (x,), t, needs=[False])[0].shape == (0,)
    assert apply("gelu", x, out=x).tobytes() == want.tobytes()


def test_exp_with_an_exponent_of_its_own():
    x = np.array([-1e6, -745.3, -1e-300, 0, 0.3, 710, 99999.5, -np.inf, np.inf, np.nan])
    fields = [np.empty_like(x) for _ in range(3)]
    kernel = Kernel("exp", [Slot("f64")], lambda x: [[y] for y in exp(Scaled.of(x[0])).fields])
    machine("cpu").map(kernel, [x], fields)
    with mpmath.workprec(200):
        for at, hi, lo, exponent in zip(x[:-3].tolist(), *(y.tolist() for y in fields), strict=False):
            assert abs(mpmath.ldexp(mpmath.mpf(hi) + lo, int(exponent)) / mpmath.exp(at) - 1) < 2.0**-58
    assert fields[0][-3:].tolist() == pytest.approx([0, math.inf, math.nan], nan_ok=True)


SIMULATED = f"""
import numpy as np
from lastbit.core.formats import BF16, E4M3, F32, F64
from lastbit.engine.api import apply, jvp

for op in {(*NAMES, "sqrt", "rsqrt")}:
    for fmt in (F32, F64, BF16, E4M3) if op == "exp" else (F32, F64):
        x, t = np.array([[0.3, -13.5, 120, 1e30, np.nan], [1, 2, 1e-30, 1e35, 1]]).astype(fmt.dtype)
        for run in (lambda on: apply(op, x, target=on), lambda on: jvp(op, (x,), (t,), target=on)):
            np.testing.assert_array_equal(run("cuda").astype(float), run("cpu").astype(float), op)
"""


def test_the_simulator_agrees_with_the_cpu():
    pytest.importorskip("numba_cuda")
    subprocess.run(
        [sys.executable, "-c", SIMULATED], env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, check=True
    )
