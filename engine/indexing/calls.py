"""Whole scatters and gathers, on either machine."""

from collections.abc import Callable
from functools import cache

from ...core.compile.kernel import Kernel, Slot
from ...core.formats import Format
from ...core.targets.machine import Machine, Tensor, restride
from ..copies import convert
from .reductions import raw
from .sites import Sites, copy


@cache
def _sites_type(target: str) -> Callable[[Machine, Tensor, int, int], Sites]:
    if target == "cpu":
        from .cpu import CpuSites

        return CpuSites
    from .cuda import CudaSites

    return CudaSites


def sites_of(on: Machine, shape: tuple[int, ...], indices: Tensor, dim: int) -> Sites:
    return _sites_type(on.target)(on, indices, dim % len(shape), shape[dim])


def zeros_like(on: Machine, x: Tensor) -> Tensor:
    """One zero, broadcast."""
    return restride(on.zeros((1,), x.dtype), x.shape, (0,) * x.ndim)


def embedded(sites: Sites, corner: Tensor, rest: Tensor, out: Tensor | None = None) -> Tensor:
    """`rest`, with `corner` where the indices can reach."""
    if out is None and corner.shape == rest.shape:
        return corner
    out = sites.on.empty(rest.shape, rest.dtype) if out is None else out
    if corner.shape != rest.shape:
        copy(sites.on, rest, out)
    copy(sites.on, corner, sites.corner(out))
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
    sites = sites_of(on, tensor.shape, indices, dim)
    direct = out is not None and out.shape == sites.cells and sites.walkable(out)
    result = out if out is not None and direct else on.empty(sites.cells, fmt.dtype)
    sites.scatter(fmt, update, sites.operand(value), sites.table(tensor), result, not direct)
    return result if direct else embedded(sites, result, tensor, out)


@cache
def _taking(stored: Slot) -> Kernel:
    return Kernel(f"gather {stored.size} bytes", [stored], lambda x: [x])


@cache
def _taking_format(fmt: Format) -> Kernel:
    return _taking(raw(fmt))


def gather(
    on: Machine, fmt: Format, dim: int, tensor: Tensor, indices: Tensor, out: Tensor | None = None
) -> Tensor:
    if not indices.size:
        return on.empty(indices.shape, fmt.dtype) if out is None else out
    sites = sites_of(on, tensor.shape, indices, dim)
    direct = out is not None and sites.walkable(out)
    result = out if out is not None and direct else on.empty(indices.shape, fmt.dtype)
    sites.look_up(_taking_format(fmt), [sites.table(tensor)], [], result, not direct)
    if out is None or direct:
        return result
    copy(on, result, out)
    return out
