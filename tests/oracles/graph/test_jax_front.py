"""Traced snippets of JAX, against JAX itself and its autodiff. ALL_SNIPPETS=1 runs them all."""

import os

import numpy as np
import pytest
from lastbit.oracles.graph import derivatives, nodes
from lastbit.oracles.graph.arguments import Arguments, returned
from lastbit.oracles.graph.fronts.trace import trace
from lastbit.oracles.graph.plain import Plain

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
snippets = pytest.importorskip("jax_snippets")


def traced(reference, *args):
    arguments = Arguments.of(reference, args, {})
    return trace(reference, arguments), Plain(arguments.arrays)


@pytest.mark.parametrize("snippet", snippets.SNIPPETS if os.environ.get("ALL_SNIPPETS") else snippets.QUICK)
def test_values_and_derivatives_are_jaxs(snippet):
    with jax.enable_x64(True):
        reference, args = snippets.prepared(snippet, np.float64)
        (graph, plain), rng = traced(reference, *args), np.random.default_rng(1)
        wrt = [k for k, x in enumerate(args) if x.dtype == np.float64]
        grads = {
            name: rng.normal(size=y.shape)
            for name, y in graph.outputs.items()
            if y.fmt.bits == 64 and y.fmt.floating
        }

        def loss(*given):
            found = returned(reference(*given))
            return sum(((found[name] * g).sum() for name, g in grads.items()), 0.0), found

        (_, values), slopes = jax.jit(jax.value_and_grad(loss, wrt, has_aux=True))(*args)
    # JAX's attention takes its softmax in float32.
    narrow = any(node.fmt.name == "float32" for node in nodes.ordered(graph.outputs.values()))
    tolerance = 1e-5 if narrow else 1e-11
    assert graph.outputs.keys() == values.keys()
    for name, y in graph.outputs.items():
        assert (y.shape, y.fmt.dtype) == (values[name].shape, values[name].dtype)
        np.testing.assert_allclose(
            plain(y), np.asarray(values[name], float), tolerance, tolerance, err_msg=name
        )
    outputs, inputs = [graph.outputs[name] for name in grads], [graph.inputs[k] for k in wrt]
    found = derivatives.vjp(outputs, list(map(nodes.constant, grads.values())), inputs)
    for node, slope in zip(found, slopes, strict=True):
        np.testing.assert_allclose(plain(node), slope, tolerance, tolerance)
    # Forward mode is the transpose: <grad, J tangent> = <JAX's gradient, tangent>.
    tangents = {x: rng.normal(size=x.shape) for x in inputs}
    pushed = derivatives.jvp(outputs, {x: nodes.constant(t) for x, t in tangents.items()})
    np.testing.assert_allclose(
        sum((plain(y) * g).sum() for y, g in zip(pushed, grads.values(), strict=True)),
        sum((np.asarray(slope) * t).sum() for slope, t in zip(slopes, tangents.values(), strict=True)),
        10 * tolerance,
        10 * tolerance,
    )
