"""NVIDIA Warp: each built-in function in a kernel, whose generated adjoint gives the vjp."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import warp as wp

from ...core.call import Array, Call, Shape, Target
from ...core.errors import InputError
from ...core.formats import C64, C128, E4M3, E5M2
from ...core.shapes import COMPONENT_AXES
from ..isolation.layout import span
from .adapter import Entry, Library
from .arrays import Arrays, Run

RANK = 4  # the most axes that a Warp array has


@dataclass(frozen=True)
class Buffer:
    """An array on Warp's device. A view of it takes the element type that a kernel wants."""

    data: Any  # a Warp array of bytes
    dtype: np.dtype[Any]
    shape: Shape
    strides: tuple[int, ...]
    first: int = 0


class Buffers(Arrays):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        wp.config.log_level = wp.LOG_ERROR  # its greeting goes to standard output
        if target == "cuda" and not wp.is_cuda_available():
            raise InputError(f"Warp {wp.__version__} finds no CUDA device")

    def put(self, array: Array) -> Buffer:
        own, first = span(array)
        if self.target == "cpu" and own.size:
            data = wp.array(own, dtype=wp.uint8, device="cpu", copy=False)
        else:
            data = wp.array(own, dtype=wp.uint8, device=self.target)
        return Buffer(data, array.dtype, array.shape, array.strides, first)

    def new(self, shape: Shape, dtype: np.dtype[Any], make: Any = wp.empty) -> Buffer:
        data = make(math.prod(shape) * dtype.itemsize, dtype=wp.uint8, device=self.target)
        strides = tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
        return Buffer(data, dtype, shape, strides)

    def get(self, native: Buffer) -> Array:
        if 0 in native.shape:
            return np.empty(native.shape, native.dtype)
        return np.ndarray(native.shape, native.dtype, native.data.numpy(), native.first, native.strides)

    def write_back(self, native: Buffer, array: Array) -> None:
        if self.target != "cpu" and array.flags.writeable:
            array[...] = self.get(native)

    def wait(self, outputs: Sequence[Any]) -> None:
        wp.synchronize_device(self.target)

    def packed(self, native: Buffer) -> Buffer:
        """A copy in C order."""
        return self.put(self.get(native).copy())


@cache
def _element(dtype: str, kind: str, components: Shape) -> Any:
    scalar = getattr(wp, dtype)
    if kind == "vector":
        return wp.types.vector(components[0], scalar)
    if kind == "matrix":
        return wp.types.matrix(components, scalar)
    return wp.types.quaternion(scalar) if kind == "quaternion" else scalar


@cache
def _kernel(function: Any, types: tuple[Any, ...], flat: bool) -> Any:
    """`types` are those of the inputs and the output. A unary function ignores `b`."""
    unary = len(types) == 2
    rank = 1 if flat else RANK
    first, second, result = (wp.array(dtype=t, ndim=rank) for t in (types[0], types[-2], types[-1]))

    def one_axis(a: first, b: second, out: result) -> None:  # type: ignore[valid-type]
        i = wp.tid()
        if wp.static(unary):
            out[i] = function(a[i])  # type: ignore[index]
        else:
            out[i] = function(a[i], b[i])  # type: ignore[index]

    def four_axes(a: first, b: second, out: result) -> None:  # type: ignore[valid-type]
        i, j, k, m = wp.tid()
        if wp.static(unary):
            out[i, j, k, m] = function(a[i, j, k, m])  # type: ignore[index]
        else:
            out[i, j, k, m] = function(a[i, j, k, m], b[i, j, k, m])  # type: ignore[index]

    # Warp's cache does not hash a built-in that a closure holds, so the name must tell them apart.
    body = one_axis if flat else four_axes
    body.__name__ = body.__qualname__ = f"lastbit_{function.key}_{rank}"
    return wp.kernel(body, module="unique")


