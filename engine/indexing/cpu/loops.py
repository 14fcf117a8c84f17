"""A kernel's loop over a box of three axes, for the CPU. Some operands may be reached through the indices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ....core.compile.kernel import Kernel, Slot
from ....core.compile.lowering import I8, I32, I64, Lowering, scalar_type
from ....core.compile.vector import Records, interleave, new_loop
from .layouts import HEADER, ROW, SPARE_CELLS, LoopOptions


def _field(records: Records, place: Any, type: Any, k: int) -> Any:
    return records.builder.gep(records.tools.pointer(place, type), [I32(k)])


def _load(records: Records, place: Any, slot: Slot, moving: bool) -> list[Any]:
    if records.tools.width > 1:
        return records.load(place, slot, moving)
    places = (_field(records, place, scalar_type(slot.type), k) for k in range(slot.fields))
    return [records.builder.load(x, align=1) for x in places]


def _store(records: Records, place: Any, fields: Sequence[Any]) -> None:
    """One element goes field by field, so that a sum's high word never waits for its low word."""
    if records.tools.width > 1:
        records.store(place, interleave(records.tools, fields))
        return
    for k, field in enumerate(fields):
        records.builder.store(field, _field(records, place, field.type, k), align=1)


@dataclass
class _Row:
    """The innermost axis. The operands are the indices if there are any, the inputs, then the outputs."""

    builder: Any
    kernel: Kernel
    options: LoopOptions
    header: Sequence[Any]
    starts: Sequence[Any]
    steps: Sequence[Any]
    jumps: Sequence[Any]  # the stride that an index is multiplied by
    leave: Any  # the block that reports a bad index or an overflow

    def leave_if(self, condition: Any) -> None:
        onward = self.builder.append_basic_block()
        self.builder.cbranch(condition, self.leave, onward).set_weights([1, 2000])
        self.builder.position_at_end(onward)

    def leave_if_any(self, flags: Any) -> None:
        word = ir.IntType(getattr(flags.type, "count", 1))
        self.leave_if(self.builder.icmp_unsigned("!=", self.builder.bitcast(flags, word), word(0)))

    def places(self, i: Any) -> list[Any]:
        b = self.builder
        return [b.add(start, b.mul(i, step)) for start, step in zip(self.starts, self.steps, strict=True)]

    def index(self, place: Any) -> Any:
        b = self.builder
        return b.sext(b.load(b.inttoptr(place, scalar_type(self.options.indices).as_pointer()), align=1), I64)

    def follow(self, i: Any, index: Any, places: list[Any]) -> list[Any]:
        """The places of the inputs and outputs, with those of the tables moved by the index."""
        b, (low, span, spare) = self.builder, self.header[4:7]
        index = b.sub(index, low) if self.options.windowed else index
        for k in range(1, 1 + self.options.tables):
            places[k] = b.add(places[k], b.mul(index, self.jumps[k]))
        if (
            self.options.windowed
        ):  # another thread's update goes to spare cells: a branch would be mispredicted
            unused = b.add(spare, b.mul(b.and_(i, I64(SPARE_CELLS - 1)), I64(self.kernel.inputs[0].size)))
            places[1] = b.select(b.icmp_unsigned("<", index, span), places[1], unused)
        return places[1:]

    def fetch(self, place: Any) -> None:
        b, signature = self.builder, ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        function = cgutils.get_or_insert_function(b.module, signature, "llvm.prefetch.p0")
        b.call(function, [b.inttoptr(place, I8.as_pointer()), I32(0), I32(3), I32(1)])

    def fetch_cell(self, i: Any) -> None:
        places = self.places(i)
        self.fetch(self.follow(i, self.index(places[0]), places)[0])

    def fetch_operands(self, i: Any) -> None:
        places = self.places(i)
        for place in (places[0], *places[1 + self.options.tables : len(places) - self.options.warmed]):
            self.fetch(place)

    def check(self, i: Any) -> None:
        """Leave unless the next `width` indices, which are contiguous, are all in range."""
        b, lanes = self.builder, Lowering(self.builder, self.options.width)
        indices = b.load(lanes.pointer(self.places(i)[0], lanes.type(self.options.indices)), align=1)
        self.leave_if_any(
            b.icmp_unsigned(">=", b.sext(indices, lanes.type("i64")), lanes.splat(self.header[3]))
        )

    def element(self, i: Any, width: int = 1) -> None:
        b, kernel, places = self.builder, self.kernel, self.places(i)
        emitter = (records := Records(b, width)).tools
        if self.options.indices:
            index = self.index(places[0])
            self.leave_if(b.icmp_unsigned(">=", index, self.header[3]))
            places = self.follow(i, index, places)

        for k, (slot, record) in enumerate(zip(kernel.inputs, kernel.arguments, strict=True)):
            fields = _load(records, places[k], slot, k not in self.options.scalars)
            emitter.values.update(zip(map(id, record), fields, strict=True))
        targets = [
            *places[: self.options.updates],
            *places[len(kernel.inputs) : len(places) - self.options.warmed],
        ]
        results = [emitter.emit(record) for record in kernel.results]
        for place, fields in zip(targets, results, strict=False):
            _store(records, place, fields)
        if len(results) > len(targets):
            self.leave_if_any(results[-1][0])

    def run(self, sizes: Sequence[int], later: Callable[[int], "_Row"]) -> None:
        """`later(n)` is the row that holds the element n times `ahead` further on."""
        b, options, length = self.builder, self.options, self.header[2]
        done, ahead = I64(0), 0 if options.by_rows else options.ahead
        if options.width > 1:
            room = b.sub(length, I64(ahead))
            usable = b.icmp_signed(">", room, I64(0))
            if not options.indices:  # vectors need contiguous operands
                for k, (step, size) in enumerate(zip(self.steps, sizes, strict=True)):
                    usable = b.and_(usable, b.icmp_signed("==", step, I64(size * (k not in options.scalars))))
            done = b.select(usable, b.and_(room, I64(-options.width)), done)
            near, far = (later(1), later(2)) if options.by_rows else (self, self)
            with cgutils.for_range_slice(b, I64(0), done, I64(options.width)) as (i, _):
                if options.by_rows:  # the hardware prefetcher misses short runs of a row
                    far.fetch_operands(i)
                elif options.stream:
                    self.fetch_operands(b.add(i, I64(options.stream)))
                for place in self.places(i)[len(sizes) :]:
                    self.fetch(place)
                if not options.indices:
                    self.element(i, options.width)
                elif not self.kernel.inputs and options.known[0] == sizes[0]:
                    self.check(i)
                else:
                    for k in range(options.width):
                        if options.ahead:
                            near.fetch_cell(b.add(i, I64(k + ahead)))
                        self.element(b.add(i, I64(k)))
        with cgutils.for_range_slice(b, done, length, I64(1)) as (i, _):
            self.element(i)
            # This keeps the optimiser from vectorising the loop, which would double the time to compile.
            b.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], True)


