"""Views that add, drop or reorder axes."""

from collections.abc import Collection, Sequence

from ..core.call import Shape
from ..core.targets.machine import Tensor, restride


def repeated(x: Tensor, shape: Shape, axes: Collection[int]) -> Tensor:
    """A view of `shape`, in which `x`, which lacks `axes`, repeats along them."""
    strides = iter(x.strides)
    return restride(x, shape, tuple(0 if i in axes else next(strides) for i in range(len(shape))))


def permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    """A view with these axes. Those left out must have length one."""
    return restride(x, tuple(x.shape[i] for i in order), tuple(x.strides[i] for i in order))
