"""NumPy, with ml_dtypes' loops for the narrow formats. Only what it has as one call is mapped."""

from typing import Any

import numpy as np

from ...core import formats
from ...core.call import Array, Target
from ...core.errors import InputError
from .adapter import Entry, Library, by_overload
from .arrays import Arrays

UFUNCS = {
    "div": np.divide,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    **{op: getattr(np, op) for op in ("reciprocal", "sqrt", "exp", "log", "log1p", "sin", "cos", "tanh")},
}
UPDATES = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def places(indices: Array, dim: int) -> tuple[Array, ...]:
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[dim] = indices
    return tuple(grid)


def scatter(tensor: Array, indices: Array, value: Array, dim: int, update: str) -> Array:
    out = tensor.copy()
    if update == "assign":
        out[places(indices, dim)] = value
    elif out.ndim == 1 or indices.min(initial=0) < 0 or not indices.size:
        UPDATES[update].at(out, places(indices, dim), value)
    else:  # `at` has its fast loop for one axis only
        flat = np.ravel_multi_index([x.astype(np.intp, copy=False) for x in places(indices, dim)], out.shape)
        UPDATES[update].at(out.reshape(-1), flat.reshape(-1), value.reshape(-1))
    return out


def gather(tensor: Array, indices: Array, dim: int) -> Any:
    return tensor.take(indices) if tensor.ndim == 1 else tensor[places(indices, dim)]


class NumPy(Library):
    functions = {  # noqa: RUF012
        **UFUNCS,
        "div_approx": by_overload(np.divide),
        "cast": lambda x, to: x.astype(formats.find(to).dtype),
        "scatter": scatter,
        "gather": gather,
        "sum": lambda x, axes, **out: np.sum(x, axis=axes, **out),
        "matmul": np.matmul,
        "cumsum": lambda x: np.cumsum(x, -1),
    }
    gaps = (
        Entry("NumPy has no autodiff", modes=("jvp", "vjp")),
        Entry(
            "NumPy's matmul does not keep {dtype}", ("matmul",), (formats.BF16, formats.E4M3, formats.E5M2)
        ),
    )
    documented = (Entry("wrap-indices", ("scatter", "gather")),)
    with_out = frozenset({*UFUNCS, "div_approx", "sum", "matmul"})

    def __init__(self, target: Target) -> None:
        if target != "cpu":
            raise InputError(f"numpy does not run on {target}")
        super().__init__("numpy", Arrays(target))


ARRAYS, ADAPTER = Arrays, NumPy
