"""Snippets of NumPy, traced and evaluated, against NumPy itself."""

import numpy as np
import pytest
from lastbit.oracles.graph.arguments import Arguments, returned
from lastbit.oracles.graph.boxes import cut
from lastbit.oracles.graph.fronts.trace import trace
from lastbit.oracles.graph.plain import Plain
from ml_dtypes import bfloat16

# One reference a line. It takes those of the `operands` that it names, and returns its last expression.
SNIPPETS = """
x + y, x - w, x * y, x / p, -x, +x, 2 - x, 3 / p, x * 0.1 + 1e-6
x * np.float64(2), np.float32(0.5) * x, np.arange(6) + x, x / np.sqrt(6), np.ones(6, np.float32) * x
x * x, x ** 2, x ** 3, p ** -2, p ** 0.5, np.square(x), np.reciprocal(p)
p ** 1.7, p ** y, 10000 ** x, z ** (i[:, None] + 1)
np.exp(x), np.expm1(x), np.log(p), np.log1p(p), np.sqrt(p), np.tanh(x), np.sin(x), np.cos(x)
np.exp2(x), np.log2(p), np.log10(p), np.tan(x), np.sinh(x), np.cosh(x), np.arcsinh(x)
np.sort(x), np.argsort(x, 0, kind="stable"), np.arctan2(x, y), np.arcsin(p / 4), np.arctan(x)
np.logaddexp(x, y), np.hypot(x, y), np.arctanh(p / 4), np.arccosh(p + 1), np.deg2rad(x)
abs(x), np.sign(z), np.floor(x), np.ceil(x), np.rint(x), np.trunc(x), np.copysign(x, y)
np.round(x), x.round(1)
x // p, x % p, np.fmod(x, p), np.heaviside(z, 0.5)
np.maximum(x, 0), np.minimum(x, y), np.fmax(x, y), np.fmin(x, w)
np.clip(x, -0.5, 0.5), x.clip(0, None), np.clip(x, -p, p), x.clip(max=1)
x < y, x <= 0, x > w, z == 0, z != 1, ~m, m & (x > 0), m | (x > 0), m ^ (x > 0), i > 2.5
np.logical_and(z, m), np.logical_not(z), m + m, m * x, np.signbit(x), np.isclose(x, y, atol=1)
np.where(m, x, y), np.where(m, x, 0), np.where(x > 0, 1.0, -1), np.where(z, x, -np.inf)
np.isinf(x / z), np.isnan(z / z), np.isfinite(x / z), np.nan_to_num(z / z, nan=2)
x.astype(np.float64), (z * 50).astype(np.int8), z.astype(bool), np.astype(i, np.float32)
i / 2, i * 0.5, np.sqrt(i), i // 2, (i - 3) % 4, 2 ** i, i + u[:, 0], x + i[:, None]
u & 15, u >> 4, u << 3, u + 200, u * u, ~u, u.astype(np.int8), -u, u // 7, u.sum(1), u > 300
(u[..., None] >> np.arange(0, 8, 4)) & 15, np.exp(u // 255) > 2
x.sum(), x.sum(-1), np.sum(t, (0, 2), keepdims=True), x.sum(0, np.float64), m.sum(0)
np.sum(x, 1, where=m), np.sum(x, initial=2), np.nansum(x, 0), np.max(x, 1, where=m, initial=-1)
x.mean(), x.mean(-1, keepdims=True), np.mean(t, axis=(1, 2)), i.mean(), x.mean(0, dtype=np.float64)
x.var(), x.var(-1, ddof=1), np.std(x, 0, keepdims=True), i.var()
x.max(), x.min(1), np.amax(t, (0, 1)), np.max(x, axis=-1, keepdims=True), u.min(0), m.min(0)
x.argmax(), x.argmin(1), np.argmax(z, -1, keepdims=True)
x.prod(), np.prod(z, 1), x.cumsum(), x.cumsum(1), np.cumprod(x, 1), m.cumsum(0)
m.any(), m.all(1), np.any(z, 0, keepdims=True), np.count_nonzero(z, axis=1)
np.add.reduce(x), np.maximum.reduce(x, 1), np.add.accumulate(x, 1), np.subtract.outer(w, x)
np.linalg.norm(x), np.linalg.norm(x, axis=-1, keepdims=True), np.linalg.norm(w, 1)
np.linalg.norm(x, np.inf, 1)
x @ a, x @ w, w @ a, w @ w, t @ a, t @ t.mT, np.ones((2, 4)) @ x, u @ u.T
np.dot(x, a), x.dot(w), np.dot(t, a), np.inner(x, y), np.vdot(x, y), np.outer(w, w), np.vecdot(x, y)
np.tensordot(t, a, 1), np.tensordot(x, y), np.tensordot(t, x, (2, 1)), np.tensordot(w, w, 0)
np.einsum("ij,jk->ik", x, a), np.einsum("ij,ij", x, y), np.einsum("...d,d", t, w), np.einsum("ij->ji", x)
np.einsum("ii->i", x[:, :4]), np.einsum("ij,jk,lk->il", x, a, a), np.trace(x)
x.reshape(-1), x.reshape(2, 12), np.reshape(x.T, (3, -1)), t.ravel(), t.flatten(), x[:1, :1].reshape(())
x.T, t.transpose(2, 0, 1), t.transpose((1, 0, 2)), t.swapaxes(0, -1), np.moveaxis(t, 0, -1)
x[None].squeeze(), np.expand_dims(x, (0, -1)), np.broadcast_to(w, (3, 6)), np.atleast_2d(w)
x[1], x[-1, 2], x[:, 1:4], x[..., ::2], x[None, :, None], x[::-1, 4:0:-2], x[2:2], list(t)
np.split(x, 2, -1), np.split(x, [1, 3]), np.array_split(x, 4, axis=1)
np.concatenate([x, y]), np.concatenate((x, y), axis=None), np.stack([x, y], -1), np.hstack([x, y])
np.vstack([w, x]), np.append(w, w), np.concatenate([np.zeros((4, 1), x.dtype), x], 1)
np.flip(x), np.flip(x, 1), np.roll(x, 2, 1), np.roll(x, 5), np.roll(x, (1, -1), (0, 1))
np.tile(x, 2), np.tile(w, (2, 3)), np.repeat(x, 2, 1), x.repeat(3), np.repeat(x, i, 0)
np.tril(x), np.triu(t, 1), np.diag(w), np.diag(x, 1), x.diagonal(-1), np.diff(x), np.diff(x, 2, 0)
np.pad(x, 1), np.pad(x, ((0, 1), (2, 0)), constant_values=3)
np.pad(x, 2, "edge"), np.pad(x, 2, "reflect"), np.pad(x, 2, "symmetric"), np.pad(x, (1, 3), "wrap")
w[i], x[:, i], w[i - 6], x[[0, 2]], t[:, [2, 0], 1:], w[i[0]], w[j]
x[np.arange(4), i], x[np.arange(4)[:, None], j], x[i % 4, i], x[j % 4, np.arange(3)]
t[[0, 1], :, [5, 2]], t[:, j % 3, j], t[0, :, i], t[..., 1, i], t[:, None, [0, 1], None, [1, 2]]
x[m], x[m[:, 0]], x[:, m[0]], x[x > 0], np.nonzero(m), np.where(m)
np.take(x, j), np.take(x, i - 6, 1), np.take_along_axis(x, j, 1), np.take_along_axis(w[None], j, 1)
np.eye(6)[i] * x, np.arange(6) == i[:, None]
r = x.copy(); r[1] = w; r[:, ::2] = 0; r[2:, 1] += y[:2, 0]; r[::-1, 3] = y[:, 0]; r
r = x.copy(); r[m] = 0; r[m[:, 0]] = w; r[r < 0] *= 2; r
r = x.copy(); r[np.arange(4), i] -= 1; r[i % 4] = y; r[:, [0, 5]] = y[:, :2]; r
r = t.copy(); r[[0, 1], :, [5, 2]] = x[:2, :3]; r[:, j % 3, j] = 2; r[0, :, i] = x[:, :3]; r
r = x.copy(); s = r.T[1:3]; r *= 2; s += 1; r.reshape(-1)[::5] = 3; r, s
r = x.copy(); s = r.T.reshape(-1); s[:] = 0; h = r[0, 0]; r[0] = 1; r, s, h
r = np.zeros_like(x); np.add.at(r, i % 4, y); np.add.at(r, (i % 4, i), 1); r
r = x.copy(); np.put_along_axis(r, j, y[:, :3], 1); np.fill_diagonal(r, 0); np.copyto(r, y, where=m); r
r = np.empty_like(x); np.exp(x, out=r); np.divide(r, p, out=r, where=m); np.sum(x, 0, out=r[0]); r
r = np.zeros((4, 6)); r += x; r *= y; r
np.ones_like(x, shape=(2, 3)), np.full_like(x, 2), np.zeros((2, 2), like=x), np.zeros_like(x, dtype=int)
x[: i.max()], x * int(i.sum()), x if np.isfinite(x).all() else y, x * len(x) / x.size
r = np.exp(x - x.max(-1, keepdims=True)); r / r.sum(-1, keepdims=True)
(x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * w
0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
""".strip().splitlines()
SHAPES = {"x": (4, 6), "y": (4, 6), "w": (6,), "a": (6, 5), "t": (2, 3, 6)}


