"""The bounds of sum, matmul and softmax pass sound kernels, and fail planted faults."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.adapters.load import wrap
from lastbit.checks.plan import plan
from lastbit.checks.settings import Settings
from lastbit.core.errors import InputError
from lastbit.core.formats import F32, F64
from lastbit.oracles.numbers.tiers import PRECISE, ExactTier
from lastbit.oracles.reductions.totals import totals
from shortcuts import check_calls, make_call, run_check

BF16 = ml_dtypes.bfloat16
ROWS = {"axes": [-1]}


def check(op, function, dtype, params=None, mode="forward", vjp=None, allow=(), **options):
    def quiet(f):
        return f and np.errstate(all="ignore")(f)

    (planned,) = plan([op], [dtype], [mode], params)
    impl = wrap(quiet(function), vjp=quiet(vjp))
    return run_check(impl, planned, Settings(**{"samples": 4000, **options}, allow=frozenset(allow)))


def wide(x):
    return x.astype(np.promote_types(np.float32, x.dtype) if x.itemsize > 2 else np.float32)


def in_order(x, dtype=None):
    terms = wide(x) if dtype is None else x.astype(dtype)
    start = np.zeros((*x.shape[:-1], 1), terms.dtype)
    return np.add.accumulate(np.concatenate([start, terms], -1), -1)[..., -1].astype(x.dtype)


def by_halves(x, dtype):
    terms = x.astype(dtype)
    while terms.shape[-1] > 2:
        half = terms.shape[-1] // 2
        terms = np.concatenate([terms[..., :half] + terms[..., half : 2 * half], terms[..., 2 * half :]], -1)
    return in_order(terms).astype(x.dtype)


def product(a, b):
    return np.asarray(wide(a) @ wide(b)).astype(a.dtype)


def softmax(x, shift=True, total=lambda e: e.sum(-1)):
    y = wide(x)
    e = np.exp(y - shift * y.max(-1, keepdims=True, initial=-np.inf) if shift else y)
    return (e / total(e)[..., None]).astype(x.dtype)


def softmax_vjp(primals, grad, out):
    return (wide(out) * (wide(grad) - (wide(out) * wide(grad)).sum(-1, keepdims=True))).astype(grad.dtype)


@pytest.mark.parametrize("op", ["sum", "matmul", "softmax"])
def test_the_engine_keeps_its_promises(op):
    for planned in plan([op], ["bf16", "f64"] + ["c64"] * (op != "softmax")):
        assert run_check(Engine(), planned, Settings(samples=2000)).verdict == "pass", planned


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32", "f64"])
def test_sound_kernels_pass_every_class(dtype):
    results = [
        check("sum", in_order, dtype, ROWS),
        check("sum", lambda x: in_order(x[..., ::-1]), dtype, ROWS),
        check("sum", lambda x: by_halves(x, wide(x).dtype), dtype, ROWS),
        check("matmul", product, dtype),
        check("softmax", lambda x: softmax(x, total=in_order), dtype),
        check("softmax", softmax, dtype, mode="vjp", vjp=softmax_vjp),
    ]
    assert [r.verdict for r in results] == ["pass"] * len(results)


def without_one(x):
    """Only of rows so long that the bound for any order would pass it."""
    return np.delete(x, 5000, -1) if x.shape[-1] > 8192 else x


def cut(x):
    return (x.copy().view(np.uint32) & 0xFFFFE000).view(np.float32)


def short_product(a, b):
    return product(without_one(a), without_one(b.T).T) if a.ndim == b.ndim == 2 else product(a, b)


def blocked_product(a, b):
    """Its accumulator is stored in the dtype between blocks of 4,096."""
    if a.shape[-1] <= 4096:
        return product(a, b)
    return product(a[:, :4096], b[:4096]) + product(a[:, 4096:], b[4096:])


FAULTS = {
    "a term dropped from a long sum": ("sum", lambda x: in_order(without_one(x)), "f32", ROWS),
    "the same in bfloat16": ("sum", lambda x: in_order(without_one(x)), "bf16", ROWS),
    "a bfloat16 accumulator": ("sum", lambda x: in_order(x, BF16), "bf16", ROWS),
    "a bfloat16 tree, in long rows alone": (
        "sum",
        lambda x: by_halves(x, BF16 if x.shape[-1] > 8192 else "f4"),
        "bf16",
        ROWS,
    ),
    "a float32 accumulator in float64": ("sum", lambda x: in_order(x, "f4"), "f64", ROWS),
    "a sum that passes over NaN": ("sum", lambda x: in_order(np.where(x == x, x, 0)), "f32", ROWS),
    "an overflow of the wrong sign": (
        "sum",
        lambda x: np.where(np.isposinf(s := in_order(x)) & np.isfinite(x).all(-1), -s, s),
        "f32",
        ROWS,
    ),
    "a term dropped from a long product": ("matmul", short_product, "f32"),
    "partial products in bfloat16": ("matmul", blocked_product, "bf16"),
    "TF32": ("matmul", lambda a, b: product(cut(a), cut(b)), "f32"),
    "a conjugated operand": ("matmul", lambda a, b: product(a.conj(), b), "c64"),
    "softmax without its maximum": ("softmax", lambda x: softmax(x, shift=False), "f32"),
    "a term dropped from a long softmax": (
        "softmax",
        lambda x: softmax(x, total=lambda e: without_one(e).sum(-1)),
        "f32",
    ),
    "softmax's last term dropped": (
        "softmax",
        lambda x: softmax(x, total=lambda e: (e[..., :-1] if e.shape[-1] > 99 else e).sum(-1)),
        "bf16",
    ),
    "softmax's sum in bfloat16": ("softmax", lambda x: softmax(x, total=lambda e: in_order(e, BF16)), "bf16"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_fails(name):
    assert check(*FAULTS[name]).verdict == "fail"


def test_a_gradient_without_its_mean_fails():
    assert (
        check("softmax", softmax, "bf16", mode="vjp", vjp=lambda _, grad, out: out * grad).verdict == "fail"
    )


def test_a_huge_gradient_does_not_excuse_zeros():
    call = make_call("softmax", F64, "vjp", [np.linspace(0, 1, 80)], {}, grad=np.linspace(-1e300, 1e300, 80))
    impl = wrap(softmax, vjp=lambda _, grad, out: np.zeros_like(grad))
    assert check_calls(impl, plan(["softmax"], ["f64"], ["vjp"])[0], Settings(), [call]).failures == 80


@pytest.mark.parametrize("name", ["a term dropped from a long sum", "a bfloat16 accumulator"])
def test_probes_fit_the_users_shape(name):
    assert check(*FAULTS[name], shapes=((2, 9000),), inputs=("typical",)).verdict == "fail"


def in_bfloat16(x):
    e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return e / wide(e).sum(-1, keepdims=True).astype(BF16)


@pytest.mark.parametrize(
    ("kernel", "convention"),
    [
        (FAULTS["TF32"], "tf32"),
        (FAULTS["a bfloat16 accumulator"], "narrow-accumulation"),
        (("softmax", in_bfloat16, "bf16"), "narrow-steps"),
    ],
)
def test_a_convention_allows_its_choice(kernel, convention):
    assert check(*kernel, inputs=("typical",)).verdict == "fail"
    assert check(*kernel, allow=[convention]).verdict == "pass"


def test_a_kernel_may_widen_its_result():
    def rule(primals, grad, out):
        assert grad.dtype == np.float32
        return softmax_vjp(primals, grad, out).astype(BF16)

    assert check("matmul", lambda a, b: wide(a) @ wide(b), "bf16", out_format=F32).verdict == "pass"
    assert check("matmul", lambda a, b: wide(product(a, b)), "bf16", out_format=F32).verdict == "fail"
    assert (
        check("softmax", lambda x: softmax(wide(x)), "bf16", None, "vjp", rule, out_format=F32).verdict
        == "pass"
    )


def test_tf32_allows_no_dropped_term():
    assert check("matmul", short_product, "f32", allow=["tf32"]).verdict == "fail"


@pytest.mark.parametrize(
    ("got", "counts"), [(np.inf, (0, 1)), (-np.inf, (1, 0)), (np.nan, (1, 0)), (0, (1, 0))]
)
def test_only_an_overflow_that_some_order_gives_is_left_unjudged(got, counts):
    call = make_call("sum", F32, "forward", [np.float32([3e38, 3e38, -3e38])], {})
    (planned,) = plan(["sum"], ["f32"], ["forward"], {"axes": None})
    result = check_calls(wrap(lambda x: np.array(got, np.float32)), planned, Settings(), [call])
    assert (result.failures, result.unspecified) == counts


@pytest.mark.parametrize(
    ("op", "params", "shapes"),
    [
        ("sum", {"axes": "0,2"}, ()),
        ("sum", {"axes": "0,-1"}, ()),
        ("sum", {"axes": ""}, ()),
        ("softmax", {"axis": 1}, ((2, 9, 3),)),
        ("matmul", {}, ((3, 1, 2, 5), (2, 5, 4))),
        ("matmul", {}, ((5,), (5,))),
    ],
)
def test_any_axes_and_shapes_are_generated(op, params, shapes):
    for planned in plan([op], ["f32"], params=params):
        assert run_check(Engine(), planned, Settings(samples=200, shapes=shapes)).verdict == "pass"


@pytest.mark.parametrize(("op", "shapes"), [("softmax", ((),)), ("matmul", ((2, 3),))])
def test_shapes_that_do_not_fit_are_refused(op, shapes):
    with pytest.raises(InputError, match=r"shape \(\)|multiply a \(2, 3\)"):
        run_check(Engine(), plan([op], ["f32"])[0], Settings(shapes=shapes))


@settings(max_examples=60)
@given(arrays(float, (2, 1, 6), elements=st.floats(allow_nan=False, allow_infinity=False) | st.floats(-9, 9)))
def test_both_tiers_enclose_a_dot_product(pair):
    terms = [Fraction(x) * Fraction(y) for x, y in zip(*pair[:, 0], strict=True)]
    wanted = sum(terms), sum(map(abs, terms))
    for want, exact, ball in zip(wanted, totals(ExactTier(192), *pair), totals(PRECISE, *pair), strict=True):
        assert exact[0].rational == want
        hi, lo, radius, exponent = map(Fraction, ball.copy().view(float))
        # A ball knows a term 400 binades below its sum only by its sign.
        assert not want or abs(hi + lo - want / 2**exponent) <= radius + wanted[1] / 2 ** (exponent + 390)


def test_an_error_by_component_stays_finite():
    (planned,) = plan(["sum"], ["c128"], ["forward"], ROWS)
    call = make_call("sum", planned.fmt, "forward", [np.full((80, 1), 1e300)], ROWS)
    result = check_calls(wrap(lambda x: x.sum(-1) + 1e283j), planned, Settings(), [call])
    assert 1e300 < result.max_ulp_component < np.inf
