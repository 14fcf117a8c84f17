"""sum, matmul and softmax against fractions, whole numbers and mpmath."""

import os
import subprocess
import sys
from fractions import Fraction

import lastbit
import ml_dtypes
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes
from lastbit.core.errors import InputError
from lastbit.core.threads import set_threads, threads

exact = np.vectorize(lambda x: Fraction(float(x)), otypes=[object])


def whole(shape, dtype, seed=0):
    random = np.random.default_rng(seed)
    x = random.integers(-9, 10, shape)
    return np.asarray(x + 1j * random.integers(-9, 10, shape) if np.dtype(dtype).kind == "c" else x, dtype)


def assert_within_an_ulp_of_the_terms(got, a, b):
    assert (abs(exact(got) - exact(a) @ exact(b)) <= exact(np.spacing(abs(a) @ abs(b)))).all()


@settings(max_examples=40)
@given(st.data(), shapes.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
def test_sums_over_any_axes(data, shape):
    axes, x = data.draw(shapes.valid_tuple_axes(len(shape))), whole(shape, "f4")
    assert np.array_equal(lastbit.apply("sum", x.T.copy().T, axes=list(axes)), x.sum(axes))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2**16 + 3,), None),
        ((2001, 37), (1,)),
        ((2001, 37), (0,)),
        ((17, 2 * 1024 + 5), (0,)),
        ((20001, 3), (1,)),
        ((20001, 3), (0,)),
        ((23, 41, 53), (0, 2)),
        ((23, 41, 53), (1,)),
        ((53, 41, 23), (2,)),
    ],
)
def test_large_sums_in_every_layout(shape, axes, dtype):
    x = whole(shape, dtype)
    for view in (x, x.T.copy().T, x[::-1], x[..., ::2], x[..., 1:]):
        assert np.array_equal(lastbit.apply("sum", view, axes=axes), view.sum(axes))


@pytest.mark.parametrize("small", [(301,), (203, 1)])
def test_large_broadcast_gradients(small):
    a, b, grad = whole((203, 301), "f4"), whole(small, "f4", 1), whole((203, 301), "f4", 2)
    assert np.array_equal(lastbit.vjp("mul", (a, b), grad)[1], (a * grad).sum(len(small) - 1).reshape(small))


@pytest.mark.parametrize("axes", ["0,2", "[0, 2]", (2, 0), [-1, 0], np.array([0, 2])])
def test_axes_may_be_written_in_several_ways(axes):
    assert lastbit.apply("sum", np.ones((2, 3, 4)), axes=axes).tolist() == [8, 8, 8]


@pytest.mark.parametrize(
    ("op", "sizes", "params", "words"),
    [
        ("sum", [(2, 3)], {"axes": 2}, "out of range"),
        ("sum", [(2, 3)], {"axes": [1, -1]}, "twice"),
        ("sum", [(2, 3)], {"axes": 0.5}, "whole number"),
        ("softmax", [()], {}, "out of range"),
        ("matmul", [(), (2,)], {}, "at least one axis"),
        ("matmul", [(2, 3), (2, 3)], {}, "3 elements"),
        ("matmul", [(2, 1, 1), (3, 1, 1)], {}, "batch axes"),
    ],
)
def test_bad_arguments_are_refused(op, sizes, params, words):
    with pytest.raises(InputError, match=words):
        lastbit.apply(op, *map(np.ones, sizes), **params)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32, np.float64])
def test_nothing_overflows_on_the_way(dtype):
    top = ml_dtypes.finfo(dtype).max
    row = np.array([top, top, -top], dtype)
    assert lastbit.apply("sum", row) == top
    assert (lastbit.apply("matmul", np.stack([row, row]), np.ones((3, 2), dtype)) == top).all()
    assert lastbit.apply("softmax", row).tolist() == [0.5, 0.5, 0]


PAIRS = [
    ((9, 7), (7, 6)),
    ((7,), (7,)),
    ((7,), (2, 7, 3)),
    ((2, 3, 7), (7,)),
    ((2, 1, 3, 4), (3, 4, 5)),
    ((2, 0), (0, 3)),
    ((0, 2, 3), (3, 2)),
]


