"""A kernel's inner loop for the CPU, in explicit vectors."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .kernel import Kernel, Slot
from .lowering import I32, I64, Lowering, scalar_type
from .memory import ITEMS, OBJECT


def interleave(emitter: Lowering, fields: Sequence[Any]) -> Any:
    """One vector for each field, merged into one that holds whole elements, as they lie in memory."""
    width, count = emitter.width, len(fields)
    vectors = [*fields, *[fields[0]] * (2 ** (count - 1).bit_length() - count)]
    while len(vectors) > 1:
        both = range(2 * vectors[0].type.count)
        vectors = [emitter.shuffle(a, b, both) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return emitter.shuffle(
        vectors[0], vectors[0], [f * width + i for i in range(width) for f in range(count)]
    )


class Records:
    """Emits code on `width` elements at a time, with one vector for each field."""

    def __init__(self, builder: Any, width: int) -> None:
        self.builder, self.tools = builder, Lowering(builder, width)

    def load(self, address: Any, slot: Slot, moving: bool = True) -> list[Any]:
        """Neighbouring elements, or one element in every lane."""
        tools, lanes = self.tools, range(self.tools.width)
        kind = ir.VectorType(scalar_type(slot.type), slot.fields * (tools.width if moving else 1))
        mixed = self.builder.load(tools.pointer(address, kind), align=1)
        return [
            tools.shuffle(mixed, mixed, [lane * slot.fields * moving + field for lane in lanes])
            for field in range(slot.fields)
        ]

    def store(self, address: Any, vector: Any) -> None:
        self.builder.store(vector, self.tools.pointer(address, vector.type), align=1)

    def run(self, kernel: Kernel, *records: Sequence[Any], kind: type[Lowering] = Lowering) -> list[Any]:
        """The kernel's one result."""
        lowering = kind(self.builder, self.tools.width)
        for nodes, values in zip(kernel.arguments, records, strict=True):
            lowering.values.update(zip(map(id, nodes), values, strict=True))
        return lowering.emit(kernel.results[0])


def new_loop(symbol: str) -> Any:
    """A builder at the start of a function for `memory.call`, in a module of its own."""
    function = ir.Function(ir.Module(), ir.FunctionType(I64, [I64] * 3), symbol)
    function.attributes.add("nounwind")
    return ir.IRBuilder(function.append_basic_block())


def array_field(builder: Any, arrays: Any, k: int, name: str, axis: int = 0) -> Any:
    """What `memory.data`, `shape` and `strides` read, for a task that is written without Numba."""

    def word(address: Any, offset: int) -> Any:
        return builder.load(builder.inttoptr(builder.add(address, I64(offset)), I64.as_pointer()))

    field = word(word(arrays, ITEMS + 8 * k), OBJECT + {"data": 0, "shape": 16, "strides": 24}[name])
    return field if name == "data" else word(field, 8 * axis)


def inner_loop(kernel: Kernel, width: int, symbol: str) -> Any:
    """`loop(table, count, stream)`. The table holds each operand's address, then that of the uniforms.

    It runs over whole vectors, so it reads and writes up to the next multiple of `width` after `count`.
    With `stream`, its stores bypass the cache, and other threads see them only after a `memory.fence`.
    """
    slots = (*kernel.inputs, *kernel.outputs)
    builder = new_loop(symbol)
    table, count, stream = builder.function.args
    emitter = Lowering(builder, width)

    def read(address: Any, i: int, type: Any) -> Any:
        return builder.load(emitter.pointer(builder.add(address, I64(8 * i)), type))

    def place(k: int, slot: Slot, index: Any) -> Any:
        address = builder.add(starts[k], builder.mul(index, I64(slot.size)))
        return emitter.pointer(address, ir.VectorType(scalar_type(slot.type), width * slot.fields))

    starts = [read(table, k, I64) for k in range(len(slots) + 1)]
    for i, node in enumerate(kernel.constants):
        emitter.values[id(node)] = emitter.splat(read(starts[-1], i, scalar_type(node.type)))
    streaming = builder.icmp_signed("!=", stream, I64(0))
    with cgutils.for_range_slice(builder, I64(0), count, I64(width)) as (index, _):
        for k, record in enumerate(kernel.arguments):
            mixed = builder.load(place(k, slots[k], index), align=1)
            for field, node in enumerate(record):
                places = range(field, width * len(record), len(record))
                emitter.values[id(node)] = emitter.shuffle(mixed, mixed, places)
        writes = [
            (interleave(emitter, emitter.emit(record)), place(k, slots[k], index))
            for k, record in enumerate(kernel.results, len(kernel.inputs))
        ]
        with builder.if_else(streaming) as (past_cache, through_cache):
            with past_cache:
                hint = builder.module.add_metadata([I32(1)])
                for (vector, to), slot in zip(writes, kernel.outputs, strict=True):
                    size = width * slot.size
                    builder.store(vector, to, align=min(16, size & -size)).set_metadata("nontemporal", hint)
                # Without this the optimiser merges the two stores, and drops the hint.
                builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], True)
            with through_cache:
                for vector, to in writes:
                    builder.store(vector, to, align=1)
    builder.ret(I64(0))
    return builder.module
