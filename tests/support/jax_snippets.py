"""Short JAX references. The tests hold their graphs to JAX, and scripts/jax_sweep.py judges JAX by them."""

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax import lax, nn


@jax.custom_jvp
def through(x):
    """A straight-through estimator that is cut off at 1."""
    return jnp.round(x)


through.defjvps(lambda t, y, x: jnp.where(abs(x) <= 1, t, 0))


@jax.custom_vjp
def skewed(x, w):
    """Its rule is not its derivative, and is not element-wise."""
    return x * w, x.argmax(-1)


skewed.defvjp(
    lambda x, w: (skewed(x, w), (x, w)),
    lambda saved, g: (-g[0][::-1] * saved[1], (g[0] * jnp.tanh(saved[0])).sum(0)),
)

# One reference a line. It takes those of the `operands` that it names, and returns its last expression.
# An indented line goes on from the one before. The tests run those that are marked with a star.
_LINES = (
    """
* x + y, x - w, x * y, x / p, -x, 2 - x, 3 / p, x * 0.1 + 1e-6
x * x, x**2, x**3, p**-2, x**0, jnp.square(x), x**7
p**0.5, p**-0.5, p**1.7, p**y, 10000.0**x
jnp.exp(x), jnp.expm1(x), jnp.log(p), jnp.log1p(p)
jnp.sqrt(p), lax.rsqrt(p), jnp.reciprocal(p)
jnp.tanh(x), lax.erf(x), lax.erfc(x), jnp.sin(x), jnp.cos(x)
jnp.exp2(x), jnp.log2(p), jnp.log10(p)
jnp.tan(x), jnp.sinh(x), jnp.cosh(x)
jnp.arcsinh(x), jnp.arccosh(p + 1), jnp.arctanh(jnp.tanh(x) / 2)
jnp.hypot(x, y)
jnp.logaddexp(x, y), jnp.logaddexp2(x, y)
special.xlogy(x, p), special.logit(p / 4), special.entr(p)
abs(x), jnp.sign(x), jnp.floor(x), jnp.ceil(x), jnp.round(x), jnp.trunc(x)
* lax.round(z / 2), jnp.round(z / 2), abs(z), jnp.maximum(z, 0), jnp.clip(z, -1, 1), nn.relu(z),
    nn.relu6(3 * z)
nn.softplus(z), nn.elu(z), nn.leaky_relu(z), nn.hard_tanh(z), nn.log_sigmoid(z),
    lax.clamp(0 * z - 1, z, 0 * z + 1)
x % p, jnp.fmod(x, p), x // p
jnp.maximum(x, y), jnp.minimum(x, w), jnp.fmax(x, y), jnp.clip(x, -p, p), lax.clamp(-p, x, p)
x < y, x <= 0, x > y, x >= w, z == 0, z != 1, ~m, m & (x > 0), m | (x > 0), m ^ (x > 0), m + m, m * m
jnp.where(m, x, y), jnp.where(m, x, 0), jnp.where(x > 0, 1.0, -1.0) * y, x * m, x + i[:, None]
lax.select_n(j[:, :1] % 3 + 0 * m, x, y, p), jnp.select([x > 1, x > 0], [x, y], 0.5)
jnp.isinf(x / z), jnp.isnan(z / z), jnp.isfinite(x / z), jnp.nan_to_num(lax.stop_gradient(z / z), 1.0)
* (z * 100).astype("int8"), (z * 100).astype("uint8"), z.astype(bool), (z / z).astype("int32"),
    (i * 99).astype("int8")
(x.astype("float32") * w).astype(x.dtype), i * 0.5, i / 2, m.sum(0), i.mean(), x * jnp.full(6, 0.25)
lax.reduce_precision(lax.stop_gradient(z), 8, 7), lax.reduce_precision(z, 11, 52)
* x, u & 15, u >> 4, u << 3, u + 200, u * u, ~u, u.astype("int8") >> 2, u // 7, u % 7, (i - 3) // 2,
    (i - 3) % 2, i**2, abs(i - 3)
x, lax.shift_right_logical(u.astype("int8"), np.int8(3)), lax.div(i - 3, i * 0 + 2), jnp.sign(i - 2)
(jnp.stack([u & 15, u >> 4], -1).reshape(4, 12).astype(x.dtype) - 8) * x[:, :1]
x.sum(), x.sum(-1), t.sum((0, 2), keepdims=True), jnp.nansum(x, 1), x.sum(0, where=m)
x.mean(), x.mean(-1, keepdims=True), t.mean((1, 2)), jnp.average(x, 1, weights=p)
x.var(), x.var(-1, ddof=1), x.std(0, keepdims=True)
* z.max(), z.min(0), z.max(-1), x.argmax(), z.argmin(1), z.argmax(-1), m.any(), m.all(1), m.max(0), i.min()
x.prod(1), z.prod(0), (i + 1).prod()
jnp.cumsum(x, 1), lax.cumsum(x, 0, reverse=True), jnp.cumsum(m, -1)
jnp.cumprod(x, 1), jnp.cumprod(z, 0)
* lax.cummax(z, 1), lax.cummin(z, 0, reverse=True)
lax.cumlogsumexp(x, 1)
lax.associative_scan(jnp.add, x, axis=1)
jnp.linalg.norm(x), jnp.linalg.norm(x, axis=1), jnp.linalg.norm(x, 1, 0), jnp.linalg.norm(x, jnp.inf, 1)
x @ y.T, x @ w, w @ w, t @ x.T, jnp.outer(w, w), u.astype("int32") @ u.T.astype("int32")
* jnp.einsum("bij,bkj->kbi", t, t), jnp.tensordot(t, x, 2),
    lax.dot_general(t, x, (((2,), (1,)), ((1,), (0,))))
jnp.dot(x, y.T, preferred_element_type=jnp.promote_types(x.dtype, "float32"), precision="highest")
jnp.einsum("ii->i", x[:, :4]), jnp.trace(x), jnp.kron(w, w)
* t.transpose(2, 0, 1), x.reshape(3, 8, order="F"), x[::-1, 1::2], t[1, None, :, -1],
    jnp.roll(x, 2, 1), jnp.tile(x, (2, 1))
jnp.concatenate([x, y], 1), jnp.stack([x, y], 1), jnp.split(x, [1, 4], 1), jnp.unstack(t), jnp.repeat(x, 2, 0)
* lax.pad(x, w[0], [(1, -1, 1), (-2, 3, 0)]), jnp.pad(x, 1), jnp.pad(x, 2, "reflect"), jnp.pad(x, 1, "edge")
jnp.tril(x), jnp.triu(x, 1), jnp.diag(w), jnp.diagonal(x, 1), jnp.eye(4, 6, dtype=x.dtype) * x, jnp.diff(x)
jnp.arange(6) * x, jnp.linspace(0, 1, 6, dtype=x.dtype) * x, jnp.broadcast_to(w, (2, 3, 6)), jnp.copy(x)
* lax.dynamic_slice(t, (i[1], i[0], i[2]), (2, 2, 3)), lax.dynamic_slice(x, (3, -2), (2, 2)), x[i[0]]
* lax.dynamic_update_slice(x, y[:2, :3], (i[2], np.int32(1))),
    lax.dynamic_update_slice(x, y[:2, :3], (i[1], i[0]))
lax.dynamic_update_slice(x, y[:2, :3], (1, 2)), x.at[1].set(w), x.at[:, 1:3].add(y[:, :2]), x.at[::2].set(0)
* x[i], x[:, j], x[jnp.arange(4), i], t[:, i % 4, i], t[i % 2, :, i], x[i - 3, 1:4], x[np.array([1, 0])]
* jnp.take(x, i, 0, fill_value=3), jnp.take(x, i, 0, mode="clip"), jnp.take(x, i, 0, mode="wrap"),
    jnp.take(x, j)
* jnp.take_along_axis(x, j, 1), jnp.take_along_axis(x, j.T[:, :1], 0, fill_value=-1),
    jax.vmap(lambda a, k: a[k])(x, j)
jax.vmap(lambda a, k: lax.dynamic_slice(a, (k,), (3,)))(x, i), jnp.take_along_axis(t, j[None], 2)
* x.at[i].add(y), x.at[i].add(y, mode="clip"), x.at[jnp.arange(4), i].set(w[:4]),
    x.at[i[:3] + 1, 1:3].set(y[:3, :2])
x.at[i - 9].set(1.5), x.at[:, i].subtract(y[:, :4]),
    jnp.put_along_axis(x, j[:, :1], y[:, :1], 1, inplace=False)
jax.ops.segment_sum(x, i, 3), jnp.bincount(i, length=4), jax.vmap(lambda a, k: a.at[k].add(1))(x, j)
jax.vmap(lambda a, b, k: lax.dynamic_update_slice(a, b[:2], (k,)))(x, y, i)
x + lax.stop_gradient(jnp.round(x) - x), lax.stop_gradient(x) * y
* through(x * y) * y, skewed(x, w), jax.checkpoint(lambda a: jnp.sin(a) * y)(x), jax.jit(lambda a: a * w)(x)
* lax.cond(x.sum() > 99, lambda a: jnp.sqrt(-a), jnp.log, p), lax.switch(i[0], [jnp.sin, jnp.cos, jnp.exp], x)
* lax.scan(lambda h, a: (h * 0.5 + a, h * w), w, x), lax.scan(lambda h, a: (h + a, h), w, x, reverse=True)
lax.fori_loop(0, 4, lambda k, a: a.at[k].set(a[k] * y[k] + k), x), lax.map(jnp.sum, x)
lax.while_loop(lambda s: s[0] < i[0], lambda s: (s[0] + 1, s[1] * 2), (0, lax.stop_gradient(x)))
jax.grad(lambda a: (jnp.tanh(a) * y).sum())(x)
nn.relu(x), nn.relu6(x * 4), nn.leaky_relu(x), nn.hard_tanh(x)
nn.sigmoid(x)
nn.silu(x) * y
nn.gelu(x)
nn.gelu(x, approximate=False)
* nn.softplus(x), nn.log_sigmoid(x)
nn.mish(x)
nn.elu(x), nn.celu(x, 1.5), nn.selu(x)
nn.hard_sigmoid(x), nn.hard_silu(x)
nn.soft_sign(x), nn.squareplus(x), nn.sparse_plus(x), nn.sparse_sigmoid(x)
nn.glu(x), nn.log1mexp(p)
nn.softmax(x)
nn.softmax(t, (0, 2)), nn.softmax(x, where=m)
nn.log_softmax(x), nn.log_softmax(x, 0)
nn.logsumexp(x, -1), nn.logsumexp(x), nn.logsumexp(x, 1, b=p)
nn.standardize(x)
nn.one_hot(i, 6, dtype=x.dtype) * x
nn.dot_product_attention(q, k, v)
* nn.dot_product_attention(q, k[:, :, :1], v[:, :, :1], is_causal=True)
nn.dot_product_attention(q, k, v, bias=x[None, None, :, :4], scale=0.3, local_window_size=(1, 1))
a = x.astype(jnp.promote_types(x.dtype, "float32"));
    (a * lax.rsqrt((a * a).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype) * w
(x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * w + y[0]
g = t.reshape(2, 2, -1); (g - g.mean(-1, keepdims=True)) / jnp.sqrt(g.var(-1, keepdims=True) + 1e-5)
x / jnp.maximum(jnp.linalg.norm(x, axis=-1, keepdims=True), 1e-12)
-jnp.take_along_axis(nn.log_softmax(x), i[:, None], 1).mean()
nn.logsumexp(x, -1) - x[jnp.arange(4), i]
-(nn.one_hot(i, 6, dtype=x.dtype) * nn.log_softmax(x)).sum(-1)
-(m * nn.log_sigmoid(x) + ~m * nn.log_sigmoid(-x)).mean()
(nn.softmax(y) * (nn.log_softmax(y) - nn.log_softmax(x))).sum(-1)
d = abs(x - y); jnp.where(d < 1, 0.5 * d * d, d - 0.5).mean(), ((x - y) ** 2).mean()
a, b = jnp.split(x, 2, -1); c, s = jnp.cos(y[:, :3]), jnp.sin(y[:, :3]);
    jnp.concatenate([a * c - b * s, b * c + a * s], -1)
a, b = 0.9 * y + 0.1 * x, 0.99 * p + 0.01 * x * x; w - 1e-3 * a / (jnp.sqrt(b) + 1e-8), a, b
s = abs(x).max(-1, keepdims=True) / 127; jnp.round(x / s).astype("int8"), s
nn.silu(x @ y.T) @ p
* lax.top_k(z, 3), lax.top_k(x, 2), jnp.sort(z), jnp.argsort(z, 0), jnp.argsort(z, descending=True)
jnp.sort(x, 0, descending=True), lax.sort_key_val(z, y), jnp.median(x, 1), jnp.sort(j)
a, b = lax.top_k(nn.softmax(x), 2); a / a.sum(-1, keepdims=True), b
lax.conv(q, k.reshape(4, 4, 2, 2), (1, 2), "SAME"), jnp.convolve(w, x[0, :3])
* lax.conv_general_dilated(t, y.reshape(2, 3, 4), (2,), [(2, -1)], (2,), (2,), ("NWC", "WIO", "NCW"), 2)
lax.conv_transpose(t, y.reshape(2, 6, 2), (2,), "SAME")
* lax.reduce_window(z, -np.inf, lax.max, (2, 3), (1, 2), "SAME"),
    lax.reduce_window(z, np.inf, lax.min, (2, 2), (2, 2), "VALID")
lax.reduce_window(t, 0.0, lax.add, (1, 2, 3), (1, 1, 2), [(0, 0), (1, 0), (1, 1)], (1, 1, 2), (1, 2, 1)) / 6
""".replace("\n    ", " ")
    .strip()
    .splitlines()
)
SNIPPETS = [line.removeprefix("* ") for line in _LINES]
QUICK = [line.removeprefix("* ") for line in _LINES if line.startswith("* ")]
_SHAPES = {"x": (4, 6), "y": (4, 6), "w": (6,), "t": (2, 4, 6), **dict.fromkeys("qkv", (1, 4, 2, 8))}


