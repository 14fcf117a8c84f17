"""float64 matrix products on CUDA. Each thread keeps a small tile of sums in registers."""

from functools import cache

import numpy as np

from ...core.compile.compiler import Scalar
from ...core.compile.kernel import Record, Slot
from ...core.compile.lanes import Lanes, constant, divide, load, minimum, store
from ...core.targets.grid import Program, fold_loop
from ...core.targets.machine import Machine, Tensor, address_of, strides_in
from .methods import add_compensated, add_exact_product

_COLUMNS = 4
# A launch gives: a table of each batch element's offsets in a and b; a, b and the output; m, n and k.
_WORDS = Slot("i64", 7)


def _rows(double: bool) -> int:
    return 4 if double else 8


@cache
def program(double: bool) -> Program:
    """With `double` a sum is a double word, whose low half collects the exact error of every step."""
    height = _rows(double)
    cells = height * _COLUMNS

    def locate(words: Record, i: Lanes) -> Record:
        """Where the tile's rows of a, columns of b and results begin."""
        table, a, b, out, m, n, k = words
        across, down = (
            divide(size + (part - 1), size.like(part))[0] for size, part in ((n, _COLUMNS), (m, height))
        )
        rest, column = divide(i, across)
        batch, row = divide(rest, down)
        a_offset, b_offset = load(table + batch * 16, "i64", 2)
        # Neighbouring threads read neighbouring columns. Past the edge, the last row or column repeats.
        rows = [minimum(row * height + r, m - 1) for r in range(height)]
        columns = [minimum(column + across * c, n - 1) for c in range(_COLUMNS)]
        return [
            *(a + a_offset + r * k * 8 for r in rows),
            *(b + b_offset + c * 8 for c in columns),
            *(out + ((batch * m + r) * n + c) * 8 for r in rows for c in columns),
        ]

    def step(words: Record, places: Record, iteration: Lanes, totals: Record) -> Record:
        left = [load(at + iteration * 8, "f64")[0] for at in places[:height]]
        right = [load(at + iteration * words[-2] * 8, "f64")[0] for at in places[height : height + _COLUMNS]]
        factors = [(x, y) for x in left for y in right]
        add = add_compensated if double else add_exact_product
        sums = [add(totals[c::cells], x, y) for c, (x, y) in enumerate(factors)]
        return [x for words in zip(*sums, strict=True) for x in words]

    def finish(places: Record, totals: Record) -> list[Lanes]:
        sums = [totals[c] + totals[cells + c] if double else totals[c] for c in range(cells)]
        return [store(at, [x]) for at, x in zip(places[-cells:], sums, strict=True)]

    places, totals = Slot("i64", height + _COLUMNS + cells), Slot("f64", cells * (1 + double))
    functions = (
        Scalar(locate, _WORDS, "i64"),
        Scalar(lambda _: [constant(0, "f64")] * totals.fields, places),
        Scalar(step, _WORDS, places, "i64", totals),
        Scalar(finish, places, totals),
    )
    return Program("matrix tiles" + ", double-word" * double, _WORDS.fields, fold_loop, functions)


def multiply(on: Machine, a: Tensor, b: Tensor, out: Tensor, double: bool) -> None:
    """out = a @ b, for contiguous arrays whose batch axes broadcast."""
    *batch, m, n = out.shape
    index = np.indices(batch).reshape(len(batch), out.size // (m * n))
    steps = np.array([strides_in(x, out.shape)[:-2] for x in (a, b)], np.int64)
    table = on.put(np.ascontiguousarray((steps @ index).T))
    count = table.shape[0] * -(-m // _rows(double)) * -(-n // _COLUMNS)
    words = [*map(address_of, (table, a, b, out)), m, n, a.shape[-1]]
    on.launch(program(double), count, words)  # type: ignore[attr-defined]
