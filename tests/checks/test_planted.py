"""Kernels with one fault each. A default check must fail every one, and name just the cause that is there."""

from functools import partial

import hypothesis
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lastbit.checks.adapters.load import wrap
from lastbit.checks.io.stored import call_of
from lastbit.checks.plan import plan
from lastbit.checks.settings import Settings
from shortcuts import check_calls, run_check


def wide(x):
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def top_half(x, like, bias=0):
    """A bfloat16 from the upper bits of a float32."""
    x = np.asarray(x, np.float32)
    bits = np.where(np.isnan(x), 0x7FC0_0000, x.view(np.uint32) + np.uint32(bias)) >> 16
    return bits.astype(np.uint16).view(like.dtype)


def chopped(exact, like):
    near = exact.astype(like.dtype)
    return np.where(abs(near) > abs(exact), np.nextafter(near, near.dtype.type(0)), near)


def flush(x):
    return np.where(abs(x) < ml_dtypes.finfo(x.dtype).tiny, np.copysign(0, x), x).astype(x.dtype)


def summed(terms, like, add=np.sum):
    """A gradient, summed back over the axes along which `like` was broadcast."""
    shape = (1,) * (terms.ndim - like.ndim) + like.shape
    axes = [axis for axis, n in enumerate(shape) if n != terms.shape[axis]]
    lines = (
        np.moveaxis(terms, axes, range(len(axes))).reshape(-1, like.size)
        if terms.size
        else np.zeros((0, like.size))
    )
    return add(lines, axis=0).reshape(like.shape).astype(like.dtype)


def div_vjp(primals, grad, out, add=np.sum, change=lambda x: x):
    a, b, g = map(wide, (*primals, grad))
    return summed(g * change(1 / b), primals[0], add), summed(g * change(-a / b / b), primals[1], add)


def squares_b(primals, grad, out):
    a, b = primals
    return summed(wide(grad / b), a), summed(wide(-grad * a / (b * b)), b)


def drops_one_of_many(lines, axis):
    return np.delete(lines, 7777, 0).sum(0) if len(lines) >= 10_000 else lines.sum(0)


def stepwise(dtype):
    return lambda lines, axis: np.add.accumulate(lines.astype(dtype))[-1] if len(lines) > 1 else lines.sum(0)


def add_vjp(primals, grad, out, add):
    return tuple(summed(wide(grad), x, add) for x in primals)


def textbook(a, b):
    norm = b.real * b.real + b.imag * b.imag
    out = np.empty(np.broadcast_shapes(a.shape, b.shape), a.dtype)
    out.real, out.imag = (
        (a.real * b.real + a.imag * b.imag) / norm,
        (a.imag * b.real - a.real * b.imag) / norm,
    )
    return out


def in_tail(width, faulty):
    def kernel(a, b):
        a, b = np.broadcast_arrays(a, b)
        out, start = np.array(a / b, order="C"), a.size - a.size % width
        out.reshape(-1)[start:] = faulty(a.ravel()[start:], b.ravel()[start:])
        return out

    return kernel


def forgets_order(a, b):
    a, b = np.broadcast_arrays(a, b)
    return (a.ravel() + b.ravel("K")).reshape(a.shape)


def one_block(a, b):
    out = np.array(a + b, order="C")
    out.reshape(-1)[8192:] = 0
    return out


def places(indices, dim):
    grid = list(np.indices(indices.shape, sparse=True))
    grid[dim] = indices.astype(np.intp)
    return tuple(grid)


def scatter(tensor, indices, value, dim, combine=np.add, through=wide):
    out = through(tensor).copy()
    combine.at(out, places(indices, dim), through(value))
    return out.astype(tensor.dtype)


def loses_duplicates(tensor, indices, value, dim):
    out = tensor.copy()
    out[places(indices, dim)] += value
    return out


def first_wins(tensor, indices, value, dim):
    out = tensor.copy()
    out[places(np.flip(indices, dim), dim)] = np.flip(value, dim)
    return out