class Launch:
    """One call's kernel, with views that broadcast each operand over the output's batch axes."""

    def __init__(self, function: Any, call: Call, arrays: Buffers) -> None:
        self.arrays = arrays
        inputs: list[Buffer] = list(call.inputs)  # type: ignore[arg-type]
        kinds = call.params.get("overload", "scalar/scalar").split("/")[: len(inputs)]
        kinds.append(max(kinds, key=COMPONENT_AXES.__getitem__))
        self.depths = [COMPONENT_AXES[kind] for kind in kinds]
        cuts = [(x.shape, len(x.shape) - depth) for x, depth in zip(inputs, self.depths, strict=False)]
        self.batch = np.broadcast_shapes(*(shape[:cut] for shape, cut in cuts))
        components = max((shape[cut:] for shape, cut in cuts), key=len)
        self.shape, self.dtype = self.batch + components, call.fmt.dtype
        dtypes = [x.dtype for x in inputs] + [self.dtype]
        self.types = tuple(_element(d.name, kind, components) for d, kind in zip(dtypes, kinds, strict=True))
        self.inputs = [
            x if self._is_packed(x, depth) else arrays.packed(x)
            for x, depth in zip(inputs, self.depths, strict=False)
        ]
        self.flat = len(self.batch) <= 1
        self.kernel = _kernel(function, self.types, self.flat)

    @staticmethod
    def _is_packed(x: Buffer, depth: int) -> bool:
        """A vector's or a matrix's components must lie side by side."""
        axes = range(len(x.shape) - depth, len(x.shape))
        return all(x.strides[axis] == math.prod(x.shape[axis + 1 :]) * x.dtype.itemsize for axis in axes)

    def __call__(self, out: Buffer, adjoints: Sequence[Buffer] = ()) -> None:
        if 0 in self.shape:
            return
        rank = 1 if self.flat else RANK
        shape = (1,) * (rank - len(self.batch)) + self.batch
        for outer in np.ndindex(shape[:-rank]):
            views, back = (self._views(group, shape, outer) for group in ([*self.inputs, out], adjoints))
            device = self.arrays.target
            wp.launch(self.kernel, shape[-rank:], views, adj_inputs=back, adjoint=bool(back), device=device)

    def _views(self, buffers: Sequence[Buffer], shape: Shape, outer: Shape) -> list[Any]:
        views = []
        for x, element, depth in zip(buffers, self.types, self.depths, strict=False):
            own = [0 if n == 1 else s for n, s in zip(x.shape, x.strides, strict=True)][
                : len(x.shape) - depth
            ]
            strides = [0] * (len(shape) - len(own)) + own
            start = x.data.ptr + x.first + sum(i * s for i, s in zip(outer, strides, strict=False))
            inner = slice(len(outer), None)
            views.append(
                wp.array(
                    ptr=start, dtype=element, shape=shape[inner], strides=strides[inner], device=x.data.device
                )
            )
        return views and [views[0], views[-2], views[-1]]


def div_approx(a: Any, b: Any):  # type: ignore[no-untyped-def]
    return wp.div_approx(a, b)  # this name exists only in kernel code


SAME_NAME = "div add sub mul sqrt exp log sin cos tanh"
FUNCTIONS = {op: getattr(wp, op) for op in SAME_NAME.split()} | {"div_approx": wp.func(div_approx)}


class Warp(Library):
    functions = FUNCTIONS
    gaps = (
        Entry("Warp has no forward-mode autodiff", modes=("jvp",)),
        Entry("Warp has no {dtype}", formats=(E4M3, E5M2, C64, C128)),
    )
    # An adjoint adds each term into the gradient array, which has the input's dtype.
    documented = (Entry("narrow-accumulation", modes=("vjp",)),)
    arrays: Buffers

    def __init__(self, target: Target) -> None:
        super().__init__("warp", Buffers(target))

    def stage(self, call: Call) -> Run:
        if call.mode == "forward":
            return self.stage_into(call, None)
        launch = Launch(self.functions[call.op], call, self.arrays)
        out = self.arrays.new(launch.shape, launch.dtype)
        grad = self.arrays.packed(call.grad)  # type: ignore[arg-type]

        def run() -> Sequence[Buffer]:
            grads = [self.arrays.new(x.shape, x.dtype, wp.zeros) for x in launch.inputs]
            launch(out, [*grads, replace(grad, data=wp.clone(grad.data))])  # the adjoint uses up its seed
            return grads

        return run

    def stage_into(self, call: Call, out: Buffer | None) -> Run:
        launch = Launch(self.functions[call.op], call, self.arrays)

        def run() -> Sequence[Buffer]:
            result = out or self.arrays.new(launch.shape, launch.dtype)
            launch(result)
            return (result,)

        return run


ARRAYS, ADAPTER = Buffers, Warp
