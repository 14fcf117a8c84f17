"""Indexing on CUDA. Only integer atomics are used, and only where their order cannot change the result."""

from collections.abc import Sequence
from functools import cache
from math import prod

from ...core.compile.kernel import Kernel, Slot
from ...core.errors import InputError
from ...core.formats import Format
from ...core.targets.cuda import Cuda
from ...core.targets.grid import Program
from ...core.targets.machine import DeviceArray, Tensor, address_of, dense_strides, restride
from . import fixed_point, programs, reductions, sorting
from .indexer import INT64, Indexer, three_lengths, three_strides, widest
from .reductions import Reduction, choose

_COPIES, _COPIED_CELLS = 1024, 2**19  # few cells get several copies of their totals, so atomics do not queue


@cache
def _finish_atomics(reduction: Reduction) -> Kernel:
    """`finish`, for totals that were widened because atomics need at least 32 bits."""
    finish, type = reduction.finish, reduction.slot.type
    slots = [Slot(programs.atomic_type(type)), *finish.inputs[1:]]
    return Kernel(finish.name, slots, lambda total, *tables: finish.body([total[0].to(type)], *tables))


@cache
def _winner(stored: Slot) -> Kernel:
    return Kernel(
        f"assign {stored.size} bytes",
        [stored, Slot("i64"), stored],
        lambda value, position, x: [choose(position[0] < 0, x, value)],
    )


@cache
def _earliest() -> Reduction:
    """The least of the positions, as the largest of their complements."""
    latest = reductions.last_position()
    return Reduction(
        "first update",
        latest.identity,
        [latest.slot],
        lambda position: [~position[0]],
        latest.join,
        [latest.slot],
        lambda total, own: [[~latest.join(total, [~own[0]])[0]]],
    )


