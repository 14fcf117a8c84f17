"""An optimizer's step."""

import math

import numpy as np

from ....core.call import Array
from ....core.formats import BF16, F32, F64
from ..definition import bundled, normal
from ..steps import rounded, wide


def _state(size: int = 4096) -> tuple[Array, ...]:
    # The squares span many decades, so that some are near eps^2.
    squares = (10 ** np.random.uniform(-16, -4, size)).astype(np.float32)
    return normal(size, spread=0.02), *(normal(size) * np.sqrt(squares) for _ in range(2)), squares


@bundled(
    _state,
    formats=(BF16, F32, F64),  # the squares would underflow in float16
    step="the number of this step, from 1",
    lr="the learning rate",
    beta1="the decay of exp_avg",
    beta2="the decay of exp_avg_sq",
    eps="added to the corrected root",
    weight_decay="times lr, the share that param loses",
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
) -> None:
    """one step of AdamW.

    A kernel changes param, exp_avg and exp_avg_sq in place, or returns the new ones.
    """
    g = wide(grad)
    exp_avg[...] = beta1 * wide(exp_avg) + (1 - beta1) * g
    exp_avg_sq[...] = rounded(beta2 * wide(exp_avg_sq), param) + (1 - beta2) * g * g
    root = rounded(np.sqrt(wide(exp_avg_sq)), param) / math.sqrt(1 - beta2**step)
    update = wide(exp_avg) / rounded(root + eps, param) * (lr / (1 - beta1**step))
    param[...] = rounded(wide(param) * (1 - lr * weight_decay), param) - update
