"""CUDA programs that walk the indices. A thread takes several indices of one line, far enough apart that
neighbouring threads read neighbouring memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from ...core.compile.kernel import Kernel, Record, Slot
from ...core.compile.lanes import Lanes, atomic, divide, load, maximum, minimum, ready, store, where
from ...core.targets.grid import Program, program

RUN = 4  # indices for each thread
# The words are: a line's length, its threads, the lines after `dim`, the slots, the flag's address or 0,
# and three for the program's own use. Then each array's address and three strides, from the indices on.
HEADER = 8


class Visit(NamedTuple):
    """One index. Past its line's end a thread visits the last index again. A bad index reads as 0."""

    words: Record
    outer: Lanes
    position: Lanes
    inner: Lanes
    slot: Lanes  # the index
    counts: Lanes  # whether the index is in range and this is not a repeat
    report: Lanes  # an atomic max of ~position for a bad index, so that the flag keeps the first

    def place(self, array: int, table: bool = False) -> Lanes:
        address, *strides = self.words[HEADER + 4 * array :][:4]
        along = self.slot if table else self.position
        return address + self.outer * strides[0] + self.inner * strides[2] + along * strides[1]

    def results(self, kernel: Kernel, tables: int) -> Sequence[Record]:
        return kernel.trace([x.load(self.place(1 + k, k < tables)) for k, x in enumerate(kernel.inputs)], ())

    @property
    def cell(self) -> Lanes:
        return (self.outer * self.words[3] + self.slot) * self.words[2] + self.inner


def visits(words: Record, i: Lanes, index_type: str) -> Iterator[Visit]:
    length, threads, lines, slots, flag = words[:5]
    rest, inner = divide(i, lines)
    outer, first = divide(rest, threads)
    for k in range(RUN):
        wanted = first + threads * k
        visit = Visit(words, outer, minimum(wanted, length - 1), inner, i, i, i)
        index = load(visit.place(0), index_type)[0].to("i64")
        good = index.bits < slots.bits
        report = atomic(
            "max", ~good & flag.differs(0), flag, ~((outer * length + visit.position) * lines + inner).bits
        )
        yield visit._replace(slot=where(good, index, 0), counts=good & (wanted < length), report=report)


def _walking(name: str, arrays: int, index_type: str, step: Callable[..., Sequence[Lanes]]) -> Program:
    def whole(words: Record, i: Lanes) -> list[Lanes]:
        seen = list(visits(words, i, index_type))
        effects = step(words, i, seen)
        return [ready([x for effect in effects for x in effect.args]), *effects, *(x.report for x in seen)]

    return program(name, HEADER + 4 * arrays, whole)


@cache
def checking(index_type: str) -> Program:
    return _walking("check indices", 1, index_type, lambda *_: [])


@cache
def looking_up(kernel: Kernel, tables: int, index_type: str) -> Program:
    arrays = 2 + len(kernel.inputs)
    return _walking(
        kernel.name,
        arrays,
        index_type,
        lambda words, i, seen: [store(x.place(arrays - 1), x.results(kernel, tables)[0]) for x in seen],
    )


@cache
def putting(stored: Slot, index_type: str) -> Program:
    return _walking(
        f"put {stored.size} bytes",
        3,
        index_type,
        lambda words, i, seen: [store(x.place(1, table=True), stored.load(x.place(2))) for x in seen],
    )


def atomic_type(type: str) -> str:
    return "u64" if type == "u64" else "u32"


@cache
def accumulating(kernel: Kernel, tables: int, op: str, index_type: str) -> Program:
    """Each field of the kernel's result goes into a plane of totals, by an atomic.

    Its own words are the totals' address, one less than the number of their copies, and a plane's cells.
    """
    type = atomic_type(kernel.outputs[0].type)
    size, fields = Slot(type).size, kernel.outputs[0].fields

    def step(words: Record, i: Lanes, seen: Sequence[Visit]) -> list[Lanes]:
        totals, copies, cells = words[5:8]
        planes = (divide(i, words[2])[0] & copies) * fields
        effects, carried = [], None
        for visit, following in zip(seen, [*seen[1:], None], strict=True):
            terms = [where(visit.counts, x.to(type), 0) for x in visit.results(kernel, tables)[0]]
            if carried:
                terms = [a + b if op == "add" else maximum(a, b) for a, b in zip(carried, terms, strict=True)]
            if following:  # a run of equal indices costs one atomic
                same = following.slot.equals(visit.slot)
                carried, terms = [where(same, x, 0) for x in terms], [where(same, 0, x) for x in terms]
            effects += [
                atomic(op, x.differs(0), totals + ((planes + k) * cells + visit.cell) * size, x)
                for k, x in enumerate(terms)
            ]
        return effects

    return _walking(kernel.name, 1 + len(kernel.inputs), index_type, step)


@cache
def merging(op: str, type: str) -> Program:
    """Later copies of the totals go into the first. The words are their address and a copy's length."""
    size = Slot(type).size

    def step(words: Record, i: Lanes) -> list[Lanes]:
        x = load(words[0] + (words[1] + i) * size, type)[0]
        return [atomic(op, x.differs(0), words[0] + divide(i, words[1])[1] * size, x)]

    return program(f"merge totals by {op}", 2, step)


@cache
def counting() -> Program:
    return program("count", 1, lambda words, i: [store(words[0] + i * 8, [i])])


@cache
def listing(index_type: str) -> Program:
    """The items that `sorting` takes. Its own words are their address, and the shift of an index."""

    def step(words: Record, i: Lanes, seen: Sequence[Visit]) -> list[Lanes]:
        ranks = [(x.outer * words[2] + x.inner) * words[0] + x.position for x in seen]
        return [store(words[5] + r * 8, [x.slot << words[6] | r]) for x, r in zip(seen, ranks, strict=True)]

    return _walking("list indices", 1, index_type, step)
