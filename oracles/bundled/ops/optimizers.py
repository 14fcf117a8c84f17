"""An optimizer's step."""

import math

import numpy as np

from ....core.call import Array
from ....core.formats import BF16, F32, F64
from ..definition import bundled, limited, normal
from ..steps import rounded, wide


def _state(moments: str, /, size: int = 4096) -> tuple[Array, ...]:
    # The squares span many decades, so that some are near eps^2.
    squares = (10 ** np.random.uniform(-16, -4, limited(size))).astype(np.float32)
    param, grad, exp_avg = normal(size, spread=0.02), *(normal(size) * np.sqrt(squares) for _ in range(2))
    if moments == "float32":  # the dtype under check replaces that of the first array, and no other
        param, grad = param.astype(BF16.dtype), grad.astype(BF16.dtype)
    return param, grad, exp_avg, squares


@bundled(
    _state,
    formats=(BF16, F32, F64),  # the squares would underflow in float16
    step="the number of this step, from 1",
    lr="the learning rate",
    beta1="the decay of exp_avg",
    beta2="the decay of exp_avg_sq",
    eps="added to the corrected root",
    weight_decay="times lr, the share that param loses",
    moments=("the dtype of exp_avg and exp_avg_sq: the same as that of param, or float32", "same", "float32"),
)
def adamw(
    param: Array,
    grad: Array,
    exp_avg: Array,
    exp_avg_sq: Array,
    *,
    step: int = 10,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.01,
    moments: str = "same",
) -> None:
    """one step of AdamW.

    A kernel changes param, exp_avg and exp_avg_sq in place, or returns the new ones.
    """
    g = wide(grad)
    exp_avg[...] = beta1 * wide(exp_avg) + (1 - beta1) * g
    exp_avg_sq[...] = rounded(beta2 * wide(exp_avg_sq), exp_avg_sq) + (1 - beta2) * g * g
    root = rounded(np.sqrt(wide(exp_avg_sq)), exp_avg_sq) / math.sqrt(1 - beta2**step)
    update = wide(exp_avg) / rounded(root + eps, exp_avg_sq) * (lr / (1 - beta1**step))
    param[...] = rounded(wide(param) * (1 - lr * weight_decay), param) - update