def operands(dtype):
    rng = np.random.default_rng(0)
    floats = {name: rng.normal(size=shape) for name, shape in SHAPES.items()}
    floats |= {"p": rng.uniform(0.2, 3, (4, 6)), "z": rng.integers(-2, 3, (4, 6))}  # z has ties and zeros
    return {name: x.astype(dtype) for name, x in floats.items()} | {
        "m": np.arange(24).reshape(4, 6) % 5 % 2 == 0,
        "i": np.array([2, 0, 5, 2]),
        "j": rng.integers(0, 6, (4, 3)),
        "u": rng.integers(0, 256, (4, 6), np.uint8),
    }


def prepared(snippet, dtype):
    given = operands(dtype)
    names = [name for name in compile(snippet, "", "exec").co_names if name in given]
    *steps, last = snippet.split("; ")
    scope = {"np": np, "__name__": "snippet"}
    exec(f"def reference({', '.join(names)}): {'; '.join([*steps, f'return {last}'])}", scope)
    reference, args = scope["reference"], [given[name] for name in names]
    with np.errstate(all="ignore"):
        return reference, Arguments.of(reference, args, {}), returned(reference(*args))


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_values_and_their_parts_are_numpys(snippet):
    reference, arguments, expected = prepared(snippet, np.float64)
    graph, rng = trace(reference, arguments), np.random.default_rng(1)
    assert list(graph.outputs) == list(expected)
    for name, node in graph.outputs.items():
        whole = Plain(arguments.arrays)(node)
        np.testing.assert_allclose(
            whole, np.asarray(expected[name], float), 1e-11, 1e-11, err_msg=name, strict=True
        )
        for _ in range(3 if node.size else 0):
            box = tuple(
                range(low, high + 1) for low, high in (sorted(rng.integers(0, n, 2)) for n in node.shape)
            )
            np.testing.assert_allclose(Plain(arguments.arrays)(node, box), cut(whole, box), 1e-12, 1e-12)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, bfloat16])
