"""The compiled evaluator, held to real arithmetic: NumPy's in each dtype, and mpmath's."""

import ml_dtypes
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lastbit.core import threads
from lastbit.core.formats import F32, F64
from lastbit.oracles.graph import nodes
from lastbit.oracles.graph.allowance import evaluate
from lastbit.oracles.graph.allowance import examiner as examining
from lastbit.oracles.graph.allowance.examiner import Examiner
from lastbit.oracles.graph.arguments import Arguments
from lastbit.oracles.graph.boxes import whole
from lastbit.oracles.graph.fronts.trace import trace
from lastbit.oracles.graph.functions import FUNCTIONS

DTYPES = [ml_dtypes.bfloat16, np.float16, np.float32, np.float64]


def examine(function, *args):
    (root,) = trace(function, Arguments.of(function, args, {})).outputs.values()
    return root, Examiner([root], args, ())


def wide(x):
    """NumPy adds 16-bit numbers up in their own dtype, which no kernel may."""
    return x.astype(np.float32) if x.dtype.itemsize < 4 else x


UNARY = {
    "exp": np.exp,
    "tanh": np.tanh,
    "sin": np.sin,
    "root": lambda x: np.sqrt(abs(x)),
    "log": lambda x: np.log(abs(x)),
    "log1p": lambda x: np.log1p(x * x),
    "floor": np.floor,
    "centred": lambda x: x - wide(x).mean(-1, keepdims=True).astype(x.dtype),
    "shifted": lambda x: x - x.max(0, keepdims=True),
    "scan": lambda x: wide(x).cumsum(-1).astype(x.dtype),
    "flipped": lambda x: x.T[::-1],
}
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "maximum": np.maximum,
    "choose": lambda a, b: np.where(a > b, a + a, -b),
    "matmul": lambda a, b: (wide(a) @ wide(b)).astype(a.dtype),
}
EXPRESSIONS = st.recursive(
    st.sampled_from([0, 1]),
    lambda inner: (
        st.tuples(st.sampled_from(list(UNARY)), inner)
        | st.tuples(st.sampled_from(list(BINARY)), inner, inner)
    ),
    max_leaves=6,
)


def run(expression, *args):
    if isinstance(expression, int):
        return args[expression]
    return (UNARY | BINARY)[expression[0]](*(run(own, *args) for own in expression[1:]))


@settings(max_examples=150)
@given(EXPRESSIONS, st.sampled_from(DTYPES), st.sampled_from([2**-6, 1, 8]), st.integers(0, 99))
@np.errstate(all="ignore")
def test_any_expression_is_as_good_as_itself(expression, dtype, scale, seed):
    args = tuple((np.random.default_rng(seed).standard_normal((2, 24, 24)) * scale).astype(dtype))
    found = examine(lambda *own: run(expression, *own), *args)[1].judge(0, run(expression, *args), False)
    assert not found.failures, found.worst


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def scattered(x, w, index):
    return np.take_along_axis(np.tanh(x), index, -1).sum(0)


TILED = {
    "rows": lambda x, w, index: softmax(x) * w[0, :1],
    "columns": lambda x, w, index: (x - x.mean((0, 1))).reshape(-1, 10)[3::7, ::-1],
    "attention": lambda x, w, index: softmax(x @ w) @ w.T,
    "causal": lambda x, w, index: softmax(np.where(np.tri(37, 45, 2, bool), x @ w, -np.inf)) @ w.T,
    "window": lambda x, w, index: softmax(np.where(np.tri(37, 50, -1, bool), -np.inf, x)),
    "joined": lambda x, w, index: np.concatenate([x[..., 25:], -x[..., :25]], -1).transpose(2, 0, 1),
    "scan": lambda x, w, index: np.cumsum((x * x).ravel()),
    "gather": scattered,
    "argmax": lambda x, w, index: (x + x).argmax(1),
}


