"""Reductions on CUDA that no atomic can do: a stable sort by index, then a scan within each cell.

An item is one int64. Its high bits hold an index. Its low bits hold that index's position, counted line by
line, where a line is the run of indices along `dim`.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ...core.compile.compiler import Scalar
from ...core.compile.kernel import Kernel, Record, Slot
from ...core.compile.lanes import Lanes, atomic, divide, load, maximum, minimum, store, where
from ...core.targets.cuda import Cuda
from ...core.targets.grid import Program, program
from ...core.targets.machine import DeviceArray
from .indexer import INT64
from .reductions import Reduction, choose, wrapping

_BITS = 6  # the most that one pass of the radix sort takes
_SHARE = 256  # items that one thread puts in place


def _word(place: Lanes) -> Lanes:
    return load(place, "i64")[0]


def _counter(words: Record, i: Lanes) -> tuple[Lanes, Lanes]:
    """Item i, and the address of its digit's counter for its share of the items."""
    share, _, items, counters, shares, shift, mask = words[:7]
    item = _word(items + i * 8)
    return item, counters + ((item >> shift & mask) * shares + divide(i, share)[0]) * 8


def _backwards(step: Any) -> Callable[[Any, int], None]:
    """A thread places its share from last to first. The counters count down, so the sort is stable."""

    def work(words: Any, i: int) -> None:
        item = i * words[0] + words[0]
        while item > i * words[0]:
            item -= 1
            if item < words[1]:
                step(words, item)

    return work


@cache
def _radix_programs() -> tuple[Program, Program]:
    def count(words: Record, i: Lanes) -> list[Lanes]:
        return [atomic("add", i >= 0, _counter(words, i)[1], i.like(1).bits)]

    def place(words: Record, i: Lanes) -> list[Lanes]:
        item, counter = _counter(words, i)
        rank = _word(counter) - 1
        return [store(counter, [rank]), store(words[7] + rank * 8, [item])]

    placing = Program("place digits", 8, _backwards, (Scalar(place, Slot("i64", 8), "i64"),))
    return program("count digits", 8, count), placing


def sort(on: Cuda, items: DeviceArray, low: int, high: int) -> DeviceArray:
    """The items in the order of their bits from `low` to `high`, and otherwise as they were."""
    counting, placing = _radix_programs()
    shares, spare = -(-items.size // _SHARE), on.empty(items.shape, INT64)
    while low < high:
        bits = -((low - high) // -((low - high) // _BITS))  # the passes that are left share the bits evenly
        counters = on.zeros((shares << bits,), INT64)
        words = [_SHARE, items.size, items.address, counters.address, shares, low, 2**bits - 1, spare.address]
        on.launch(counting, items.size, words)
        scan(on, wrapping(Slot("u64"), "add"), counters, None)
        on.launch(placing, shares, words)
        items, spare, low = spare, items, low + bits
    return items


@cache
def _joining(reduction: Reduction, keyed: bool) -> Program:
    def step(words: Record, i: Lanes) -> list[Lanes]:
        totals, keys, first, distance = words
        ends = [first + i * (distance + distance) - distance, first + i * (distance + distance)]
        earlier, later = (reduction.slot.load(totals + k * reduction.slot.size) for k in ends)
        total = reduction.join(earlier, later)
        if keyed:
            total = choose(_word(keys + ends[0] * 8).equals(_word(keys + ends[1] * 8)), total, later)
        return [store(totals + ends[1] * reduction.slot.size, total)]

    return program(f"{reduction.name}: scan", 4, step)


def scan(on: Cuda, reduction: Reduction, totals: DeviceArray, keys: DeviceArray | None) -> None:
    """In place, each total takes in those before it in its run of equal keys (Brent and Kung's tree)."""
    joining = _joining(reduction, keys is not None)
    distances = [1 << level for level in range(totals.size.bit_length())]
    for first, distance in [(2 * d - 1, d) for d in distances] + [(3 * d - 1, d) for d in distances[::-1]]:
        if count := len(range(first, totals.size, 2 * distance)):
            on.launch(joining, count, [totals.address, keys.address if keys else 0, first, distance])


# The programs below share their words: the addresses of the items, their cells and their totals; the
# shift of an index, the count of items, a line's length, the lines after `dim`, the slots; then their own.
SHARED = 8


def _coordinates(words: Record, i: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    item = _word(words[0] + i * 8)
    index = item >> words[3]
    line, position = divide(item - (index << words[3]), words[5])
    outer, inner = divide(line, words[6])
    return outer, position, inner, index


@cache
def fetching(term: Kernel) -> Program:
    """Each item's cell and term. Its own words are each operand's address and three strides."""

    def step(words: Record, i: Lanes) -> list[Lanes]:
        outer, position, inner, index = _coordinates(words, i)
        rows: Sequence[Record] = [words[k : k + 4] for k in range(SHARED, len(words), 4)]
        places = [at + outer * a + position * b + inner * c for at, a, b, c in rows]
        total = term.trace(list(map(Slot.load, term.inputs, places)), ())[0]
        cell = (outer * words[7] + index) * words[6] + inner
        return [store(words[2] + i * term.outputs[0].size, total), store(words[1] + i * 8, [cell])]

    return program(term.name, SHARED + 4 * len(term.inputs), step)


@cache
def collecting(slot: Slot) -> Program:
    """The last total of each run goes to its cell, in the table at its own word. Others stay in place."""

    def step(words: Record, i: Lanes) -> list[Lanes]:
        cell, following = (_word(words[1] + k * 8) for k in (i, minimum(i + 1, words[4] - 1)))
        last, place = cell.differs(following) | i.equals(words[4] - 1), words[2] + i * slot.size
        return [store(where(last, words[SHARED] + cell * slot.size, place), slot.load(place))]

    return program(f"collect totals of {slot.size} bytes", SHARED + 1, step)


@cache
def preceding(reduction: Reduction) -> Program:
    """The total before each item goes to its position, in the operand at its own word."""
    slot = reduction.slot

    def step(words: Record, i: Lanes) -> list[Lanes]:
        outer, position, inner, _ = _coordinates(words, i)
        previous = maximum(i - 1, 0)
        same = _word(words[1] + i * 8).equals(_word(words[1] + previous * 8)) & (i > 0)
        total = choose(same, slot.load(words[2] + previous * slot.size), reduction.identity)
        return [store(words[SHARED] + ((outer * words[5] + position) * words[6] + inner) * slot.size, total)]

    return program(f"{reduction.name}: running totals", SHARED + 1, step)