def check_products(target, dtype, pairs=PAIRS):
    for left, right in pairs:
        a, b, ta, tb = (whole(shape, dtype, k) for k, shape in enumerate((left, right) * 2))
        grad = whole(np.shape(a @ b), dtype, 4)
        assert np.array_equal(lastbit.apply("matmul", a, b, target=target), a @ b)
        assert np.array_equal(lastbit.jvp("matmul", (a, b), (ta, tb), target=target), ta @ b + a @ tb)
        of_a, of_b = lastbit.vjp("matmul", (a, b), grad, target=target)
        assert (of_a.shape, of_b.shape) == (left, right)
        wide = grad.astype(complex)
        assert np.sum(of_a.astype(complex) * ta) == np.sum(wide * (ta @ b))
        assert np.sum(of_b.astype(complex) * tb) == np.sum(wide * (a @ tb))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
def test_products_of_every_shape(dtype):
    check_products("cpu", dtype, [*PAIRS, ((259, 3), (3, 515))])


@settings(max_examples=60)
@given(
    st.sampled_from(
        [ml_dtypes.float8_e5m2, ml_dtypes.bfloat16, np.float16, np.float32, np.float64, np.complex64]
    ),
    st.lists(st.sampled_from([2, 5, 16, 31, 64, 97, 128, 130, 271, 531]), min_size=3, max_size=3),
    st.lists(st.sampled_from(["C", "F", "reversed", "spaced"]), min_size=3, max_size=3),
)
def test_products_in_any_layout(dtype, sizes, layouts):
    def laid_out(x, how):
        wide = np.repeat(x, 2, -1)
        return {"F": x.T.copy().T, "reversed": x[::-1].copy()[::-1], "spaced": wide[:, ::2]}.get(how, x)

    m, k, n = sizes
    a, b, out = map(laid_out, (whole((m, k), dtype), whole((k, n), dtype, 1), whole((m, n), dtype)), layouts)
    wide = complex if dtype is np.complex64 else float
    assert np.array_equal(
        lastbit.apply("matmul", a, b, out=out), (a.astype(wide) @ b.astype(wide)).astype(dtype)
    )


@pytest.mark.parametrize(("scale", "other"), [(2.0**70, 2.0**56), (2.0**-70, 2.0**-63), (np.inf, 1)])
def test_bfloat16_products_that_float32_cannot_add(scale, other):
    """The partial sums overflow, or the products are subnormal."""
    a, b = np.zeros((32, 128)), np.full((128, 32), other)
    a[:, :65] = scale
    a[:, 65:] = -scale if np.isfinite(scale) else 0
    narrow = [x.astype(ml_dtypes.bfloat16) for x in (a, b)]
    assert (lastbit.apply("matmul", *narrow).astype(float) == 2 * scale * other).all()


def test_a_very_long_float16_product_keeps_its_promise():
    """Each block of terms is under half a float32 ulp of the total. Together they are two float16 ulps."""
    a = np.full((2, 2**23), 2.0**-16, np.float16)
    a[:, 0] = 1
    assert (lastbit.apply("matmul", a, a.T) == 1 + 2**-9).all()


def test_a_repeated_product_may_overwrite_its_input():
    for scale in (1, 1, 1, 1, 2.0**600):
        a = np.ones((300, 300))
        a[-1] = scale
        assert (
            lastbit.apply("matmul", a, np.ones((300, 300)), out=a)[:, 0] == [300] * 299 + [300 * scale]
        ).all()


@pytest.mark.parametrize("spread", [0, 40, 500])
def test_float64_products_keep_their_promise(spread):
    random = np.random.default_rng(spread)
    a, b = (
        np.ldexp(random.random(s), random.integers(-spread, spread + 1, s)) for s in ((3, 2100), (2100, 3))
    )
    b[:, 0] = np.where(a[0] > np.median(a[0]), 0, b[:, 0])  # its terms are far below the row's largest
    assert_within_an_ulp_of_the_terms(lastbit.apply("matmul", a, b), a, b)


def test_no_bit_depends_on_the_thread_count():
    a, b = np.random.default_rng(0).standard_normal((2, 520, 520))
    found, before = [], threads()
    try:
        for count in (1, 3):
            set_threads(count)
            sums = [lastbit.apply("sum", a, axes=axes) for axes in (None, 0, 1)]
            found.append(
                [x.tobytes() for x in (lastbit.apply("matmul", a, b), lastbit.apply("softmax", a), *sums)]
            )
    finally:
        set_threads(before)
    assert found[0] == found[1]


