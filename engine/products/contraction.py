"""Sums of matrix products, accumulated wide and rounded once.

For CUDA, operands are packed into real float64 matrices, in which products of narrower formats are exact.
A float64 product that leaves the range of double words is redone term by term.
"""

from collections.abc import Sequence
from functools import cache
from math import prod

from ...core.call import Shape
from ...core.compile.kernel import Kernel, Record, Slot, slot, widen
from ...core.formats import C128, F64, Format
from ...core.targets.cpu import Cpu
from ...core.targets.machine import Machine, Tensor, dense_strides, restride
from ..axes import repeated
from ..copies import converter
from ..sums import Summation, all_finite
from . import cpu, tiles
from .methods import SAFE_DOUBLES


@cache
def _dots(fmt: Format) -> Summation:
    return Summation(f"dot products {fmt}", fmt, [fmt] * 2, lambda a, b: a * b)


@cache
def _packer(fmt: Format, turned: bool = False) -> Kernel:
    """To float64. `turned` multiplies by i."""

    def body(x: Record) -> list[Record]:
        parts = [widen(part, fmt).to("f64") for part in x]
        return [[-parts[1], parts[0]] if turned else parts]

    return Kernel(f"turn {fmt}", [slot(fmt)], body) if turned else converter(fmt, _wide(fmt))


def _wide(fmt: Format) -> Format:
    return C128 if fmt.kind == "complex" else F64


_MARK = Kernel("mark extreme operands", [Slot("f64")], lambda x: [[SAFE_DOUBLES.marked(x[0])]])


def _reals(x: Tensor, shape: Shape) -> Tensor:
    """Contiguous float64 or complex128 as float64 of another shape."""
    flat = restride(x, (x.size,), (x.itemsize,)).view(F64.dtype)
    return restride(flat, shape, dense_strides(shape, 8))


def _pack(on: Machine, fmt: Format, operands: Sequence[Tensor], depth: int, right: bool) -> Tensor:
    """One real matrix for each batch element, with the operands' `depth` summed axes joined end to end.

    (a + bi) z = a z + b (iz): a complex number on the left is two columns, and on the right two rows.
    """
    model, count, fields = operands[0], len(operands), slot(fmt).fields
    at = model.ndim - depth - right  # where the summed axes begin
    turns = fields if right else 1
    shape = (*model.shape[:at], count, *model.shape[at : at + depth], turns, *model.shape[at + depth :])
    packed = on.empty(shape, _wide(fmt).dtype)
    strides = [s for i, s in enumerate(packed.strides) if i not in (at, at + 1 + depth)]
    for k, x in enumerate(operands):
        for turn in range(turns):
            offset = k * packed.strides[at] + turn * packed.strides[at + 1 + depth]
            on.map(_packer(fmt, turn == 1), [x], [restride(packed, x.shape, tuple(strides), offset)])
    length = count * prod(model.shape[at : at + depth]) * fields
    return _reals(packed, (*model.shape[:at], length, *(n * fields for n in model.shape[at + depth :])))


def _term_by_term(on: Machine, fmt: Format, a: Tensor, b: Tensor, depth: int, out: Tensor) -> None:
    batch, summed = out.ndim - 2, a.shape[a.ndim - depth :]
    operands = (
        repeated(a, (*a.shape, 1), [a.ndim]),
        repeated(b, (*b.shape[:batch], 1, *b.shape[batch:]), [batch]),
    )
    shape = (*out.shape[:-1], *summed, out.shape[-1])
    _dots(fmt)(on, operands, shape, range(batch + 1, batch + 1 + depth), out)


def _marked(on: Machine, x: Tensor) -> Tensor:
    on.map(_MARK, [x], [marked := on.empty(x.shape, x.dtype)])
    return marked


def contract(on: Machine, fmt: Format, pairs: Sequence[tuple[Tensor, Tensor]], out: Tensor) -> None:
    """out[..., i, j] = the sum of a[..., i, *k] * b[..., *k, j], over every k and every pair (a, b).

    All have the same number of batch axes, which broadcast, and every pair has the same shapes.
    """
    (first, second), depth = pairs[0], pairs[0][0].ndim - out.ndim + 1
    if not (first.size and second.size) or (len(pairs) == 1 and 1 in out.shape[-2:]):
        return _term_by_term(on, fmt, first, second, depth, out)  # packing would cost more than it saves
    if isinstance(on, Cpu):
        return cpu.multiply(on, fmt, pairs, out)
    a, b = (_pack(on, fmt, [pair[k] for pair in pairs], depth, k == 1) for k in (0, 1))
    wide = on.empty(out.shape, _wide(fmt).dtype)
    product, double = _reals(wide, (*out.shape[:-1], b.shape[-1])), fmt.part is F64
    left, right = (_marked(on, x) if double else x for x in (a, b))
    tiles.multiply(on, left, right, product, double)
    if double and not all_finite(on, product):
        _term_by_term(on, F64, a, b, 1, product)
    return on.map(converter(_wide(fmt), fmt), [wide], [out])
