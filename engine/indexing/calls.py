"""Whole scatters and gathers, on either machine."""

from collections.abc import Callable
from functools import cache

from ...core.formats import Format
from ...core.targets.machine import Machine, Tensor, restride
from ..copies import convert
from .indexer import Indexer, copy
from .reductions import may_overflow
from .regions import region_of, take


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


def scatter(
    on: Machine, fmt: Format, update: str, dim: int, inputs: tuple[Tensor, ...], out: Tensor | None = None
) -> Tensor:
    """`out` may be the very memory of the tensor, and overlaps nothing else."""
    tensor, indices, value = inputs
    in_place = out is not None and on.overlap(tensor, out)
    if not indices.size:
        if out is None:
            return convert(on, tensor, fmt)
        if not in_place:
            copy(on, tensor, out)
        return out
    region = region_of(indexer_for(on, tensor.shape, indices, dim))
    indexer = region.indexer
    direct = out is not None and region.covers(out) and indexer.has_three_axes(out)
    direct &= not (in_place and may_overflow(fmt, update))  # a second try needs the tensor as it was
    result = out if out is not None and direct else on.empty(indexer.cells, fmt.dtype)
    indexer.scatter(fmt, update, indexer.operand(value), region.table(tensor), result, not direct)
    return result if direct else region.merged(result, tensor, out)


def gather(
    on: Machine, fmt: Format, dim: int, tensor: Tensor, indices: Tensor, out: Tensor | None = None
) -> Tensor:
    if not indices.size:
        return on.empty(indices.shape, fmt.dtype) if out is None else out
    indexer = indexer_for(on, tensor.shape, indices, dim)
    if out is None or indexer.has_three_axes(out):
        return take(indexer, tensor, out)
    copy(on, take(indexer, tensor), out)
    return out