def check_softmax(target, dtype, shape, axis):
    random = np.random.default_rng(1)
    x, t = (
        np.moveaxis(random.standard_normal(shape) * 20, -1, axis).astype(dtype, order="C") for _ in range(2)
    )
    got = (
        lastbit.apply("softmax", x, axis=axis, target=target),
        *lastbit.vjp("softmax", (x,), t, axis=axis, target=target),
    )
    with mpmath.workprec(200):
        for row in (0, -1):
            xs, ts, values, slopes = (np.moveaxis(z, axis, -1)[row].tolist() for z in (x, t, *got))
            powers = [mpmath.exp(z) for z in xs]
            ys = [power / mpmath.fsum(powers) for power in powers]
            mean, size = mpmath.fdot(ys, ts), mpmath.fdot(ys, map(abs, ts))
            for y, one, value, slope in zip(ys, ts, values, slopes, strict=True):
                assert abs(value - y) <= 2 * float(np.spacing(dtype(y)))
                assert abs(slope - y * (one - mean)) <= 3 * float(np.spacing(dtype(y * (abs(one) + size))))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axis", [0, -1])
def test_softmax_of_a_large_array(dtype, axis):
    check_softmax("cpu", dtype, (500, 67), axis)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("gap", "t"),
    [(-269, 2.0**-200), (-500, 1), (-720, 2.0**190), (-901, 2.0**200), (-901, 1e300), (-np.inf, 1)],
)
def test_a_float64_derivative_of_softmax_far_below_the_maximum(gap, t, axis):
    x, direction = np.zeros((20, 20)), np.zeros((20, 20))
    x[3, 3], direction[3, 3] = gap, t
    with mpmath.workprec(200):
        y = mpmath.exp(gap) / (19 + mpmath.exp(gap))
        wanted = [float(y * t * (1 - y)), float(-y * t * (1 - y) / 19)]
    found = np.moveaxis(lastbit.jvp("softmax", (x,), (direction,), axis=axis), axis, 1)[3, 3:5]
    assert (abs(found - wanted) <= 3 * np.spacing(np.abs(wanted))).all()


@pytest.mark.parametrize("length", [4, 16, 20])
def test_softmax_may_overwrite_its_input(length):
    x = np.zeros((3, length), np.float32)
    x[:, 4:] = -np.inf
    assert lastbit.apply("softmax", x, out=x).tolist() == [[0.25] * 4 + [0] * (length - 4)] * 3


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_narrow_softmax_down_to_its_subnormals(dtype, axis):
    x = (np.random.default_rng(0).uniform(-110, 0, (70, 70)) + 0.3).astype(dtype)
    powers = np.exp(x.astype(float))
    want, info = powers / powers.sum(axis, keepdims=True), ml_dtypes.finfo(dtype)
    ulp = np.maximum(2.0 ** np.floor(np.log2(want)) * float(info.eps), float(info.smallest_subnormal))
    assert (abs(lastbit.apply("softmax", x, axis=axis).astype(float) - want) <= 0.52 * ulp).all()


def check_device(pairs, length):
    for dtype in ("f4", "f8", "c8"):
        check_products("cuda", dtype, pairs)
    a, b = np.random.default_rng(0).standard_normal((2, 5, length))
    for scale in (1, 2.0**500):
        assert_within_an_ulp_of_the_terms(
            lastbit.apply("matmul", a * scale, b.T, target="cuda"), a * scale, b.T
        )
    for axes in (None, 0, 1):
        x = whole((3, 20 * length), "f4")
        assert np.array_equal(lastbit.apply("sum", x, axes=axes, target="cuda"), x.sum(axes))
    for dtype in (np.float32, np.float64):
        check_softmax("cuda", dtype, (2, length), -1)


def test_in_the_simulator():
    pytest.importorskip("numba_cuda")
    subprocess.run([sys.executable, __file__], env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, check=True)


@pytest.mark.gpu
def test_on_a_gpu():
    check_device([*PAIRS, ((259, 131), (131, 515))], 1031)


@pytest.mark.parametrize(("double", "fused"), [(False, "fma.rn.f64"), (True, "mul.rn.f64")])
def test_the_tiles_compile_and_stay_in_registers(double, fused):
    pytest.importorskip("numba_cuda")
    from lastbit.core.targets.ptx import ptx
    from lastbit.engine.products.tiles import program

    code = ptx(program(double), (9, 0))
    assert fused in code
    assert ".local" not in code


if __name__ == "__main__":
    check_device([((9, 2), (2, 5)), ((2, 1, 2, 2), (2, 2, 2)), ((3,), (3,))], 5)
