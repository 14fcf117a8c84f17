"""What is particular to JAX: its arrays, its rules for derivatives, and twins in it."""

from functools import partial

import lastbit
import numpy as np
import pytest
from lastbit import InputError, assert_close, assert_like

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def normal(*shape, dtype="float32", seed=0):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape).astype(jnp.dtype(dtype)))


def verdicts(kernel, reference, args, inputs="given", **options):
    return [
        r.verdict for r in lastbit.check(impl=kernel, like=reference, args=args, inputs=inputs, **options)
    ]


def rms_norm(x, params, eps=1e-6):
    wide = x.astype(jnp.float32)
    scale = lax.rsqrt((wide * wide).mean(-1, keepdims=True) + eps)
    return (wide * scale).astype(x.dtype) * params["weight"]


def in_pallas(x, params, eps=1e-6):
    from jax.experimental import pallas

    def block(x, weight, out):
        wide = x[...].astype(jnp.float32)
        out[...] = (wide / jnp.sqrt((wide * wide).mean(-1, keepdims=True) + eps) * weight[...]).astype(
            out.dtype
        )

    return pallas.pallas_call(block, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=True)(
        x, params["weight"]
    )


def test_a_pallas_kernel_and_its_twin_with_a_wrong_eps():
    args = normal(8, 128, dtype="bfloat16"), {"weight": normal(128, dtype="bfloat16")}
    assert_like(jax.jit(in_pallas, donate_argnums=0), rms_norm, args)
    (result,) = lastbit.check(impl=jax.jit(partial(in_pallas, eps=1e-5)), like=rms_norm, args=args)
    line = rms_norm.__code__.co_firstlineno + 2
    assert result.verdict == "fail" and result.explanations[0].startswith(
        f"line {line}: 1e-6 behaves as 1e-5"
    )


def test_attention_in_bfloat16_and_its_twin_without_the_mask():
    q, k, v = (normal(1, 16, 2, 8, dtype="bfloat16", seed=seed) for seed in range(3))
    attention, causal = (
        jax.jit(jax.nn.dot_product_attention, static_argnames="is_causal"),
        {"is_causal": True},
    )
    assert_close(attention(q, k, v, **causal), jax.nn.dot_product_attention, (q, k, v), causal)
    with pytest.raises(AssertionError):
        assert_close(attention(q, k, v), jax.nn.dot_product_attention, (q, k, v), causal)


def gated(x, y):
    return jax.nn.relu(x) * y


def with_backward(opens):
    kernel = jax.custom_vjp(gated)
    kernel.defvjp(
        lambda x, y: (gated(x, y), (x, y)),
        lambda saved, g: (jnp.where(opens(saved[0], 0), g * saved[1], 0), g * jnp.maximum(saved[0], 0)),
    )
    return kernel


def test_a_custom_vjp_is_held_to_the_rule_of_relu():
    args = jnp.round(normal(8, 32)), normal(8, 32, seed=1)
    assert verdicts(with_backward(jnp.greater), gated, args, mode="vjp") == ["pass", "pass"]
    assert verdicts(with_backward(jnp.greater_equal), gated, args, grad=args[1]) == ["pass", "fail", "pass"]
    assert verdicts(with_backward(jnp.greater), gated, args, mode="jvp") == ["skipped"]
    assert verdicts(gated, with_backward(jnp.greater), args, mode="jvp", wrt="x") == ["pass"]


def test_a_straight_through_estimator_keeps_its_rule():
    estimator = jax.custom_jvp(lambda x: jnp.round(x))
    estimator.defjvps(lambda t, y, x: t)
    args = normal(8, 32), normal(8, 32, seed=1)

    def reference(x, y):
        return estimator(x) * y

    assert verdicts(lambda x, y: (x + lax.stop_gradient(jnp.round(x) - x)) * y, reference, args, wrt="x") == [
        "pass",
        "pass",
    ]
    assert verdicts(lambda x, y: jnp.round(x) * y, reference, args, wrt="x") == ["pass", "fail"]


