"""CUDA programs, and the three that run a kernel: packed, strided and folding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..compile.compiler import Scalar
from ..compile.kernel import Kernel, Record, Slot
from ..compile.lanes import Lanes, load, store

# A CUDA kernel's parameters may fill 4096 bytes, and the count of work items takes one word of them.
_MOST_PARAMETERS = 4096 // 8 - 1


@dataclass(frozen=True, eq=False)
class Program:
    """`make(*functions)` gives `work(words, i)`, which a grid-stride loop runs once for each i.

    `words` is the tuple of int64 given at the launch. `work` is Numba code that may call `functions`.

    Words that are too many for a kernel's parameters travel in device memory. `work` then gets just two:
    their address, and the last of them. A function made by `reading_words` sees them all either way.
    """

    name: str
    words: int
    make: Callable[..., Callable[[Any, int], None]]
    functions: tuple[Scalar, ...]

    @property
    def parameters(self) -> int:
        """How many words `work` gets."""
        return self.words if self.words <= _MOST_PARAMETERS else 2


def reading_words(formula: Callable[..., Sequence[Lanes]], words: int, *types: str | Slot) -> Scalar:
    """A program's function whose first argument is the launch's words, however they travel."""
    if words <= _MOST_PARAMETERS:
        return Scalar(formula, Slot("i64", words), *types)

    def from_memory(given: Record, *rest: Lanes | Record) -> Sequence[Lanes]:
        return formula([load(given[0] + 8 * k, "i64")[0] for k in range(words)], *rest)

    return Scalar(from_memory, Slot("i64", 2), *types)


def _once(step: Any) -> Callable[[Any, int], None]:
    def work(words: Any, i: int) -> None:
        step(words, i)

    return work


def program(name: str, words: int, step: Callable[[Record, Lanes], Sequence[Lanes]]) -> Program:
    """A program that carries out the stores of `step(words, i)`."""
    return Program(name, words, _once, (reading_words(step, words, "i64"),))


def pack_of(kernel: Kernel) -> int:
    """Elements per thread: enough for 16-byte loads and stores."""
    sizes = [slot.size for slot in (*kernel.inputs, *kernel.outputs)]
    return max(1, min(16 // min(sizes), 32 // max(sizes)))


def _uniforms(kernel: Kernel, words: Record) -> Record:
    return [word.view(x.type) for word, x in zip(words[::-1], kernel.constants, strict=False)]


def packed(kernel: Kernel) -> Program:
    """For aligned, contiguous operands. The words are their addresses, then the uniforms, last first."""
    pack, slots = pack_of(kernel), (*kernel.inputs, *kernel.outputs)

    def step(words: Record, i: Lanes) -> list[Lanes]:
        places = [address + i * (pack * slot.size) for address, slot in zip(words, slots, strict=False)]
        loaded = [
            load(place, slot.type, pack * slot.fields)
            for place, slot in zip(places, kernel.inputs, strict=False)
        ]
        results = [
            kernel.trace(
                [x[j * slot.fields : (j + 1) * slot.fields] for x, slot in zip(loaded, slots, strict=False)],
                _uniforms(kernel, words),
            )
            for j in range(pack)
        ]
        return [
            store(place, [x for result in results for x in result[k]])
            for k, place in enumerate(places[len(kernel.inputs) :])
        ]

    words = len(slots) + len(kernel.constants)
    return program(kernel.name, words, step)


def _places(words: Record, i: Lanes, operands: int, rank: int) -> list[Lanes]:
    """Each operand's address for element i.

    The words are the operands' addresses, then for each axis from the innermost its length and its strides.
    """
    places, rest = list(words[:operands]), i.view("u64")
    for axis in range(rank):
        length, *steps = words[operands + axis * (operands + 1) :][: operands + 1]
        outer = rest // length.view("u64")
        index = (rest if axis == rank - 1 else rest - outer * length.view("u64")).view("i64")
        places, rest = [place + index * step for place, step in zip(places, steps, strict=True)], outer
    return places


def _read(places: Sequence[Lanes], slots: Sequence[Slot]) -> list[Record]:
    return [slot.load(place) for place, slot in zip(places, slots, strict=False)]


def strided(kernel: Kernel, rank: int) -> Program:
    """For any layout, one element per thread."""
    operands = len(kernel.inputs) + len(kernel.outputs)

    def step(words: Record, i: Lanes) -> list[Lanes]:
        places = _places(words, i, operands, rank)
        results = kernel.trace(_read(places, kernel.inputs), _uniforms(kernel, words))
        return [store(place, x) for place, x in zip(places[len(kernel.inputs) :], results, strict=True)]

    words = operands + rank * (operands + 1) + len(kernel.constants)
    return program(f"{kernel.name}, strided", words, step)


def fold_loop(locate: Any, start: Any, step: Any, finish: Any) -> Callable[[Any, int], None]:
    """A `make` for programs that keep a running total. The last word is the number of steps."""

    def work(words: Any, i: int) -> None:
        places = locate(words, i)
        total = start(places)
        for iteration in range(words[-1]):
            total = step(words, places, iteration, total)
        finish(places, total)

    return work


def folding(kernel: Kernel, rank: int) -> Program:
    """For `Machine.fold`, one total per thread.

    The words are those of `_places`, then each input's stride along the folded axis, then that axis's length.
    """
    operands, total = len(kernel.inputs), kernel.inputs[0]
    words = operands + rank * (operands + 1) + operands + 1

    def step(words: Record, places: Record, iteration: Lanes, total: Record) -> Record:
        moved = [
            place + iteration * stride for place, stride in zip(places, words[-operands - 1 :], strict=False)
        ]
        return kernel.trace([total, *_read(moved, kernel.inputs)[1:]], ())[0]

    places = Slot("i64", operands)
    functions = (
        reading_words(lambda words, i: _places(words, i, operands, rank), words, "i64"),
        Scalar(lambda places: _read(places, [total])[0], places),
        reading_words(step, words, places, "i64", total),
        Scalar(lambda places, total: store(places[0], total), places, total),
    )
    return Program(kernel.name, words, fold_loop, functions)
