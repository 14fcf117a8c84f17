"""Indexing on the CPU."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ....core.call import Array
from ....core.compile.kernel import Kernel, Slot
from ....core.formats import Format
from ....core.targets.cpu import BYTE, Cpu, parts_for
from ....core.targets.machine import Tensor
from ....core.threads import threads
from .. import reductions
from ..indexer import INT64, Indexer, three_lengths, three_strides, widest
from ..reductions import Reduction
from .plans import firsts_task, tile_task
from .tiling import Plans, check_plans, look_up_plans, put_plans, reduce_plans

_HASH_WORK = 64  # lane operations for an index


class CpuIndexer(Indexer):
    on: Cpu
    indices: Array
    sparse_cells, sparse_ratio = 2**12, 32  # measured: a hashed update costs as much as that many cells

    def _shapes(self, arrays: Sequence[Tensor]) -> tuple[Any, ...]:
        strides = tuple([x.strides for x in arrays])
        return threads(), self.dim, self.shape, self.slots, self.indices.itemsize, strides

    def _run(self, plans: Plans, arrays: Sequence[Any]) -> bool:
        """Raises at a bad index. Returns False if the totals overflowed, so that a wider type is needed."""
        for words, parts, heap in plans:
            workspace = (self.on.empty((parts * heap,), BYTE),) if heap else ()
            if self.on.run(tile_task(), (words,) if heap else (words, words), (*workspace, *arrays), parts):
                if not self.checked and (bad := (self.indices < 0) | (self.indices >= self.slots)).any():
                    raise self.out_of_range(int(bad.argmax()))
                self.checked = True
                return False
        self.checked = True
        return True

    def count(self, length: int) -> Tensor:
        return np.arange(length, dtype=np.int64)

    def check(self) -> None:
        if not self.checked:
            self._run(check_plans(*self._shapes([self.indices])), [self.indices])

    def firsts(self) -> Tensor:
        indices, (outer, length, inner) = self.long(self.indices), three_lengths(self.shape, self.dim)
        bits, parts = (2 * length - 1).bit_length(), min(outer, parts_for(_HASH_WORK * indices.size))
        plan = [outer, length, inner, *(three_strides(self.shape, indices.strides, self.dim) or ()), bits]
        out, tables = self.on.empty(self.shape, INT64), self.on.empty((parts, inner << bits), INT64)
        self.on.run(firsts_task(), (np.array(plan, np.int64),), (indices, out, tables), parts)
        return out

    def put(self, stored: Slot, operand: Tensor, table: Tensor) -> None:
        arrays = (self.indices, table, operand)
        self._run(put_plans(stored, *self._shapes(arrays)), arrays)

    def look_up(
        self, kernel: Kernel, tables: Sequence[Tensor], operands: Sequence[Tensor], out: Tensor, fresh: bool
    ) -> None:
        arrays = (self.indices, *tables, *operands, out)
        self._run(
            look_up_plans(kernel, len(tables), not (fresh or self.checked), *self._shapes(arrays)), arrays
        )

    def _reduce(
        self, reduction: Reduction, operands: Sequence[Tensor], rest: Sequence[Tensor], fresh: bool
    ) -> bool:
        arrays = (self.indices, *operands, *rest)
        room, plans = reduce_plans(
            reduction, len(operands), not (fresh or self.checked), *self._shapes(arrays)
        )
        return self._run(plans, (*arrays, self.on.empty((room,), BYTE)))

    def reduce(
        self,
        reduction: Reduction,
        operands: Sequence[Tensor],
        tables: Sequence[Tensor],
        outs: Sequence[Tensor],
        fresh: bool,
    ) -> None:
        self._reduce(reduction, operands, (*tables, *outs), fresh)

    def running(self, reduction: Reduction, operand: Tensor) -> Tensor:
        before = self.on.empty(self.shape, reduction.slot.dtype)
        self._reduce(reduction, (operand, before), (), True)
        return before

    def scatter(
        self, fmt: Format, update: str, value: Tensor, table: Tensor, out: Tensor, fresh: bool
    ) -> None:
        if not self._reduce(_fastest(fmt, update), (value,), (table, out), fresh):
            self.reduce_wide(reductions.scaled(widest(fmt), update), [value], [table], out)


@cache
def _fastest(fmt: Format, update: str) -> Reduction:
    if update == "assign":
        return reductions.assignment(reductions.raw(fmt))
    if fmt.floating and update in ("add", "mul"):
        return reductions.fast_sum(fmt) if update == "add" else reductions.fast_product(fmt)
    return reductions.exact_reduction(fmt, update)
