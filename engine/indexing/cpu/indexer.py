"""Indexing on the CPU."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ....core.call import Array
from ....core.compile.kernel import Kernel
from ....core.formats import Format
from ....core.targets.cpu import run_task
from ....core.targets.machine import Tensor
from ....core.threads import threads
from .. import reductions
from ..indexer import Indexer, widest
from ..reductions import Reduction
from .plans import tile_task
from .tiling import Plans, look_up_plans, reduce_plans


class CpuIndexer(Indexer):
    indices: Array

    def _shapes(self, arrays: Sequence[Tensor]) -> tuple[Any, ...]:
        strides = tuple([x.strides for x in arrays])
        return threads(), self.dim, self.shape, self.slots, self.indices.itemsize, strides

    def _run(self, plans: Plans, arrays: Sequence[Any]) -> bool:
        """Raises at a bad index. Returns False if the totals overflowed, so that a wider type is needed."""
        for words, parts, size in plans:
            workspace = np.zeros(size, np.int64)
            run_task(tile_task(), (words, workspace, *arrays), parts)
            if workspace[0]:  # the status
                if not self.checked and (bad := (self.indices < 0) | (self.indices >= self.slots)).any():
                    raise self.out_of_range(int(bad.argmax()))
                self.checked = True
                return False
        self.checked = True
        return True

    def count(self, length: int) -> Tensor:
        return np.arange(length, dtype=np.int64)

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
        return self._run(plans, (*arrays, np.empty(room, np.uint8)))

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