@pytest.mark.parametrize("backward", [lambda g: jnp.clip(g, -1, 1), lambda g: g + 1, jnp.ones_like])
def test_a_rule_that_is_not_linear_is_refused_only_for_gradients(backward):
    reference = jax.custom_vjp(lambda x: x * 2)
    reference.defvjp(lambda x: (x * 2, None), lambda _, g: (backward(g),))
    assert verdicts(reference, reference, normal(8, 32)) == ["pass"]
    with pytest.raises(InputError, match=r"the derivative of .* cannot be traced.*not linear"):
        verdicts(reference, reference, normal(8, 32), mode="vjp")


def test_a_number_counts_as_written_and_not_as_rounded():
    x = normal(64, 128, dtype="bfloat16")

    def scaled(x, factor=1 / 127.51):  # nearly half an ulp from bfloat16's nearest number
        return x * factor

    for sound in (scaled(x), scaled(x.astype("float32")).astype(x.dtype)):
        assert_close(sound, scaled, x)
    with pytest.raises(AssertionError):
        assert_close(scaled(x, 1 / 126), scaled, x)


def test_the_64_bit_mode_is_on_only_for_float64_and_weak_types_stay_weak():
    seen = set()

    def kernel(x, scale):
        seen.add((x.dtype.name, scale.weak_type, jnp.zeros(()).dtype.name))
        return x * scale

    args = normal(8, 32, dtype="bfloat16"), jnp.asarray(0.5)
    assert verdicts(kernel, lambda x, scale: x * scale, args, dtype=["bf16", "f64"]) == ["pass", "pass"]
    assert seen == {("bfloat16", True, "float32"), ("float64", True, "float64")}


def test_given_outputs_may_flush_subnormals_as_xla_does():
    x = jnp.asarray(np.float32([1e-20, 2, 3]))
    assert_close(x * x, jnp.square, x)
    with pytest.raises(AssertionError):
        assert_close(np.float32([0, 4, 9]), jnp.square, x)
    with pytest.raises(InputError, match=r"JAX arrays hold no \.grad"):
        assert_close(x * x, jnp.square, x, grad=x)


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x: jnp.fft.fft(x).real, "complex64 numbers are not supported"),
        (lambda x: lax.lgamma(x), "JAX's lgamma cannot be traced"),
        (lambda x: jnp.linalg.cholesky(x[:, :8]), "JAX's cholesky cannot be traced"),
        (lambda x: x * jax.random.normal(jax.random.key(0), x.shape), "it is random"),
        (lambda x: lax.fori_loop(0, 1000, lambda k, a: a + 1, x), "JAX's scan .* up to 256 iterations"),
        (lambda x: lax.while_loop(lambda a: a.sum() < 9, jnp.exp, x), "JAX's while .* depends on the data"),
        (lambda x: x if x.sum() > 0 else -x, "must work under jax.jit"),
        (lambda x: np.exp(x), "must work under jax.jit"),
    ],
)
def test_a_refusal_names_the_users_line(reference, words):
    with pytest.raises(
        InputError, match=rf"^test_jax.py line {reference.__code__.co_firstlineno}: .*{words}"
    ):
        assert_close(normal(8, 32), reference, normal(8, 32))


def test_arguments_that_cannot_be_judged():
    for reference in (lambda x: jnp.exp(x), lambda x: jnp.sum(x), lambda x: jax.nn.softmax(x)):
        with pytest.raises(InputError, match="needs JAX arrays in args"):
            assert_close(np.ones(3), reference, np.ones(3))
    with pytest.raises(InputError, match="argument key has dtype key"):
        assert_like(gated, lambda x, key: x, (normal(3), jax.random.key(0)))
    with pytest.raises(InputError, match=r"runs under jax\.jit"):
        jax.jit(lambda x: assert_close(x, jnp.abs, x))(normal(3))
