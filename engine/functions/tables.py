"""Functions of 8 and 16 bits as tables of every input. One kernel per format serves every function."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from ...core.call import Array
from ...core.compile.kernel import Kernel, Record, Slot, slot, widen
from ...core.compile.lanes import element, usually
from ...core.formats import BF16, F64, Format
from ...core.targets.machine import Machine, Tensor, address_of
from ...core.targets.select import machine
from ..copies import convert
from ..rounding import encode, odd_single


def every(fmt: Format) -> Array:
    """The value of each bit pattern, in float64."""
    return np.asarray(convert(machine("cpu"), np.arange(2**fmt.bits, dtype=fmt.raw).view(fmt.dtype), F64))


@cache
def _value_kernel(stored: Slot) -> Kernel:
    def body(x: Record, tables: Record) -> list[Record]:
        return [[element(tables[0], x[0], stored.type)]]

    return Kernel(f"table of {8 * stored.size}-bit values", [stored], body, Slot("i64"))


@cache
def _slope_kernel(fmt: Format) -> Kernel:
    def body(x: Record, tangent: Record, tables: Record) -> list[Record]:
        factor = widen(tangent[0], fmt)
        product = element(tables[0], x[0], "f32") * factor
        if fmt is BF16:  # a slope outside float32's range is stored as NaN, and then read in float64
            exact = odd_single(element(tables[1], x[0], "f64") * factor.to("f64"))
            (product,) = usually(~product.isnan(), [product], [exact])
        return [[encode(product, fmt)]]

    return Kernel(f"table of {fmt} slopes", [slot(fmt)] * 2, body, Slot("i64", 2))


class Table:
    """A kernel with the columns that it reads, on one machine."""

    def __init__(self, on: Machine, kernel: Kernel, *columns: Array) -> None:
        self.on, self.kernel, self.columns = on, kernel, [on.put(column) for column in columns]
        self.addresses = np.array([address_of(column) for column in self.columns], np.int64)

    def map(self, inputs: Sequence[Tensor], out: Tensor) -> None:
        self.on.map(self.kernel, inputs, (out,), self.addresses if self.columns else None)


def of_values(on: Machine, fmt: Format, values: Array) -> Table:
    return Table(on, _value_kernel(slot(fmt)), np.asarray(convert(machine("cpu"), values, fmt)))


def of_slopes(on: Machine, fmt: Format, slopes: Array, finite: Array) -> Table:
    """`finite` marks slopes whose exact value is finite. They are clipped, so a zero tangent gives zero."""
    double, single = (
        np.where(finite, np.clip(slopes, -limit, limit), slopes) for limit in (2.0**500, 2.0**127)
    )
    if fmt is BF16:
        single[(single != double) | (abs(double) < 2.0**-126) & (double != 0)] = np.nan
    with np.errstate(under="ignore", invalid="ignore"):
        return Table(on, _slope_kernel(fmt), single.astype(np.float32), double)