def operands(dtype):
    rng = np.random.default_rng(0)
    floats = {name: rng.normal(size=shape) for name, shape in _SHAPES.items()}
    floats |= {"p": rng.uniform(0.2, 3, (4, 6)), "z": rng.integers(-2, 3, (4, 6))}  # z has ties and zeros
    return {name: x.astype(dtype) for name, x in floats.items()} | {
        "m": np.arange(24).reshape(4, 6) % 5 % 2 == 0,
        "i": np.array([2, 0, 5, 2], np.int32),  # with a repeat, and one that is beyond the rows
        "j": rng.integers(0, 6, (4, 3), np.int32),
        "u": rng.integers(0, 256, (4, 6), np.uint8),
    }


def prepared(snippet, dtype):
    """The reference, and its arguments."""
    given = operands(dtype)
    code = compile(snippet, "", "exec")
    inner = [name for own in code.co_consts for name in getattr(own, "co_names", ())]
    names = [name for name in given if name in (*code.co_names, *inner)]
    *steps, last = snippet.split("; ")
    scope = {**globals(), "special": jax.scipy.special, "lax": lax, "nn": nn}
    exec(f"def reference({', '.join(names)}): {'; '.join([*steps, f'return {last}'])}", scope)
    return scope["reference"], [jnp.asarray(given[name]) for name in names]