def mul_vjp_by_division(primals, grad, out, dim):
    tensor, indices, value = primals
    product = scatter(wide(tensor), indices, value, dim, np.multiply) * wide(grad)
    return (product / tensor).astype(grad.dtype), (product[places(indices, dim)] / value).astype(grad.dtype)


def gather(tensor, indices, dim):
    return tensor[places(indices, dim)]


def gather_vjp_assigning(primals, grad, out, dim):
    gradient = np.zeros_like(primals[0])
    gradient[places(primals[1], dim)] = grad
    return gradient


def quaternion_inverse(a, b):
    q = wide(b)
    return (wide(a)[..., None] * q * [-1, -1, -1, 1] / (q * q).sum(-1, keepdims=True)).astype(a.dtype)


def stepwise_matmul(a, b):
    total = (a[..., :0] @ (b[:0] if b.ndim == 1 else b[..., :0, :])).astype(a.dtype)
    for k in range(a.shape[-1]):
        total = total + a[..., k : k + 1] @ (b[k : k + 1] if b.ndim == 1 else b[..., k : k + 1, :])
    return total


def naive_softmax(x, axis):
    powers = np.exp(wide(x)).astype(x.dtype)
    return (powers / wide(powers).sum(axis, keepdims=True)).astype(x.dtype)


def fault(name, op, dtype, causes, forward, params=None, allow=(), **rule):
    """A rule's keyword is the mode. In `causes`, one that ends in ? may be named too."""
    mode = next(iter(rule), "forward")
    return pytest.param(op, dtype, mode, params or {}, allow, wrap(forward, **rule), causes.split(), id=name)


