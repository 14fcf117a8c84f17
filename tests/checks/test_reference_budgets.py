"""Sound and faulty kernels of element-wise references: condition, kinks, narrow formats and shapes."""

import math

import lastbit
import numpy as np
import pytest
from mpmath import mp

pytestmark = pytest.mark.usefixtures("references_remembered")
F = np.float32
erfc = np.vectorize(math.erfc, otypes=[float])


def lib(function, x):
    """A library's function: in float64, and rounded to x's dtype."""
    return np.asarray(function(np.asarray(x).astype(float))).astype(x.dtype)


def short(y):
    """With 16 significant bits."""
    return (np.asarray(y).view(np.uint32) & np.uint32(0xFFFFFF00)).view(F)


def verdict(reference, kernel, dtype="f32", slope=None, mode=None, **options):
    if slope:
        options["vjp"] = lambda xs, g, y: [np.asarray(g * slope(*xs, y)).astype(xs[0].dtype)]
    with np.errstate(all="ignore"):
        (result,) = lastbit.check(
            reference=reference,
            impl=lambda *xs: np.asarray(kernel(*xs)),
            dtype=dtype,
            mode=mode or ("vjp" if "vjp" in options else "forward"),
            **options,
        )
    return result.verdict


def bell(x):
    return mp.exp(-x * x)


def third(x):
    return mp.exp(x / 3)


def wave(x):
    return mp.sin(3 * x)


def mish(x):
    return x * mp.tanh(mp.log(1 + mp.exp(x)))


def gate(x):
    return x * mp.ncdf(x)


def hyperbolic(x):
    return mp.tanh(x)


def mish_kernel(x):
    return x * lib(np.tanh, lib(np.log1p, lib(np.exp, x)))


def gate_kernel(x, root=0.5**0.5):
    return x * (lib(erfc, -x * F(root)) / 2)


def tanh_gate(x):
    return x / 2 * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + 0.044715 * x**3)))


def tanh_gate_kernel(x):
    y = F(2 * math.sqrt(2 / math.pi)) * (x + F(0.044715) * x * x * x)
    small = lib(np.exp, -abs(y))
    return x * (np.where(y > 0, F(1), small) / (1 + small))


SOUND = [
    (bell, lambda x: lib(np.exp, -x * x)),
    (third, lambda x: lib(np.exp, x * F(1 / 3))),
    (wave, lambda x: lib(np.sin, 3 * x)),
    (mish, mish_kernel),
    (gate, gate_kernel),
    (tanh_gate, tanh_gate_kernel),
    (lambda x: mp.sin(mp.pi * x) ** 2, lambda x: lib(np.sin, F(math.pi) * x) ** 2),
    (lambda x: mp.log(x), lambda x: lib(np.log, x)),
    (lambda x: mp.sin(x), lambda x: lib(np.sin, x)),
    (lambda x: x * x - 1, lambda x: x * x - 1),
    (lambda x: min(max(0.2 * x + 0.5, 0), 1), lambda x: np.clip(F(0.2) * x + F(0.5), 0, 1)),
]
FAULTY = [
    (bell, lambda x: short(lib(np.exp, -x * x))),
    (gate, lambda x: short(gate_kernel(x))),
    (wave, lambda x: short(lib(np.sin, 3 * x))),
    (wave, np.zeros_like),
    (third, lambda x: lib(np.exp, x * F(0.333333))),
    (gate, lambda x: gate_kernel(x, 0.7071)),
    (lambda x: mp.sech(x) ** 2, lambda x: 1 - lib(np.tanh, x) ** 2),
    (lambda x: mp.log(1 + x), lambda x: lib(np.log, 1 + x)),
    (lambda x: mp.exp(x) - 1, lambda x: lib(np.exp, x) - 1),
    # These round an argument that the definition takes as it is.
    (lambda x: mp.log(x), lambda x: lib(lambda w: np.log(w * (1 + 2.0**-25)), x)),
    (lambda x: x - 1, lambda x: (x / 3 - F(1 / 3)) * 3),
    (lambda x: mp.sin(x), lambda x: lib(np.sin, np.fmod(x, F(2 * math.pi)))),
]


@pytest.mark.parametrize(("reference", "kernel"), SOUND)
def test_a_kernel_may_round_its_argument(reference, kernel):
    assert verdict(reference, kernel) == "pass"


@pytest.mark.parametrize(("reference", "kernel"), FAULTY)
def test_the_condition_excuses_no_fault(reference, kernel):
    assert verdict(reference, kernel) == "fail"


def test_zeros_do_not_pass_where_the_condition_is_large():
    assert verdict(wave, np.zeros_like, range=(1e10, 1e30)) == "inconclusive"
    assert verdict(bell, np.zeros_like, "bf16", range=(6, 9), allow=["narrow-steps"]) == "fail"


def test_the_users_budget_is_flat():
    assert verdict(bell, lambda x: lib(np.exp, -x * x), max_ulp=18) == "fail"


@pytest.mark.parametrize(
    ("reference", "slope", "due"),
    [
        (bell, lambda x, y: -2 * (x * y), "pass"),
        (third, lambda x, y: lib(np.exp, x / 3 - F(math.log(3))), "pass"),
        (wave, lambda x, y: 3 * lib(np.cos, 3 * x), "pass"),
        (
            gate,
            lambda x, y: lib(erfc, -x * F(0.5**0.5)) / 2 + x * lib(np.exp, -x * x / 2) * F(0.39894228),
            "pass",
        ),
        (bell, lambda x, y: short(-2 * (x * y)), "fail"),
        (wave, lambda x, y: 0 * x, "fail"),
        (hyperbolic, lambda x, y: 1 - lib(np.tanh, x) ** 2, "fail"),
    ],
)
def test_derivatives(reference, slope, due):
    assert verdict(reference, lambda x: lib(np.exp, -x * x), slope=slope) == due


