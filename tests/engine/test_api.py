"""`apply`, `jvp` and `vjp`, against values worked out by hand or by NumPy."""

from math import inf, nan

import lastbit
import numpy as np
import pytest
from lastbit import InputError, apply, jvp, vjp
from lastbit.core.threads import set_threads
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

f32 = np.float32


@pytest.mark.parametrize("dtype", [float8_e4m3fn, float8_e5m2, bfloat16, np.float16])
def test_casts_from_float32_agree_with_ml_dtypes(dtype):
    high = np.arange(2**19, dtype=np.uint32) << 13
    x = np.concatenate([high - 1, high, high + 1, high + 0x1000]).view(f32)
    with np.errstate(all="ignore"):
        want = x.astype(dtype).astype(f32)
    got = apply("cast", x, to=dtype).astype(f32)
    assert np.array_equal(got, want, equal_nan=True)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def test_float64_is_rounded_to_bfloat16_once():
    assert apply("cast", np.float64(1 + 2**-8 + 2**-30), to="bf16") == 1.0078125
    assert apply("add", bfloat16(0), 1 + 2**-8 + 2**-30) == 1.0078125


def test_ties_go_to_even():
    assert apply("add", np.array([1, 1 + 2**-7], bfloat16), 2**-8).tolist() == [1, 1 + 2**-6]


@pytest.mark.parametrize(
    ("a", "b", "want"),
    [
        (2.0**1023 * (1 + 1j), 1 + 1j, 2.0**1023),
        (1 + 1j, complex(1, 2.0**1023), complex(2.0**-1023, -(2.0**-1023))),
        (complex(2.0**1023, 2.0**-1023), complex(2.0**677, 2.0**-677), complex(2.0**346, -(2.0**-1008))),
        (complex(2.0**-1074, 2.0**-1074), complex(2.0**-1073, 2.0**-1074), 0.6 + 0.2j),
        (1 + 1j, complex(inf, nan), 0),
    ],
)
def test_complex_division_over_the_whole_range(a, b, want):
    assert apply("div", a, b) == want


@pytest.mark.parametrize(("a", "b"), [(1 + 1j, 0j), (complex(inf, nan), 1 + 1j), (complex(inf, inf), 0j)])
def test_complex_infinities(a, b):
    assert np.isinf(apply("div", a, b))


def test_no_intermediate_leaves_the_range():
    assert vjp("div", (f32(2**70), f32(2**70)), 1) == (2.0**-70, -(2.0**-70))
    assert vjp("div", (f32(0), f32(1e-30)), 1)[1] == 0
    assert jvp("div", (2.0**600, 2.0**600), (0, 2.0**600)) == -1


def test_the_complex_vjp_is_not_conjugated():
    assert vjp("div", (1 + 0j, 1j), 1) == (-1j, 1)


def test_a_real_input_of_a_complex_op_gets_a_real_gradient():
    _, gradient = vjp("mul", (np.complex64(2 + 3j), f32(5)), 1j)
    assert (gradient.dtype, gradient) == (f32, -3)


def test_sums_are_wide_and_do_not_overflow_on_the_way():
    ones = np.ones(300, bfloat16)
    assert vjp("add", (ones, ones[0]), ones)[1] == 300
    huge = np.array([1e308] * 40 + [-1e308] * 40 + [1e308])
    assert vjp("add", (huge, 0.0), huge)[1] == pytest.approx(1e308, rel=1e-15)


def test_a_gradient_that_is_not_needed_is_empty():
    x = np.ones(3, f32)
    assert [g.shape for g in vjp("div", (x, x), x, needs=(False, True))] == [(0,), (3,)]


def test_a_gradient_that_passes_through_cannot_be_written():
    grad = np.ones(3)
    assert not vjp("add", (grad, grad), grad)[0].flags.writeable
    assert grad.flags.writeable


def test_empty_and_0d():
    assert apply("div", np.ones((0, 3), f32), f32(2)).shape == (0, 3)
    assert apply("div", f32(1), f32(4)).shape == ()
    assert vjp("div", (np.ones((0, 3)), np.ones(3)), np.ones((0, 3)))[1].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("source", "target"),
    [(np.s_[:], np.s_[:]), (np.s_[:-1], np.s_[1:]), (np.s_[::-1], np.s_[:])],
)
def test_out_may_overlap_an_input(source, target):
    x = np.arange(1.0, 50_001)
    want = x[source] + x[0]
    out = x[target]
    assert apply("add", x[source], x[:1], out=out) is out
    assert (out == want).all()


def test_mixed_dtypes_widen_exactly():
    assert apply("add", np.float16(1), bfloat16(2**-20)).dtype == f32
    assert apply("add", np.ones(2, ">f4"), np.ones(2, ">f4")).tolist() == [2, 2]


