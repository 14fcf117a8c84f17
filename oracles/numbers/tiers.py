"""Arrays of numbers, in the precise or in the exact tier.

They are NumPy arrays, of packed balls or of `Exact` objects, so indexing, reshaping, broadcasting and
`np.where` work on both. An oracle that does its arithmetic through `Tier.map` is written once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, reduce
from typing import Any, cast

import numpy as np

from ...core.call import Array
from ...core.compile.kernel import Kernel, Record, Slot
from ...core.formats import F64, of
from ...core.shapes import broadcast
from ...core.targets.select import machine
from .exact import Exact, best_estimate
from .real import Complex, Number, Real, joined, parts
from .rounding import round_bits
from .word_ball import FIELDS, WordBall

PIECES = 32  # of a long sum, which are added up side by side
_DOUBLES = np.dtype(float), np.dtype(complex)
Formula = Callable[..., Real | Complex | tuple[Real | Complex, ...]]


def as_double(x: Array) -> Array:
    """Floats as float64 or complex128, which is exact. Arrays of numbers stay as they are."""
    if x.dtype.type in (np.object_, np.void) or x.dtype in _DOUBLES:
        return x
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return x.astype(complex if of(x.dtype).kind == "complex" else float, copy=False)


def double_words(numbers: Array) -> tuple[Array, Array]:
    """Either tier's numbers, flat, each as the nearest float64 or complex128, and the remainder."""
    flat = np.ascontiguousarray(numbers).reshape(-1)
    if flat.dtype == object and flat.size:
        words = np.array([[_split(best_estimate(x)) for x in parts(z)] for z in flat])
    elif flat.dtype.type is np.void:
        balls = flat.view(float).reshape(flat.size, flat.itemsize // (8 * FIELDS), FIELDS)
        with np.errstate(all="ignore"):
            words = np.ldexp(balls[..., :2], np.nan_to_num(balls[..., 3:]).clip(-5000, 5000).astype(np.int32))
    else:
        return flat.astype(float), np.zeros(flat.size)
    kind = complex if words.shape[1] == 2 else float
    high, low = (np.ascontiguousarray(words[..., k]).view(kind).reshape(-1) for k in range(2))
    return high, low


def _split(x: Fraction | float) -> tuple[float, float]:
    high = float(np.uint64(round_bits(x, F64)).view(float))
    return high, float(x - Fraction(high)) if np.isfinite(high) else 0.0


def plus(x: Number, y: Number) -> Number:
    return x + y


def _identity(x: Number) -> Number:
    return x


class Tier(ABC):
    @abstractmethod
    def map(self, formula: Formula, *arrays: Array, **params: Any) -> Any:
        """`formula(*elements, **params)` over arrays that broadcast; floats are taken exactly.

        It gives one array of numbers, or a tuple of them if the formula gives a tuple. The formula is
        compiled once, so pass the same function each time (no lambda), and hashable params.
        """

    @abstractmethod
    def total(self, rows: Array) -> Array:
        """The sums of numbers along the last axis, which must not be empty."""

    def load(self, x: Array) -> Array:
        numbers: Array = self.map(_identity, x)
        return numbers

    @staticmethod
    def nearby(numbers: Array) -> Array:
        """As plain float64 or complex128, for working out a bound."""
        return double_words(numbers)[0].reshape(numbers.shape)


def slot_of(x: Array) -> Slot:
    return Slot("f64", x.itemsize // 8)


def ball_of(record: Record) -> WordBall | Complex:
    """A record is one or two plain float64, or one or two packed balls."""
    if len(record) < FIELDS:
        found = [WordBall.of(x) for x in record]
    else:
        found = [WordBall.unpack(record[i : i + FIELDS]) for i in range(0, len(record), FIELDS)]
    return joined(found)


@cache
def _kernel(formula: Formula, slots: tuple[Slot, ...], *params: tuple[str, Any]) -> tuple[Kernel, bool]:
    several = False

    def body(*records: Record) -> list[Record]:
        nonlocal several
        result = formula(*map(ball_of, records), **dict(params))
        several = isinstance(result, tuple)
        numbers = cast("Sequence[WordBall | Complex]", result if several else [result])
        return [[x for part in parts(z) for x in part.fields] for z in numbers]

    kernel = Kernel("an oracle's formula", slots, body)
    return kernel, several


class PreciseTier(Tier):
    def map(self, formula: Formula, *arrays: Array, **params: Any) -> Any:
        inputs = [as_double(np.asarray(x)) for x in arrays]
        kernel, several = _kernel(formula, tuple(map(slot_of, inputs)), *params.items())
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        outputs = tuple(np.empty(shape, slot.dtype) for slot in kernel.outputs)
        machine("cpu").map(kernel, inputs, outputs)
        return outputs if several else outputs[0]

    def total(self, rows: Array) -> Array:
        # A fold takes its steps one after another, so a long row is first cut into pieces that fill a vector.
        while (length := rows.shape[-1]) >= 4 * PIECES and rows.size < PIECES * length:
            whole = length - length % PIECES
            pieces = rows[..., :whole].reshape(*rows.shape[:-1], -1, PIECES).swapaxes(-1, -2)
            rows = np.concatenate([self.total(pieces), rows[..., whole:]], -1)
        total = rows[..., 0].copy()
        machine("cpu").fold(
            _kernel(plus, (slot_of(rows),) * 2)[0], total, [np.moveaxis(rows[..., 1:], -1, 0)]
        )
        return total


def _distinct(arrays: Sequence[Array]) -> tuple[Array, Array]:
    """The first place of each distinct tuple of elements, and which of those each place holds.

    Floats are told apart by their bits, and numbers by their identity, which an object array's bytes hold.
    """
    words = np.hstack([np.frombuffer(x.tobytes(), np.uint64).reshape(x.size, -1) for x in arrays]).T
    order = np.lexsort([words[0], *(row for row in words[1:] if (row != row[0]).any())])
    new = np.append(True, (np.diff(words[:, order]) != 0).any(0))
    which = np.empty_like(order)
    which[order] = np.cumsum(new) - 1
    return order[new], which


class ExactTier(Tier):
    def __init__(self, precision: int) -> None:
        self.precision = precision

    def number(self, x: complex | Exact | Complex) -> Exact | Complex:
        if isinstance(x, complex):
            return Complex(Exact.of(x.real, self.precision), Exact.of(x.imag, self.precision))
        return Exact.of(x, self.precision) if isinstance(x, float) else x

    def map(self, formula: Formula, *arrays: Array, **params: Any) -> Any:
        inputs = [as_double(np.asarray(x)) for x in arrays]
        if any(x.shape != inputs[0].shape for x in inputs):
            # Not `np.broadcast_arrays`: the terms of a product have an axis more than it takes.
            inputs = [np.broadcast_to(x, broadcast([x.shape for x in inputs]) or ()) for x in inputs]
        shape, flat, which = inputs[0].shape, [x.ravel() for x in inputs], None
        if inputs[0].size > 32:  # long inputs often repeat a few values
            first, which = _distinct(inputs)
            flat = [x[first] for x in flat]
        results: list[Any] = [
            formula(*map(self.number, row), **params) for row in zip(*(x.tolist() for x in flat), strict=True)
        ]
        # Without elements, a made-up one shows how many arrays the formula gives.
        ones = (self.number(1 + 0j if x.dtype == complex else 1.0) for x in inputs)
        model = results[0] if results else formula(*ones, **params)

        def shaped(items: Sequence[Any]) -> Array:
            numbers = np.fromiter(items, object, len(results))
            return (numbers if which is None else numbers[which]).reshape(shape)

        if isinstance(model, tuple):
            return tuple(shaped([result[i] for result in results]) for i in range(len(model)))
        return shaped(results)

    def total(self, rows: Array) -> Array:
        def add_up(row: Array) -> Any:
            first, which = _distinct([row]) if len(row) > 32 else (np.arange(len(row)),) * 2
            return reduce(plus, (x * n for x, n in zip(row[first], np.bincount(which).tolist(), strict=True)))

        sums = map(add_up, rows.reshape(-1, rows.shape[-1]))
        return np.fromiter(sums, object).reshape(rows.shape[:-1])


PRECISE = PreciseTier()