ADD, MUL = {"update": "add", "dim": 0}, {"update": "mul", "dim": 0}
FAULTS = [
    fault(
        "bfloat16 keeps the top half",
        "add",
        "bf16",
        "truncation",
        lambda a, b: top_half(a.astype("f") + b, a),
    ),
    fault("a quotient rounded to zero", "div", "f32", "truncation", lambda a, b: chopped(wide(a) / b, a)),
    fault(
        "ties away from zero", "add", "bf16", "ties-away", lambda a, b: top_half(a.astype("f") + b, a, 0x8000)
    ),
    fault(
        "a cast through float32",
        "cast",
        "f64",
        "double-rounding",
        lambda x: x.astype("f").astype("e"),
        {"to": "f16"},
    ),
    fault("fma in float64", "fma", "f32", "double-rounding", lambda a, b, c: (wide(a) * b + c).astype("f")),
    fault("fma not fused", "fma", "f32", "double-rounding intermediate-overflow?", lambda a, b, c: a * b + c),
    fault("times the reciprocal", "div", "f32", "reciprocal", lambda a, b: a * (1 / b)),
    fault("times a float64 reciprocal", "div", "f64", "reciprocal", lambda a, b: a * (1 / b)),
    fault(
        "times a scalar's reciprocal",
        "div",
        "f16",
        "reciprocal",
        lambda a, b: a * (1 / b) if b.size < a.size else a / b,
    ),
    fault("results flushed", "div", "f32", "flushed-subnormals", lambda a, b: flush(a / b)),
    fault("inputs flushed", "add", "f64", "flushed-subnormals", lambda a, b: flush(a) + flush(b)),
    fault(
        "inputs and results flushed",
        "mul",
        "e5m2",
        "flushed-subnormals",
        lambda a, b: flush((wide(flush(a)) * wide(flush(b))).astype(a.dtype)),
    ),
    fault("a lost zero sign", "div", "f32", "zero-sign", lambda a, b: a / b + np.float32(0)),
    fault("saturates", "add", "f16", "saturation", lambda a, b: np.clip(a + b, -65504, 65504)),
    fault(
        "float64 by float32",
        "div",
        "f64",
        "narrow-precision",
        lambda a, b: wide(a.astype("f") / b.astype("f")),
    ),
    fault("an epsilon below", "div", "f32", "", lambda a, b: a / (b + np.float32(1e-30))),
    fault("NaN to zero", "div", "f32", "", lambda a, b: np.where(np.isnan(a / b), 0, a / b)),
    fault("textbook complex64", "div", "c64", "intermediate-overflow intermediate-underflow", textbook),
    fault("textbook complex128", "div", "c128", "intermediate-overflow intermediate-underflow", textbook),
    fault("a tail of zeros", "div", "f32", "vector-tail", in_tail(8, lambda a, b: 0)),
    fault(
        "a tail by reciprocal", "div", "f32", "vector-tail reciprocal", in_tail(16, lambda a, b: a * (1 / b))
    ),
    fault("memory order for C order", "add", "f32", "layout", forgets_order),
    fault("one block only", "add", "f32", "long-arrays", one_block),
    fault(
        "b squared", "div", "f32", "intermediate-overflow intermediate-underflow", np.divide, vjp=squares_b
    ),
    fault("Endia's jvp", "div", "f32", "", np.divide, jvp=lambda x, t: (t[0] - t[1] * x[0]) / x[1]),
    fault(
        "a jvp without tb", "div", "f32", "missing-term", np.divide, jvp=lambda x, t: t[0] / x[1] + 0 * x[0]
    ),
    fault(
        "a gradient 0.05% off", "div", "f32", "", np.divide, vjp=partial(div_vjp, change=lambda x: x * 1.0005)
    ),
    fault(
        "a gradient's sign", "div", "f32", "wrong-sign", np.divide, vjp=partial(div_vjp, change=np.negative)
    ),
    fault("conjugates", "div", "c64", "conjugate", np.divide, vjp=partial(div_vjp, change=np.conj)),
    fault(
        "does not conjugate", "div", "c64", "missing-conjugate", np.divide, allow=["conjugate"], vjp=div_vjp
    ),
    fault(
        "drops one of 10,000",
        "div",
        "f32",
        "dropped-term?",  # too few sums are so long to tell a lost term from any other error of that size
        np.divide,
        vjp=partial(div_vjp, add=drops_one_of_many),
    ),
    fault(
        "add drops one of 10,000",
        "add",
        "bf16",
        "dropped-term?",
        np.add,
        vjp=partial(add_vjp, add=drops_one_of_many),
    ),
    fault(
        "a float16 gradient sum",
        "add",
        "f16",
        "narrow-accumulator",
        np.add,
        vjp=partial(add_vjp, add=stepwise("e")),
    ),
    fault(
        "a float32 gradient sum",
        "add",
        "f64",
        "narrow-accumulator",
        np.add,
        vjp=partial(add_vjp, add=stepwise("f")),
    ),
    fault(
        "a float16 product",
        "scatter",
        "f16",
        "narrow-accumulator",
        partial(scatter, combine=np.multiply, through=np.array),
        MUL,
    ),
    fault(
        "an empty sum is one",
        "sum",
        "f32",
        "",
        lambda x: (wide(x).sum() if x.size else np.ones(())).astype("f"),
        {"axes": None},
    ),
    fault("a lost duplicate", "scatter", "f32", "lost-update", loses_duplicates, ADD),
    fault(
        "a bfloat16 accumulator",
        "scatter",
        "bf16",
        "narrow-accumulator",
        partial(scatter, through=np.array),
        ADD,
    ),
    fault("the first wins", "scatter", "f32", "any-duplicate", first_wins, {"update": "assign", "dim": 0}),
    fault(
        "max skips NaN",
        "scatter",
        "f32",
        "ignore-nan zero-sign?",
        partial(scatter, combine=np.fmax),
        {"update": "max", "dim": 0},
    ),
    fault(
        "mul's gradient divides",
        "scatter",
        "f32",
        "division-by-zero intermediate-overflow? intermediate-underflow?",
        partial(scatter, combine=np.multiply),
        MUL,
        vjp=mul_vjp_by_division,
    ),
    fault(
        "gather's gradient assigns",
        "gather",
        "f32",
        "lost-update",
        gather,
        {"dim": 0},
        vjp=gather_vjp_assigning,
    ),
    fault(
        "a sum without its last term",
        "sum",
        "f32",
        "dropped-term",
        lambda x: wide(x).ravel()[:-1].sum().astype("f"),
        {"axes": None},
    ),
    fault("a float16 matmul accumulator", "matmul", "f16", "narrow-accumulator", stepwise_matmul),
    fault(
        "softmax without its maximum",
        "softmax",
        "f32",
        "intermediate-overflow intermediate-underflow?",
        naive_softmax,
        {"axis": -1},
    ),
    fault(
        "1 - tanh squared", "tanh", "f32", "cancellation", np.tanh, vjp=lambda x, g, out: g * (1 - out * out)
    ),
    fault(
        "log of 1 + x", "log1p", "f32", "cancellation zero-sign?", lambda x: np.log(wide(1 + x)).astype("f")
    ),
    fault(
        "a quaternion's inverse",
        "div_approx",
        "f32",
        "quaternion-inverse",
        quaternion_inverse,
        {"overload": "scalar/quaternion"},
    ),
]


