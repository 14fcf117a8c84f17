"""A second opinion on a failure, from plain mpmath formulas that share nothing with the oracles."""

from collections.abc import Callable
from typing import Any

import numpy as np
from lastbit.checks.io.stored import call_of
from lastbit.checks.results import Result
from lastbit.core.formats import find
from mpmath import mp


def _gelu(x: Any, approximate: str) -> Any:
    if approximate == "none":
        return x * mp.ncdf(x)
    return x * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3))) / 2


def _scatter_add(tensor: Any, indices: Any, value: Any, dim: int, update: str) -> Any:
    out = tensor.copy()
    for place in np.ndindex(indices.shape):
        out[(*place[:dim], indices[place], *place[dim + 1 :])] += value[place]
    return out


def _softmax(x: Any, axis: int) -> Any:
    powers = np.vectorize(mp.exp)(x)
    return powers / powers.sum(axis, keepdims=True)


_BY_ELEMENT: dict[str, Callable[..., Any]] = {
    **{name: getattr(mp, name) for name in ("sqrt", "exp", "log", "log1p", "sin", "cos", "tanh")},
    **{name: getattr(mp, f"f{name}") for name in ("add", "sub", "mul", "div")},
    "cast": lambda x, to: x,
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "softplus": lambda x: mp.log(1 + mp.exp(x)),
    "silu": lambda x: x / (1 + mp.exp(-x)),
    "gelu": _gelu,
}
FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: np.vectorize(formula, [object]) for name, formula in _BY_ELEMENT.items()},
    "scatter": _scatter_add,
    "gather": lambda tensor, indices, dim: np.take_along_axis(tensor, indices, dim),
    "sum": lambda x, axes: np.sum(x, None if axes is None else tuple(axes)),
    "softmax": _softmax,
}


def _numbers(x: Any) -> Any:
    return x if x is None or x.dtype.kind in "iu" else np.vectorize(mp.mpf, [object])(x.astype(float))


def confirm(result: Result) -> None:
    """Raises unless the worst element's exact value is right, and the result is not its nearest number."""
    found = result.worst
    assert found is not None
    call, index = call_of(found, result.op, result.dtype, result.mode), tuple(found.index)
    with mp.workprec(2000):
        inputs, step = [_numbers(x) for x in call.inputs], mp.mpf(2) ** -300
        directions = [_numbers(t) for t in call.tangents] or [None] * len(inputs)
        if call.mode == "vjp":
            k = list(found.inputs).index(found.output.removeprefix("vjp."))
            directions[k] = np.zeros(inputs[k].shape, object)
            directions[k][index] = 1

        def at(shift: Any) -> Any:
            moved = [
                x if t is None else np.asarray(x + t * shift) for x, t in zip(inputs, directions, strict=True)
            ]
            return np.asarray(FORMULAS[call.op](*moved, **call.params))

        values = at(0) if call.mode == "forward" else np.asarray((at(step) - at(-step)) / (2 * step))
        exact = values[index] if call.mode != "vjp" else np.sum(values * _numbers(call.grad))
        fmt = find(call.params.get("to", result.dtype) if call.mode != "vjp" else result.dtype)
        got, nearest = (
            float(np.array(int(x.bits, 16), fmt.raw).view(fmt.dtype)) for x in (found.got, found.exact)
        )
        agrees = mp.almosteq(exact, mp.mpf(found.exact.text), 2.0**-fmt.precision / 100, 2.0**-1100)
        if not agrees or abs(got - exact) <= abs(nearest - exact):
            raise AssertionError(f"not confirmed: mpmath gives {mp.nstr(exact, 25)} for {result}")