def test_a_narrow_value_is_rounded_once():
    def steps(x):
        return lib(np.exp, -x * x)

    def once(x):
        return steps(x.astype(F))

    assert verdict(bell, lambda x: once(x).astype(x.dtype), "bf16") == "pass"
    assert (
        verdict(bell, lambda x: (once(x).view(np.uint32) >> 16).astype("u2").view(x.dtype), "bf16") == "fail"
    )
    assert verdict(bell, steps, "bf16") == "fail"
    assert verdict(bell, steps, "bf16", allow=["narrow-steps"]) == "pass"
    assert verdict(mish, mish_kernel, "f16", allow=["narrow-steps"]) == "pass"
    assert verdict(bell, once, "bf16", out_dtype="f32") == "pass"
    assert verdict(bell, lambda x: short(once(x)), "bf16", out_dtype="f32") == "fail"


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
@pytest.mark.parametrize(("factor", "due"), [(1, "pass"), (0.96, "fail")])
def test_a_narrow_derivative_may_start_from_the_stored_output(dtype, factor, due):
    slope = lambda x, y: (1 - y.astype(F) ** 2) * F(factor)  # noqa: E731
    assert verdict(hyperbolic, lambda x: lib(np.tanh, x), dtype, slope) == due


@pytest.mark.parametrize(
    ("at_kink", "due"), [(0, "pass"), (0.5, "pass"), (1, "pass"), (np.nan, "fail"), (2, "fail"), (-1, "fail")]
)
def test_a_kink_takes_any_slope_between_its_sides(at_kink, due):
    slope = lambda x, y: np.where(x == 6, at_kink, (x > 0) & (x < 6))  # noqa: E731
    assert verdict(lambda x: min(max(x, 0), 6), lambda x: np.clip(x, 0, 6), slope=slope) == due


def test_a_gradient_that_is_not_finite_is_kept_where_the_slope_is_not_zero():
    def relu(vjp):
        return verdict(lambda x: max(x, 0), lambda x: np.maximum(x, 0), vjp=vjp)

    assert relu(lambda xs, g, y: [np.where(xs[0] > 0, g, 0)]) == "pass"
    assert relu(lambda xs, g, y: [np.where((xs[0] > 0) & np.isfinite(g), g, 0)]) == "fail"


def summed_to(x, terms):
    axes = [k for k, n in enumerate((1,) * (terms.ndim - x.ndim) + x.shape) if n != terms.shape[k]]
    return np.asarray(terms.sum(tuple(axes))).reshape(x.shape).astype(x.dtype)


@pytest.mark.parametrize(("tie", "due"), [(0.5, "pass"), (np.nan, "fail")])
@pytest.mark.parametrize("mode", ["jvp", "vjp"])
def test_equal_operands(tie, due, mode):
    def share(a, b):
        return np.where(a == b, tie, a > b)

    rules = {
        "jvp": lambda xs, ts: np.asarray(share(*xs) * ts[0] + share(*xs[::-1]) * ts[1]).astype(F),
        "vjp": lambda xs, g, y: [summed_to(a, np.asarray(g * share(a, b))) for a, b in (xs, xs[::-1])],
    }
    assert verdict(lambda a, b: max(a, b), np.maximum, mode=mode, **rules) == due


@pytest.mark.parametrize(
    ("dtype", "accumulator", "due"), [("f32", float, "pass"), ("bf16", F, "pass"), ("bf16", None, "fail")]
)
def test_the_gradient_of_a_broadcast_input(dtype, accumulator, due):
    def vjp(xs, g, y):
        a, b, wide = (x.astype(float) for x in (*xs, g))
        terms = wide * b * np.exp(-a * a) * -2 * a, wide * np.exp(-a * a)
        return [
            summed_to(x, np.asarray(t).astype(accumulator or x.dtype)) for x, t in zip(xs, terms, strict=True)
        ]

    kernel = lambda a, b: (b * np.exp(-(a.astype(float) ** 2))).astype(a.dtype)  # noqa: E731
    assert verdict(lambda a, b: b * bell(a), kernel, dtype, vjp=vjp, inputs=["typical", "hard"]) == due


@pytest.mark.parametrize(
    "broken",
    [
        lambda x: x.ndim == 3,
        lambda x: np.arange(x.size).reshape(x.shape) >= 2**16,
        lambda x: x.size == 1025,
        lambda x: not x.flags.c_contiguous,
    ],
)
def test_it_meets_the_shapes_of_any_op(broken):
    assert verdict(lambda x: 2 * x, lambda x: np.where(broken(x), x, 2 * x)) == "fail"


@pytest.mark.parametrize("options", [{}, {"range": (1, 2)}])
def test_the_calls_hold_few_distinct_inputs(options):
    seen = set()

    def product(a, b):
        seen.add((a._mpf_[:3], b._mpf_[:3]) if max(a.bc, b.bc) <= 24 else None)
        return a * b

    assert verdict(product, np.multiply, inputs=["typical", "wide"], **options) == "pass"
    assert len(seen) < 500