@pytest.mark.parametrize("name", TILED)
def test_tiles_and_threads_change_nothing(name, monkeypatch):
    rng = np.random.default_rng(1)
    x, w, index = (
        rng.standard_normal((3, 37, 50)),
        rng.standard_normal((50, 45)),
        rng.integers(0, 50, (3, 37, 9)),
    )
    args = x.astype(np.float32), w.astype(np.float32), index
    exact = TILED[name](args[0].astype(float), args[1].astype(float), index)
    got = TILED[name](*args)
    got[(-1,) * got.ndim] += 1

    def found(count):
        monkeypatch.setattr(threads, "_count", count)
        root, examiner = examine(TILED[name], *args)
        values = np.broadcast_to(examiner.words(root, whole(root.shape))[0], exact.shape)
        np.testing.assert_allclose(values, exact, 1e-10, 1e-11)
        own = examiner.judge(0, got)
        return own.count, own.beyond, own.worst.place, own.worst.limit

    at_once = found(1)
    assert at_once[:3] == (got.size, 1, tuple(n - 1 for n in got.shape))
    for module, constant, value in (
        (evaluate, "TILE", 96),
        (examining, "TILE", 96),
        (evaluate, "BLOCK", 400),
        (evaluate, "_SIDE", 4),
    ):
        monkeypatch.setattr(module, constant, value)
    tiled = found(1)
    assert tiled == found(3)
    assert tiled[:3] == at_once[:3]
    assert tiled[3] == pytest.approx(at_once[3], rel=0.25)


@pytest.mark.parametrize(("fmt", "bits"), [(F32, 33), (F64, 57)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_far_closer_than_any_kernel(name, fmt, bits):
    x = np.geomspace(1e-6, 20, 60).astype(fmt.dtype)
    x = x if name in ("log", "log1p", "sqrt", "rsqrt") else np.concatenate([x, -x])
    root = nodes.apply(name, nodes.argument(0, x.shape, fmt))
    words = Examiner([root], [x], ()).words(root, whole(x.shape))
    own = {"rsqrt": lambda z: z**-0.5, "sigmoid": mpmath.sigmoid}.get(name) or getattr(mpmath, name)
    with mpmath.workprec(200):
        for z, *found in zip(x.tolist(), *(y.tolist() for y in words), strict=True):
            assert abs(mpmath.fsum(found) / own(mpmath.mpf(z)) - 1) < 2.0**-bits, z


@pytest.mark.parametrize(
    "function", [lambda a, b: a @ b, lambda a, b: (a[:4] * b.T).sum(-1), lambda a, b: a.cumsum(-1)[:, -1]]
)
def test_sums_of_float64_are_worked_out_in_double_words(function):
    rng = np.random.default_rng(2)
    a, b = rng.standard_normal((5, 300)), rng.standard_normal((300, 4))
    root, examiner = examine(function, a, b)
    with mpmath.workprec(200):
        exact = function(*map(np.frompyfunc(mpmath.mpf, 1, 1), (a, b)))
        high, low = examiner.words(root, whole(root.shape))
        assert abs(exact - high - low).max() < 2.0**-62


def test_a_decision_near_its_threshold_has_two_answers_and_none_between():
    def step(a, b):
        return np.where(a + b > a, a * 8, a)

    a, b = np.ones(3, np.float32), np.float32([2**-70, 1, -1])
    examiner = examine(step, a, b)[1]
    failures = [
        examiner.judge(0, np.float32(got)).failures for got in ([8, 8, 1], [1, 8, 1], [4, 8, 1], [8, 1, 8])
    ]
    assert failures == [0, 0, 1, 2]


def test_a_decision_on_exact_numbers_has_one_answer():
    x = np.float32([0.5, 1.5, 2.5])
    examiner = examine(np.rint, x)[1]
    assert [examiner.judge(0, np.float32(got)).failures for got in ([0, 2, 2], [1, 2, 3])] == [0, 2]


def test_a_sum_of_equal_terms_may_drift_as_a_plain_loop_does():
    x = np.full((1, 50_000), 0.1, np.float32)
    examiner, loop = examine(lambda x: x.sum(-1), x)[1], x.cumsum(-1)[:, -1]
    assert abs(loop[0] / 5000 - 1) > x.size / 16 * 2.0**-24
    assert [examiner.judge(0, got).failures for got in (loop, loop * np.float32(1.01))] == [0, 1]
