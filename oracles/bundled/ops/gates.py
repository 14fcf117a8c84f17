"""Gated activations. As in eager PyTorch, the activation may be rounded before the product."""

import math

import numpy as np

from ....core.call import Array
from ..definition import bundled, normal
from ..steps import erf, sigmoid, wide


def _example(rows: int = 32, cols: int = 512) -> tuple[Array, ...]:
    return normal(rows, cols, spread=2), normal(rows, cols)


@bundled(_example, "gate up")
def swiglu(gate: Array, up: Array) -> Array:
    """silu(gate) * up."""
    return gate * sigmoid(wide(gate)).astype(gate.dtype) * up


@bundled(_example, "gate up", approximate=("tanh, or none for erf", "tanh", "none"))
def geglu(gate: Array, up: Array, *, approximate: str = "tanh") -> Array:
    """gelu(gate) * up."""
    g = wide(gate)
    if approximate == "tanh":
        step = np.tanh(math.sqrt(2 / math.pi) * (g + 0.044715 * (g * g * g)))
    else:
        step = erf(g * math.sqrt(0.5))
    return (0.5 * g * (1 + step)).astype(gate.dtype) * up
