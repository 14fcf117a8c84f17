"""Faulty kernels and their sound twins, by which the checker itself is judged.

They are written from how real kernels break, without a look at the inputs that the checker draws.
"""

from . import (
    arithmetic,
    assorted,
    behaviour,
    casts,
    derivatives,
    functions,
    indexing,
    matmul,
    references,
    shapes,
    softmax,
    sums,
    textbook,
)
from .twin import Kernel

FAMILIES = (
    arithmetic,
    assorted,
    casts,
    functions,
    derivatives,
    sums,
    textbook,
    matmul,
    softmax,
    indexing,
    shapes,
    behaviour,
    references,
)
KERNELS = tuple(kernel for family in FAMILIES for kernel in family.KERNELS)

__all__ = ["KERNELS", "Kernel"]
