"""Faulty fused kernels and their sound twins, by which the check against a reference is judged.

They are written from how real kernels break, without a look at the check. Verdicts and causes are
model-labelled. Importing this package needs PyTorch.
"""

from . import (
    adamw,
    assorted,
    attention,
    cross_entropy,
    gates,
    group_norm,
    layer_norm,
    matmul,
    mlp,
    quantise,
    reported,
    rms_norm,
    rope,
    softmax,
    sums,
    windows,
)
from .kernel import CAUSES, Kernel

FAMILIES = (
    rms_norm,
    layer_norm,
    group_norm,
    gates,
    softmax,
    cross_entropy,
    attention,
    rope,
    adamw,
    mlp,
    matmul,
    sums,
    windows,
    quantise,
    reported,
    assorted,
)
KERNELS = tuple(kernel for family in FAMILIES for kernel in family.KERNELS)

__all__ = ["CAUSES", "KERNELS", "Kernel"]
