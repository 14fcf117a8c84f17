"""Whole scatters and gathers, on either machine."""

from collections.abc import Callable
from functools import cache

from ...core.compile.kernel import Kernel, Slot
from ...core.formats import Format
from ...core.targets.machine import Machine, Tensor, restride
from ..copies import convert
from .indexer import Indexer, copy
from .reductions import raw


@cache
def _indexer_type(target: str) -> Callable[[Machine, Tensor, int, int], Indexer]:
    if target == "cpu":
        from .cpu.indexer import CpuIndexer

        return CpuIndexer
    from .cuda import CudaIndexer

    return CudaIndexer


def indexer_for(on: Machine, shape: tuple[int, ...], indices: Tensor, dim: int) -> Indexer:
    return _indexer_type(on.target)(on, indices, dim % len(shape), shape[dim])


def zeros_like(on: Machine, x: Tensor) -> Tensor:
    """One zero, broadcast."""
    return restride(on.zeros((1,), x.dtype), x.shape, (0,) * x.ndim)


def with_corner(indexer: Indexer, corner: Tensor, rest: Tensor, out: Tensor | None = None) -> Tensor:
    """`rest`, with `corner` where the indices can reach."""
    if out is None and corner.shape == rest.shape:
        return corner
    out = indexer.on.empty(rest.shape, rest.dtype) if out is None else out
    if corner.shape != rest.shape:
        copy(indexer.on, rest, out)
    copy(indexer.on, corner, indexer.corner(out))
    return out


def scatter(
    on: Machine, fmt: Format, update: str, dim: int, inputs: tuple[Tensor, ...], out: Tensor | None = None
) -> Tensor:
    tensor, indices, value = inputs
    if not indices.size:
        if out is None:
            return convert(on, tensor, fmt)
        copy(on, tensor, out)
        return out
    indexer = indexer_for(on, tensor.shape, indices, dim)
    direct = out is not None and out.shape == indexer.cells and indexer.has_three_axes(out)
    result = out if out is not None and direct else on.empty(indexer.cells, fmt.dtype)
    indexer.scatter(fmt, update, indexer.operand(value), indexer.table(tensor), result, not direct)
    return result if direct else with_corner(indexer, result, tensor, out)


@cache
def _gather_kernel(stored: Slot) -> Kernel:
    return Kernel(f"gather {stored.size} bytes", [stored], lambda x: [x])


@cache
def _gather_kernel_for(fmt: Format) -> Kernel:
    return _gather_kernel(raw(fmt))


def gather(
    on: Machine, fmt: Format, dim: int, tensor: Tensor, indices: Tensor, out: Tensor | None = None
) -> Tensor:
    if not indices.size:
        return on.empty(indices.shape, fmt.dtype) if out is None else out
    indexer = indexer_for(on, tensor.shape, indices, dim)
    direct = out is not None and indexer.has_three_axes(out)
    result = out if out is not None and direct else on.empty(indices.shape, fmt.dtype)
    indexer.look_up(_gather_kernel_for(fmt), [indexer.table(tensor)], [], result, not direct)
    if out is None or direct:
        return result
    copy(on, result, out)
    return out