def test_no_result_depends_on_the_thread_count():
    a, b = np.random.default_rng(0).standard_normal((2, 700, 900))
    found = []
    for count in (1, 2, 8):
        set_threads(count)
        found.append([g.tobytes() for part in (b[0], b[:, :1], b[0, 0]) for g in vjp("div", (a, part), b)])
    set_threads(None)
    assert found[0] == found[1] == found[2]


def test_compounds_divide_by_component():
    assert apply("div_approx", 8, {"quaternion": [1, 2, 4, 8]}).tolist() == [8, 4, 2, 1]
    batch = np.array([[2.0, 4.0], [9.0, 3.0]])
    assert apply("div_approx", {"vector": batch}, [2, 3]).tolist() == [[1, 2], [3, 1]]
    assert vjp("div_approx", ({"matrix": batch}, 2), 1)[1] == -18 / 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: apply("dvi", 1, 2), "did you mean 'div'"),
        (lambda: apply("softmax", np.ones((1,) * 33)), "input x of softmax may have at most 32 axes"),
        (lambda: apply("div", 1), "takes 2 inputs"),
        (lambda: apply("div", [1, 2], [1, 2, 3]), r"do not broadcast: a \(2,\), b \(3,\)"),
        (lambda: apply("div", [[1], [1, 2]], 1), "input a of div .* rows differ"),
        (lambda: apply("div", "1", 1), "input a of div is no array of numbers"),
        (lambda: apply("div", np.arange(3), np.arange(3)), "div has no int64"),
        (lambda: apply("div", np.ma.array([1.0], mask=True), 1), "masked"),
        (lambda: apply("div", 1, 2, dim=0), "unknown param"),
        (lambda: apply("div", 1, 2, target="gpu"), "unknown target"),
        (lambda: apply("div", 1, 2, out=np.empty(2)), "out is float64 of shape"),
        (lambda: apply("div", [1], 2, out=np.broadcast_to(0.0, 1)), "read-only"),
        (lambda: apply("div_approx", {"vector": [1]}, {"vector": [1]}), "one side must be a scalar"),
        (lambda: apply("div_approx", {"quaternion": [1, 2, 3]}, 1), "a quaternion has 4"),
        (lambda: apply("div_approx", 1j, 1), "has no complex128"),
        (lambda: jvp("div", (1, 2), (1,)), "a tangent for each"),
        (lambda: vjp("div", ([1, 2], 2), [1, 2, 3]), "the gradient has shape"),
        (lambda: vjp("div", (f32(1), f32(2)), np.float64(1)), "the gradient is float64"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_public_names():
    assert all(callable(getattr(lastbit, name)) for name in lastbit.__all__)


def test_a_repeated_call_sees_its_own_operands():
    x = np.arange(1.0, 7.0)
    for zero, sign in ((0.0, 1), (-0.0, -1), (np.float64(0), 1), (np.float64(-0.0), -1)) * 2:
        assert (apply("div", x, zero) == sign * inf).all()
    for a, b in ((x, x[::-1]), (x[::-1], x), (x + 1, x.astype(">f8")), (x + 2, x.astype(">f8"))):
        assert (apply("sub", a, b) == a - b).all()
        assert (jvp("sub", (x, x), (a, b)) == a - b).all()
        assert np.array_equal(vjp("mul", (a, b), x), [b * x, a * x])
    for _ in range(2):
        y = x.copy()
        apply("sub", y[::-1], x, out=y)
        assert (y == x[::-1] - x).all()
        with pytest.raises(InputError, match="read-only"):
            apply("sub", x, x, out=np.broadcast_to(y, 6))
        assert apply("cast", x, to="f16").dtype != apply("cast", x, to="f32").dtype


@pytest.mark.parametrize("beside", [0, 0.5, -1, 2**200])
def test_python_integers_are_rounded_once(beside):
    just_over_a_tie = 2**60 + 2**36 + 1
    assert int(apply("add", f32(0), [just_over_a_tie, beside])[0]) == 2**60 + 2**37
    assert int(apply("add", f32(0), [-(just_over_a_tie << 40), beside])[0]) == -(2**100 + 2**77)
    assert apply("add", 0.0, [2**53 + 1, 2**1024 - 2**970, beside])[:2].tolist() == [2**53, inf]


@pytest.mark.parametrize("beside", [0, 2.0])
def test_python_integers_reach_an_integer_dtype_whole(beside):
    found = apply("scatter", np.zeros(2, np.uint64), [0, 1], [2**63 + 1, beside])
    assert found.tolist() == [2**63 + 1, beside]
    for bad in (-1, 2**64, 0.5, nan):
        with pytest.raises(InputError, match="no uint64"):
            apply("scatter", np.zeros(2, np.uint64), [0, 1], [2**63 + 1, bad])
