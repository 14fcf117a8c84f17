"""The derivative that JAX gives an equation, where it may not be that of the equation's steps.

A `custom_jvp` or `custom_vjp` may be anything: relu's has a slope of 0 at 0, where its maximum has 1/2,
and a straight-through estimator's has a slope of 1 where its rounding has none.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...nodes import VIEWS, Node, ordered
from ..recording import Refused

NOT_LINEAR = "its rule raises, or is not linear in the gradient"
_KEEP_ZERO = VIEWS | {"neg", "cast", "div", "sum", "cumsum", "gather", "scatter_add"}


def differs(eqn: Any) -> bool:
    """Whether JAX differentiates this primitive otherwise than the graph would its steps."""
    if eqn.primitive.name in ("logistic", "pow"):  # its formula has several steps, each rounded to 16 bits
        return bool(eqn.outvars[0].aval.dtype.itemsize < 4)
    # JAX differentiates a scan of its own, whose order decides how ties share a maximum's derivative.
    # A remainder's derivative comes from a rounded quotient.
    return eqn.primitive.name in ("cummax", "cummin", "cumlogsumexp", "rem")


def tangent_map(eqn: Any, places: Sequence[int]) -> Any:
    """A jaxpr from the operands, and the tangents of those at `places`, to the float results' tangents.

    After those come the gradients that a `custom_vjp` gives for gradients of zero.
    """
    avals = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype, weak_type=x.aval.weak_type) for x in eqn.invars]

    def tangents(*given: Any) -> Any:
        operands, directions = given[: len(avals)], given[len(avals) :]

        def function(*moving: Any) -> list[Any]:
            own = dict(zip(places, moving, strict=True))
            params = eqn.primitive.get_bind_params(eqn.params)
            found = eqn.primitive.bind(*(own.get(k, x) for k, x in enumerate(operands)), **params)
            found = found if eqn.primitive.multiple_results else [found]
            return [y for y in found if jnp.issubdtype(y.dtype, jnp.floating)]

        primals = tuple(operands[k] for k in places)
        if eqn.primitive.name != "custom_vjp_call":
            return jax.jvp(function, primals, directions)[1]
        results, pull_back = jax.vjp(function, *primals)
        offsets = pull_back(list(map(jnp.zeros_like, results)))
        return jax.linear_transpose(pull_back, results)(directions), offsets

    try:
        return jax.make_jaxpr(tangents)(*avals, *(avals[k] for k in places))
    except Exception as error:  # the rule is the user's code, and JAX refuses a transpose in many ways
        reason = next(iter(str(error).splitlines()), "") or type(error).__name__
        raise Refused(f"{NOT_LINEAR} ({reason})") from None


def are_zero(roots: Sequence[Node]) -> bool:
    """Whether their steps show that they are. JAX's transpose passes over a rule such as `g + 1`."""
    zeros: set[Node] = set()
    for node in ordered(roots):
        own = [x in zeros for x in node.args]
        if node.op in ("scalar", "constant"):
            zero = not np.any(node.detail)
        elif node.op in ("add", "sub", "concat", "where"):
            zero = all(own[node.op == "where" :])
        else:
            zero = any(own) if node.op in ("mul", "matmul") else node.op in _KEEP_ZERO and own[0]
        zeros.update([node] * zero)
    return zeros.issuperset(roots)