@pytest.mark.parametrize("snippet", SNIPPETS)
def test_dtypes_are_numpys(snippet, dtype):
    try:
        reference, arguments, expected = prepared(snippet, dtype)
    except TypeError:
        assert dtype is bfloat16  # which NumPy itself does not take everywhere
        return
    found = {name: (x.shape, x.fmt.dtype) for name, x in trace(reference, arguments).outputs.items()}
    assert found == {name: (x.shape, x.dtype) for name, x in expected.items()}


def random_key(rng, shape):
    """Any mix of slices, integers, arrays, masks and new axes. NumPy itself may refuse it."""
    items = []
    for n in shape[: rng.integers(1, len(shape) + 1)]:
        choices = [
            slice(*rng.integers(-n, n + 1, 2).tolist(), int(rng.choice([1, 2, -1]))),
            slice(None),
            int(rng.integers(-n, n)),
            rng.integers(-n, n, 3),
            rng.integers(-n, n, (2, 1)),
            np.arange(n),
            np.arange(n)[:, None],
            np.arange(n) < 3,
        ]
        items += [choices[rng.integers(len(choices))], *[None] * int(rng.random() < 0.1)]
    return tuple(items)


def test_random_keys_read_and_write_as_in_numpy():
    rng, tried = np.random.default_rng(2), 0
    for _ in range(400):
        x, order = rng.normal(size=(3, 4, 3, 5)), rng.permutation(4)
        key = random_key(rng, x.transpose(order).shape)
        try:
            values = rng.normal(size=x.transpose(order)[key].shape[rng.integers(2) :])
        except IndexError:
            continue

        def reference(x, values, order=order, key=key):
            new, sums = x.copy(), x.copy()
            new.transpose(order)[key] = values
            np.add.at(sums.transpose(order), key, values)
            return x.transpose(order)[key], new, sums

        arguments, tried = Arguments.of(reference, (x, values), {}), tried + 1
        for node, own in zip(trace(reference, arguments).outputs.values(), reference(x, values), strict=True):
            np.testing.assert_allclose(
                Plain(arguments.arrays)(node), own, 0, 1e-12, err_msg=str(key), strict=True
            )
    assert tried > 300