class CudaIndexer(Indexer):
    on: Cuda
    sparse_cells, sparse_ratio = 2**24, 64  # finding the duplicates takes a sort, of many launches

    @property
    def _type(self) -> str:
        return f"i{8 * self.indices.itemsize}"

    def _rows(self, arrays: Sequence[Tensor]) -> list[int]:
        return [
            w for x in arrays for w in (address_of(x), *(three_strides(x.shape, x.strides, self.dim) or ()))
        ]

    def _walk(self, program: Program, arrays: Sequence[Tensor], own: Sequence[int] = (0, 0, 0)) -> None:
        """Launch a program over the indices. The first launch also checks them, and waits for the answer."""
        outer, length, inner = three_lengths(self.shape, self.dim)
        threads, flag = -(-length // programs.RUN), None if self.checked else self.on.zeros((1,), INT64)
        header = [length, threads, inner, self.slots, flag.address if flag else 0, *own]
        self.on.launch(program, outer * threads * inner, header + self._rows([self.indices, *arrays]))
        if flag and (seen := int(self.on.get(flag)[0])):
            raise self.out_of_range(~seen)
        self.checked = True

    def count(self, length: int) -> Tensor:
        out = self.on.empty((length,), INT64)
        self.on.launch(programs.counting(), length, [out.address])
        return out

    def check(self) -> None:
        if not self.checked:
            self._walk(programs.checking(self._type), [])

    def firsts(self) -> Tensor:
        earliest, own = _earliest(), self.positions(self.dim)
        before = self.running(earliest, own)
        self.on.map(earliest.finish, [before, own], [out := self.on.empty(self.shape, INT64)])
        return out

    def put(self, stored: Slot, operand: Tensor, table: Tensor) -> None:
        self._walk(programs.putting(stored, self._type), [table, operand])

    def look_up(
        self, kernel: Kernel, tables: Sequence[Tensor], operands: Sequence[Tensor], out: Tensor, fresh: bool
    ) -> None:
        if not fresh:
            self.check()
        self._walk(programs.looking_up(kernel, len(tables), self._type), [*tables, *operands, out])

    def _accumulate(
        self, kernel: Kernel, op: str, tables: Sequence[Tensor], operands: Sequence[Tensor]
    ) -> list[Tensor]:
        """A table of totals for each field of the kernel's result."""
        total = Slot(programs.atomic_type(kernel.outputs[0].type))
        cells, fields = prod(self.cells), kernel.outputs[0].fields
        most = min(_COPIES, _COPIED_CELLS // cells, self.shape[self.dim] // (16 * self.slots))
        copies = 1 << (max(most, 1).bit_length() - 1)
        totals = self.on.zeros((copies * fields * cells,), total.dtype)
        program = programs.accumulating(kernel, len(tables), op, self._type)
        self._walk(program, [*tables, *operands], (totals.address, copies - 1, cells))
        if copies > 1:
            merging = programs.merging(op, total.type)
            self.on.launch(merging, (copies - 1) * fields * cells, [totals.address, fields * cells])
        strides = dense_strides(self.cells, total.size)
        return [restride(totals, self.cells, strides, k * cells * total.size) for k in range(fields)]

    def _scanned(
        self, reduction: Reduction, operands: Sequence[Tensor], last: Program, to: DeviceArray
    ) -> None:
        """Sort the updates, scan them, then run `last`, which writes to `to`."""
        on, count = self.on, prod(self.shape)
        shift, bits = (count - 1).bit_length(), (self.slots - 1).bit_length()
        if shift + bits > 63:
            raise InputError(f"{count:,} updates into {self.slots:,} slots are too many to sort on the GPU")
        items, cells = on.empty((count,), INT64), on.empty((count,), INT64)
        self._walk(programs.listing(self._type), [], (items.address, shift, 0))
        items, totals = sorting.sort(on, items, shift, shift + bits), on.empty((count,), reduction.slot.dtype)
        lengths = three_lengths(self.shape, self.dim)
        words = [items.address, cells.address, totals.address, shift, count, *lengths[1:], self.slots]
        on.launch(sorting.fetching(reduction.term), count, words + self._rows(operands))
        sorting.scan(on, reduction, totals, cells)
        on.launch(last, count, [*words, to.address])

    def reduce(
        self,
        reduction: Reduction,
        operands: Sequence[Tensor],
        tables: Sequence[Tensor],
        outs: Sequence[Tensor],
        fresh: bool,
    ) -> None:
        if reduction.atomic:
            planes = self._accumulate(reduction.term, reduction.atomic, [], operands)
            return self.on.map(_finish_atomics(reduction), [*planes, *tables], outs)
        totals = self.on.empty(self.cells, reduction.slot.dtype)
        self.on.map(reduction.fill, [], [totals])
        self._scanned(reduction, operands, sorting.collecting(reduction.slot), totals)
        return self.on.map(reduction.finish, [totals, *tables], outs)

    def running(self, reduction: Reduction, operand: Tensor) -> Tensor:
        before = self.on.empty(self.shape, reduction.slot.dtype)
        self._scanned(reduction, [operand], sorting.preceding(reduction), before)
        return before

    def scatter(
        self, fmt: Format, update: str, value: Tensor, table: Tensor, out: Tensor, fresh: bool
    ) -> None:
        if update == "assign":
            winners = self.on.empty(self.cells, INT64)
            self.reduce(reductions.last_position(), [self.positions(self.dim)], [], [winners], True)
            back = self.trusted(winners, self.shape[self.dim])  # `_winner` ignores what -1 reads
            back.look_up(_winner(reductions.raw(fmt)), [value], [winners, table], out, fresh)
        elif fmt.floating and update == "add":
            limbs, finish = fixed_point.kernels(fmt, fixed_point.limb_bits(self.shape[self.dim]))
            exponents = self._accumulate(fixed_point.exponents(fmt), "max", [], [value])
            self.on.map(
                finish, [*exponents, *self._accumulate(limbs, "add", exponents, [value]), table], [out]
            )
        elif fmt.floating and update == "mul":
            self.reduce_wide(reductions.scaled(widest(fmt), update), [value], [table], out)
        else:
            self.reduce(reductions.exact_reduction(fmt, update), [value], [table], [out], fresh)
