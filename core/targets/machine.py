"""Where kernels run: the CPU, or a CUDA device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import prod
from typing import Any, TypeAlias

import numpy as np

from ..call import Array, Shape, Target
from ..compile.kernel import Kernel, Slot
from ..compile.lanes import load

DEFAULT_STREAM = 1  # CUDA's legacy default stream, as the driver and the array interface both name it


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """An array in GPU memory. `torch.as_tensor` and `cupy.asarray` take it without a copy."""

    on: Machine
    address: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    owner: object  # keeps the memory alive
    writeable: bool = True
    stream: int | None = DEFAULT_STREAM  # the one on which its owner uses it, if that is known

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "data": (self.address if self.size else 0, False),
            "stream": DEFAULT_STREAM,
        }

    def view(self, dtype: Any) -> DeviceArray:
        """The same bytes under another dtype, as in NumPy. Some libraries cannot name bfloat16."""
        new = np.dtype(dtype)
        if new.itemsize == self.itemsize:
            return replace(self, dtype=new)
        if self.strides[-1:] != (self.itemsize,) or self.itemsize % new.itemsize:
            raise ValueError(f"this {self.dtype} array cannot be viewed as {new}")
        shape = (*self.shape[:-1], self.shape[-1] * self.itemsize // new.itemsize)
        return replace(self, shape=shape, strides=(*self.strides[:-1], new.itemsize), dtype=new)

    def copy_to_host(self) -> Array:
        return self.on.get(self)


Tensor: TypeAlias = Array | DeviceArray


def dense_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * prod(shape[i + 1 :]) for i in range(len(shape)))


def address_of(x: Tensor) -> int:
    return x.address if isinstance(x, DeviceArray) else int(x.ctypes.data)


def restride(x: Tensor, shape: Shape, strides: Shape, offset: int = 0) -> Tensor:
    """Another view of the same memory. Strides and offset are in bytes, and are not checked."""
    if isinstance(x, DeviceArray):
        return replace(x, address=x.address + offset, shape=shape, strides=strides)
    return np.asarray(_Memory(x, shape, strides, offset)).view(x.dtype)


def read_only(x: Tensor) -> Tensor:
    if isinstance(x, DeviceArray):
        return replace(x, writeable=False)
    view = x.view()
    view.setflags(write=False)
    return view


class _Memory:
    def __init__(self, owner: Array, shape: Shape, strides: Shape, offset: int) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "strides": strides,
            "typestr": f"|V{owner.itemsize}",
            "data": (owner.ctypes.data + offset, not owner.flags.writeable),
        }


def strides_in(x: Tensor, shape: Shape) -> Shape:
    """The strides of `x` when it is broadcast to `shape`."""
    own = (0 if n == 1 else stride for n, stride in zip(x.shape, x.strides, strict=True))
    return (*[0] * (len(shape) - x.ndim), *own)


def take(x: Tensor, places: Array | range) -> Array:
    """The elements at these places in C order, on the host."""
    if isinstance(places, range):
        if isinstance(x, np.ndarray) and x.ndim == 1:
            return x[places.start : places.stop]
        places = np.arange(places.start, places.stop)
    index = np.unravel_index(places, x.shape)
    if not isinstance(x, DeviceArray):
        return np.asarray(x[index])
    on = x.on
    out = on.empty(places.shape, x.dtype)
    on.map(_fetch(x.itemsize), [on.put(x.address + np.dot(x.strides, index))], [out])
    return on.get(out)


@cache
def _fetch(size: int) -> Kernel:
    word = min(size, 8)
    return Kernel("fetch", [Slot("i64")], lambda address: [load(address[0], f"u{8 * word}", size // word)])


class Machine(ABC):
    target: Target

    @abstractmethod
    def describe(self) -> str:
        """The hardware's name."""

    @abstractmethod
    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Tensor: ...

    @abstractmethod
    def zeros(self, shape: Shape, dtype: np.dtype[Any]) -> Tensor: ...

    @abstractmethod
    def put(self, array: Array) -> Tensor:
        """A host array on this machine, in the same layout."""

    @abstractmethod
    def get(self, x: Tensor) -> Array:
        """The values on the host."""

    def unrepeatable(self) -> None:  # noqa: B027
        """Keep the present call from being recorded."""

    @abstractmethod
    def overlap(self, x: Tensor, y: Tensor) -> bool:
        """Whether the two may share memory."""

    @abstractmethod
    def map(
        self,
        kernel: Kernel,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        uniforms: Array | None = None,
    ) -> None:
        """Run the kernel on each element. The inputs broadcast to the outputs' shape."""

    @abstractmethod
    def fold(self, kernel: Kernel, total: Tensor, inputs: Sequence[Tensor]) -> None:
        """`total = kernel(total, *(x[i] for x in inputs))` for each i in turn, element by element.

        Each input has exactly the shape of `total`, with one more axis in front.
        """


def merge_axes(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The same elements in fewer axes: drop those of length one, and join those that every operand allows."""
    axes: list[tuple[int, Shape]] = []
    for length, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if axes and all(outer == length * inner for outer, inner in zip(axes[-1][1], steps, strict=True)):
            axes[-1] = (axes[-1][0] * length, steps)
        elif length != 1:
            axes.append((length, steps))
    return tuple(length for length, _ in axes), [
        tuple(steps[k] for _, steps in axes) for k in range(len(strides))
    ]


def extent(x: Tensor) -> tuple[int, int]:
    """The byte offsets at which a non-empty `x` starts and ends, counted from its first element."""
    reach = [stride * (n - 1) for n, stride in zip(x.shape, x.strides, strict=True)]
    return sum(r for r in reach if r < 0), sum(r for r in reach if r > 0) + x.itemsize
