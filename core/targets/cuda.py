"""A CUDA device as a machine. Work is queued on the default stream; only `get` waits for it."""

import ctypes
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from .. import formats
from ..call import Array, Shape
from ..compile.kernel import Kernel
from ..errors import InputError
from ..foreign import cuda_device, dtype_name, is_tensor
from . import grid
from .grid import Program
from .machine import (
    DEFAULT_STREAM,
    DeviceArray,
    Machine,
    Tensor,
    address_of,
    dense_strides,
    extent,
    merge_axes,
    restride,
    strides_in,
)


class Cuda(Machine):
    target = "cuda"

    @abstractmethod
    def allocate(self, size: int, zeroed: bool) -> tuple[int, object]:
        """An address, aligned to 16 bytes, and the object that keeps the memory alive."""

    @abstractmethod
    def upload(self, to: int, source: int, size: int) -> None: ...

    @abstractmethod
    def download(self, to: int, source: int, size: int) -> None: ...

    @abstractmethod
    def launch(self, program: Program, count: int, words: Sequence[int]) -> None:
        """Run the program for each i below `count`."""

    def parameters(self, program: Program, words: Sequence[int]) -> tuple[Sequence[int], DeviceArray | None]:
        """The kernel's parameters, and the table in device memory that holds the words if they are too many.

        Keep the table until the launch is queued. Memory is freed in stream order, so that is long enough.
        """
        if program.parameters == program.words:
            return words, None
        table = self.put(np.array(words, np.int64))
        return (table.address, words[-1]), table

    def order(self, first: int, then: int) -> None:
        """Work that is queued on stream `then` from now on waits for all that `first` holds now."""

    def wait(self) -> None:
        """Return once all of our work is done."""

    def _new(self, shape: Shape, dtype: np.dtype[Any], zeroed: bool) -> DeviceArray:
        address, owner = self.allocate(prod(shape) * dtype.itemsize, zeroed)
        return DeviceArray(self, address, shape, dense_strides(shape, dtype.itemsize), dtype, owner)

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        return self._new(shape, dtype, False)

    def zeros(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        return self._new(shape, dtype, True)

    def put(self, array: Tensor) -> DeviceArray:
        if isinstance(array, DeviceArray):
            return array
        if not array.size:
            return self.empty(array.shape, array.dtype)
        if any(stride % array.itemsize for stride in array.strides):
            array = array.copy()
        low, high = extent(array)
        address, owner = self.allocate(high - low, False)
        self.upload(address, address_of(array) + low, high - low)
        return DeviceArray(self, address - low, array.shape, array.strides, array.dtype, owner)

    def get(self, x: Tensor) -> Array:
        if not x.size:
            return np.empty(x.shape, x.dtype)
        low, high = extent(x)
        host = np.empty(-((low - high) // x.itemsize), x.dtype)
        self.download(address_of(host), address_of(x) + low, high - low)
        return np.asarray(restride(host, x.shape, x.strides, -low))

    def adopt(self, x: Any) -> DeviceArray:
        """Another library's device array, without a copy. Our next work waits for what its stream holds."""
        if device := cuda_device(x):
            raise InputError(f"the engine runs on device 0, and this array is on device {device}")
        # PyTorch's `__cuda_array_interface__` cannot describe float8, and names no stream.
        array = self._of_tensor(x) if is_tensor(x) else self._of_interface(x)
        if array.stream not in (None, DEFAULT_STREAM):
            self.order(array.stream, DEFAULT_STREAM)
        return array

    def hand_back(self, stream: int | None) -> None:
        """An owner's later work on this stream waits for ours. One that names no stream cannot be told to."""
        if stream is None:
            self.wait()
        elif stream != DEFAULT_STREAM:
            self.order(DEFAULT_STREAM, stream)

    def _of_tensor(self, x: Any) -> DeviceArray:
        x = x.detach().resolve_conj().resolve_neg()  # PyTorch conjugates and negates lazily
        dtype, stream = formats.find(dtype_name(x)).dtype, sys.modules["torch"].cuda.current_stream(x.device)
        strides = tuple(s * dtype.itemsize for s in x.stride())
        return DeviceArray(
            self, x.data_ptr(), tuple(x.shape), strides, dtype, x, stream=stream.cuda_stream or DEFAULT_STREAM
        )

    def _of_interface(self, x: Any) -> DeviceArray:
        face = getattr(x, "__cuda_array_interface__", None)
        if face is None or face.get("mask") is not None or face["typestr"].startswith(">"):
            raise InputError(
                "a device array needs a `__cuda_array_interface__`, little-endian and with no mask"
            )
        # The interface has no name for bfloat16 or float8.
        unnamed = face["typestr"][1] == "V" or face["typestr"][1:] == "f1"
        dtype = formats.of(np.dtype(getattr(x, "dtype", "V") if unnamed else face["typestr"])).dtype
        (address, read_only), shape = face["data"], tuple(face["shape"])
        strides = tuple(face.get("strides") or dense_strides(shape, dtype.itemsize))
        if any(place % dtype.itemsize for place in (address, *strides)):
            raise InputError(f"a {dtype} device array must be aligned to {dtype.itemsize} bytes")
        return DeviceArray(self, address, shape, strides, dtype, x, not read_only, face.get("stream") or None)

    def overlap(self, x: Tensor, y: Tensor) -> bool:
        (a, b), (c, d) = ([address_of(z) + end for end in extent(z)] for z in (x, y))
        return a < d and c < b

    def map(
        self,
        kernel: Kernel,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        uniforms: Array | None = None,
    ) -> None:
        count, operands = outputs[0].size, (*inputs, *outputs)
        if not count:
            return
        shape, strides = merge_axes(outputs[0].shape, [strides_in(x, outputs[0].shape) for x in operands])
        addresses = [address_of(x) for x in operands]
        last = [] if uniforms is None else uniforms.view(np.int64)[::-1].tolist()
        if all(
            s == (x.itemsize,) and at % 16 == 0 for x, s, at in zip(operands, strides, addresses, strict=True)
        ):
            packs, count = divmod(count, pack := grid.pack_of(kernel))
            if packs:
                self.launch(_program(kernel, grid.packed), packs, addresses + last)
            addresses = [at + packs * pack * x.itemsize for x, at in zip(operands, addresses, strict=True)]
        if count:
            rank, axes = _axis_words(shape, strides)
            self.launch(_program(kernel, grid.strided, rank), count, addresses + axes + last)

    def fold(self, kernel: Kernel, total: Tensor, inputs: Sequence[Tensor]) -> None:
        if inputs[0].size:
            rank, axes = _axis_words(
                *merge_axes(total.shape, [total.strides, *(x.strides[1:] for x in inputs)])
            )
            along = [0, *(x.strides[0] for x in inputs), inputs[0].shape[0]]
            words = [address_of(x) for x in (total, *inputs)] + axes + along
            self.launch(_program(kernel, grid.folding, rank), total.size, words)


def _program(kernel: Kernel, build: Callable[..., Program], *args: int) -> Program:
    if (build, args) not in kernel.compiled:
        kernel.compiled[build, args] = build(kernel, *args)
    program: Program = kernel.compiled[build, args]
    return program


def _axis_words(shape: Shape, strides: Sequence[Shape]) -> tuple[int, list[int]]:
    """The rank, and each axis's length and strides. The rank is padded to even, to compile fewer programs."""
    rows = list(zip(shape, *strides, strict=True))[::-1]
    rank = max(2, len(rows) + len(rows) % 2)
    return rank, [word for row in rows + [(1, *[0] * len(strides))] * (rank - len(rows)) for word in row]


class Simulator(Cuda):
    """Numba's simulator (NUMBA_ENABLE_CUDASIM=1). It tests indexing and launches, not a GPU's arithmetic."""

    def describe(self) -> str:
        return "Numba's CUDA simulator (no GPU)"

    def allocate(self, size: int, zeroed: bool) -> tuple[int, object]:
        memory = np.full(size + 16, 0 if zeroed else 0xA5, np.uint8)
        return address_of(memory) + -address_of(memory) % 16, memory

    def upload(self, to: int, source: int, size: int) -> None:
        ctypes.memmove(to, source, size)

    download = upload

    def launch(self, program: Program, count: int, words: Sequence[int]) -> None:
        from .ptx import cuda, grid_stride

        assert len(words) == program.words
        words, _table = self.parameters(program, words)
        cuda.jit(grid_stride(program.make(*program.functions)))[2, 2](count, tuple(words))