def box_loop(kernel: Kernel, options: LoopOptions, symbol: str) -> Any:
    """`loop(box, 0, 0)`, for a box as in `layouts`. It stops and gives 1 at a bad index or an overflow."""
    stored = [slot for slot in kernel.outputs[options.updates :] if slot.type != "bool"]
    sizes = [
        slot.size for slot in ([Slot(options.indices)] if options.indices else []) + [*kernel.inputs, *stored]
    ]
    b = new_loop(symbol)
    box = b.inttoptr(b.function.args[0], I64.as_pointer())
    words = [b.load(b.gep(box, [I64(i)])) for i in range(HEADER + ROW * (len(sizes) + options.warmed))]
    starts, first, second, steps, jumps = (words[HEADER + i :: ROW] for i in range(ROW))
    for i, stride in enumerate(options.known):
        if stride is not None:
            (steps, jumps)[i % 2][i // 2] = I64(stride)
    leave, end = b.append_basic_block(), b.append_basic_block()
    rows_ahead = b.add(b.udiv(I64(options.ahead), words[2]), I64(1))
    with cgutils.for_range(b, words[0]) as outer, cgutils.for_range(b, words[1]) as middle:

        def row(later: int) -> _Row:
            at = b.add(middle.index, b.mul(rows_ahead, I64(later)))
            at = b.select(b.icmp_signed("<", at, words[1]), at, middle.index)
            places = [
                b.add(start, b.add(b.mul(outer.index, x), b.mul(at, y)))
                for start, x, y in zip(starts, first, second, strict=True)
            ]
            return _Row(b, kernel, options, words, places, steps, jumps, leave)

        row(0).run(sizes, row)
    done = b.block
    b.branch(end)
    b.position_at_end(leave)
    b.branch(end)
    b.position_at_end(end)
    status = b.phi(I64)
    status.add_incoming(I64(0), done)
    status.add_incoming(I64(1), leave)
    b.ret(status)
    return b.module
