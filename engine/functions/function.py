"""A real function of one input. It states its value and its slope on float32 and float64 lanes.

Narrower formats look both up in tables, which the float64 kernels fill when they are first needed.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache

import numpy as np

from ...core.call import Array, Budget, Measure, Mode, Params, Target
from ...core.compile.kernel import Kernel, Record, Slot, slot
from ...core.compile.lanes import Lanes, copysign, maximum, usually, where
from ...core.formats import F32, F64, Format
from ...core.targets.machine import Machine, Tensor
from ...core.targets.select import machine
from ..elementwise import Elementwise
from . import tables
from .pieces import FACTOR_LIMIT, Pieces


class Function(Elementwise):
    width = 0  # `Kernel.width` for the float32 value, if it needs more than the default

    def __init__(self) -> None:
        super().__init__()
        self.table = cache(self._table)

    @abstractmethod
    def at(self, x: Lanes, **params: object) -> Lanes:
        """The value, in the type of x or in float64. A function with `pieces` is given only float64."""

    @abstractmethod
    def slope(self, x: Lanes, tangent: Lanes, **params: object) -> Lanes:
        """The derivative times the tangent, for float32 and float64."""

    def off_ties(self, x: Array, values: Array) -> Array:
        """Nudge float64 values that land on a tie of a narrow format when the exact value does not."""
        return values

    def promise(self, fmt: Format, mode: Mode, params: Params, target: Target) -> Budget | None:
        measure: Measure = "flat" if mode == "forward" else "terms"
        if fmt is F64:
            return Budget(2, measure, "a minimax polynomial and two roundings")
        if fmt is F32:
            return Budget(1, measure, "a minimax polynomial and its roundings")
        if mode == "forward":
            return Budget(0.5, measure, "correctly rounded")
        return Budget(0.501, measure, "worked out in float32 and rounded")

    def pieces(self, mode: Mode, **params: object) -> Pieces | None:
        """The grid, if float32 takes this mode's result from a piecewise cubic."""
        return None

    def curve(self, x: Array, values: Array) -> Array:
        """The curve that the forward pieces approximate. `from_curve` turns it back into the value."""
        return values

    def from_curve(self, x: Lanes, pieces: Pieces, table: Lanes) -> Lanes:
        return pieces.times(table, x)

    def _kernel(self, fmt: Format, mode: Mode, wanted: tuple[int, ...], *items: tuple[str, object]) -> Kernel:
        params, forward = dict(items), mode == "forward"
        pieces = self.pieces(mode, **params) if fmt is F32 else None

        def plain(*records: Record) -> list[Record]:
            x = records[0][0]
            y = self.at(x, **params) if forward else self.slope(x, records[1][0], **params)
            return [[y.to(slot(fmt).type)]]

        def pieced(*records: Record) -> list[Record]:
            assert pieces
            (x,), *_, (table,) = records
            if forward:
                return [[self.from_curve(x, pieces, table)]]
            (tangent,) = records[1]
            usual = pieces.times(table, x, tangent)
            valid = abs(tangent) < FACTOR_LIMIT
            return [usually(valid & ~x.isnan() if pieces.steep else valid, [usual], plain(*records[:2])[0])]

        name = f"{self.name} {'forward' if forward else 'derivative'} {fmt}"
        slots = [slot(fmt)] * (1 if forward else 2)
        if pieces:
            return Kernel(name, slots, pieced, Slot("i64"), width=64 if forward else 32)
        return Kernel(name, slots, plain, width=self.width if fmt is F32 and forward else 0)

    def _table(self, on: Machine, fmt: Format, mode: Mode, *items: tuple[str, object]) -> tables.Table:
        def double(x: Array, tangent: float = 1) -> Array:
            operands, out = (x,) if mode == "forward" else (x, np.full_like(x, tangent)), np.empty_like(x)
            machine("cpu").map(self.kernel(F64, mode, (), *items), operands, (out,))
            return out

        if fmt.bits <= 16:
            x = tables.every(fmt)
            if mode == "forward":
                return tables.of_values(on, fmt, self.off_ties(x, double(x)))
            return tables.of_slopes(on, fmt, double(x), double(x, 0) == 0)
        kernel = self.kernel(fmt, mode, (), *items)
        if fmt is F32 and (pieces := self.pieces(mode, **dict(items))):
            curve = (lambda x: self.curve(x, double(x))) if mode == "forward" else double
            return tables.Table(on, kernel, pieces.fit(curve))
        return tables.Table(on, kernel)

    def forward(
        self, on: Machine, fmt: Format, params: Params, inputs: Sequence[Tensor], out: Tensor
    ) -> None:
        self.table(on, fmt, "forward", *params.items()).map(inputs, out)

    def jvp(
        self,
        on: Machine,
        fmt: Format,
        params: Params,
        inputs: Sequence[Tensor],
        tangents: Sequence[Tensor | None],
    ) -> Tensor:
        assert tangents[0] is not None
        out = on.empty(inputs[0].shape, fmt.dtype)
        self.table(on, fmt, "jvp", *params.items()).map((inputs[0], tangents[0]), out)
        return out

    def vjp(
        self,
        on: Machine,
        fmt: Format,
        params: Params,
        inputs: Sequence[Tensor],
        grad: Tensor,
        needs: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        return [self.jvp(on, fmt, params, inputs, (grad,)) if needs[0] else None]


class Activation(Function):
    """x gate(x), where the gate rises from 0 through 1/2 to 1."""

    @abstractmethod
    def gated(self, x: Lanes, factor: Lanes, **params: object) -> Lanes:
        """gate(x) factor. It is exactly half the factor for a tiny x."""

    def at(self, x: Lanes, **params: object) -> Lanes:
        # The gate's argument is capped far below zero. Cap x too, or a huge x would undo the underflow.
        return copysign(self.gated(x, maximum(-2000, x), **params), x)

    def curve(self, x: Array, values: Array) -> Array:
        return np.asarray(values / x)

    def from_curve(self, x: Lanes, pieces: Pieces, table: Lanes) -> Lanes:
        return where(x < pieces.high, copysign(pieces.times(table, x, pieces.clamped(x)), x), x)

    def off_ties(self, x: Array, values: Array) -> Array:
        # Half of a bfloat16 subnormal can be a tie. The value lies above it, by too little for float64.
        return np.where((values + values == x) & (x != 0), np.nextafter(values, np.inf), values)
