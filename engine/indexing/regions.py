"""The part of a tensor that a scatter works on. The rest is only copied, and not even that in place."""

from functools import cache

from ...core import formats
from ...core.compile.kernel import Kernel, Slot
from ...core.targets.machine import Tensor
from .indexer import Indexer, copy
from .reductions import raw


@cache
def _taking(stored: Slot) -> Kernel:
    return Kernel(f"gather {stored.size} bytes", [stored], lambda x: [x])


def take(indexer: Indexer, x: Tensor, out: Tensor | None = None) -> Tensor:
    """The elements of `x` that the indices name. `out` has three axes."""
    indexer, table = indexer.reaching(x) if indexer.sparse else (indexer, indexer.table(x))
    result = indexer.on.empty(indexer.shape, x.dtype) if out is None else out
    indexer.look_up(_taking(raw(formats.of(x.dtype))), [table], [], result, out is None)
    return result


class Region:
    """The corner that the indices can reach. `indexer` names its cells."""

    def __init__(self, indexer: Indexer) -> None:
        self.indexer = indexer

    def table(self, x: Tensor) -> Tensor:
        return self.indexer.table(x)

    def merged(self, table: Tensor, rest: Tensor, out: Tensor | None = None) -> Tensor:
        """`rest`, with `table` in this region. If `out` overlaps `rest`, it is the very same memory."""
        on, whole = self.indexer.on, self.covers(rest)
        if out is None and whole:
            return table
        result = on.empty(rest.shape, rest.dtype) if out is None else out
        if not whole and (out is None or not on.overlap(rest, out)):
            copy(on, rest, result)
        self._write(table, result)
        return result

    def covers(self, x: Tensor) -> bool:
        return x.shape == self.indexer.cells

    def _write(self, table: Tensor, out: Tensor) -> None:
        copy(self.indexer.on, table, self.indexer.corner(out))


class Touched(Region):
    """Only the cells that sparse indices name, so that time and memory follow the updates.

    A table has a slot for each update. A cell's slot is that of its first update, and it gets its updates
    in the same order as in the corner.
    """

    def __init__(self, outer: Indexer) -> None:
        outer.check()
        super().__init__(outer.trusted(outer.firsts(), outer.shape[outer.dim]))
        self.outer = outer

    def table(self, x: Tensor) -> Tensor:
        return take(self.outer, x)

    def covers(self, x: Tensor) -> bool:
        return False

    def _write(self, table: Tensor, out: Tensor) -> None:
        outer, cells = self.outer.reaching(out)
        outer.put(raw(formats.of(out.dtype)), take(self.indexer, table), cells)


def region_of(indexer: Indexer) -> Region:
    return Touched(indexer) if indexer.sparse else Region(indexer)