@pytest.mark.parametrize(("op", "dtype", "mode", "params", "allow", "impl", "causes"), FAULTS)
def test_a_planted_fault_is_caught_named_and_replayed(op, dtype, mode, params, allow, impl, causes):
    (check,) = plan([op], [dtype], [mode], params)
    settings = Settings(allow=frozenset(allow))
    result = run_check(impl, check, settings)
    assert result.verdict == "fail", result.message
    assert {c for c in causes if c[-1] != "?"} <= set(result.causes) <= {c.rstrip("?") for c in causes}
    for witness in filter(lambda x: x.failed, [result.worst, *result.examples.values()]):
        assert (witness.ulp or 0) <= 1.001 * (result.max_ulp or 0)
        assert check_calls(impl, check, settings, [call_of(witness, op, dtype, mode)]).verdict == "fail"


def failure(op, dtype, impl, mode="forward", params=None, **settings):
    (check,) = plan([op], [dtype], [mode], params or {})
    return run_check(impl, check, Settings(**settings))


def shapes(result):
    return [tuple(x.shape) for x in result.worst.inputs.values()]


def test_a_witness_keeps_just_the_length_or_layout_that_the_fault_needs():
    assert shapes(failure("div", "f32", wrap(lambda a, b: a * (1 / b)))) == [(), ()]
    assert shapes(failure("add", "f32", wrap(one_block))) == [(8193,), (8193,)]
    transposed = failure("add", "f32", wrap(forgets_order))
    assert shapes(transposed) == [(2, 2), (2, 2)]
    assert transposed.worst.inputs["b"].layout.strides[0] == 1
    after_a_vector = in_tail(8, lambda a, b: a / b * 2)
    tail = failure("div", "f32", wrap(lambda a, b: after_a_vector(a, b) if a.size > 8 else a / b))
    shape = shapes(tail)[0]
    assert (tail.causes, np.prod(shape), np.ravel_multi_index(tail.worst.index, shape)) == (
        ["vector-tail"],
        9,
        8,
    )


def test_a_kernel_for_one_shape_is_given_no_other():
    seen = set()

    def kernel(a, b):
        seen.add(a.shape)
        return a * (1 / b)

    result = failure("div", "f32", wrap(kernel), shapes=((64, 32),))
    assert (result.causes, seen, shapes(result)) == (["reciprocal"], {(64, 32)}, [(64, 32)] * 2)


def test_an_exhaustive_check_is_diagnosed_too():
    result = failure("div", "e4m3", wrap(lambda a, b: a * (np.ones_like(b) / b)), exhaustive=True)
    assert result.causes == ["reciprocal"]


@given(st.integers(0, 2**32), st.sampled_from([1, 3, 50]))
@hypothesis.settings(derandomize=True, deadline=None, max_examples=12)
def test_noise_has_no_cause(salt, rarity):
    def noisy(a, b):
        q = np.asarray(a / b)
        lot = (q.view(np.uint32).astype(np.uint64) ^ np.uint64(salt)) * np.uint64(2654435761) >> np.uint64(20)
        moved = np.nextafter(q, np.where(lot % 2, np.inf, -np.inf).astype("f"))
        return np.where((lot // 2 % rarity == 0) & np.isfinite(moved) & (abs(q) > 1e-37), moved, q)

    result = failure("div", "f32", wrap(noisy), samples=2000)
    assert (result.verdict, result.causes) == ("fail", [])
