"""The derivatives of the updates that are not linear, and of assign's gradient."""

from collections.abc import Sequence
from functools import cache

from ...core.compile.kernel import Kernel, Record, Slot, slot
from ...core.compile.lanes import Lanes, usually
from ...core.formats import F32, F64, Format
from ...core.targets.machine import Tensor
from ..arithmetic import SCALED
from ..copies import convert
from ..words import Scaled, Word
from . import reductions
from .indexer import INT64, Indexer, widest
from .reductions import Reduction, choose, doubles, narrowed, pack, product, scaled_constant, unpack

# The gradients of the tensor's region and of the value.
Gradients = tuple[Tensor | None, Tensor | None]


@cache
def _assign_kernels(stored: Slot) -> tuple[Kernel, Kernel]:
    position, name = Slot("i64"), f"assign vjp, {stored.size} bytes"
    return (
        Kernel(name, [position, stored], lambda last, g: [choose(last[0] < 0, g)]),
        Kernel(name, [position, stored, position], lambda last, g, own: [choose(last[0].equals(own[0]), g)]),
    )


def assign_vjp(indexer: Indexer, fmt: Format, grad: Tensor, needs: Sequence[bool]) -> Gradients:
    on, positions = indexer.on, indexer.positions(indexer.dim)
    kept, won = _assign_kernels(reductions.raw(fmt))
    last = on.empty(indexer.cells, INT64)
    indexer.reduce(reductions.last_position(), [positions], [], [last], True)
    of_tensor = of_value = None
    if needs[0]:
        on.map(kept, [last, grad], [of_tensor := on.empty(indexer.cells, fmt.dtype)])
    if needs[1]:
        indexer.look_up(won, [last, grad], [positions], of_value := on.empty(indexer.shape, fmt.dtype), True)
    return of_tensor, of_value


def _ties(x: Lanes, best: Lanes) -> Lanes:
    return x.equals(best) | x.isnan()  # a NaN anywhere makes the best one NaN


@cache
def _tie_kernels(fmt: Format) -> tuple[Kernel, Kernel, Kernel]:
    """The gradient of min or max is split evenly among the elements that tie for it.

    The kernels give: whether an update ties; the tensor's gradient and one share; an update's gradient.
    """
    stored, name = slot(fmt), f"ties {fmt}"

    def share(count: Record, best: Record, x: Record, g: Record) -> list[Record]:
        ties = _ties(x[0], best[0])
        each = (g[0].to("f64") / (count[0] + ties.to("i64")).to("f64")).to(stored.type)
        return [choose(ties, [each]), [best[0], each]]

    return (
        Kernel(name, [stored] * 2, lambda best, x: [[_ties(x[0], best[0]).to("i64")]]),
        Kernel(name, [Slot("i64"), *[stored] * 3], share),
        Kernel(
            name, [Slot(stored.type, 2), stored], lambda cell, x: [choose(_ties(x[0], cell[0]), cell[1:])]
        ),
    )


@cache
def _tie_count() -> Reduction:
    total = reductions.wrapping(Slot("u64"), "add")
    return Reduction(
        "count ties", total.identity, [total.slot], lambda x: x, total.join, [], lambda x: [x], "add"
    )


def extreme_vjp(
    indexer: Indexer, fmt: Format, update: str, arrays: Sequence[Tensor], needs: Sequence[bool]
) -> Gradients:
    on, work = indexer.on, F64 if fmt is F64 else F32
    tensor, value, grad = indexer.widened(work, arrays)
    tied, share, spread = _tie_kernels(work)
    best, ties, counts = (
        on.empty(indexer.cells, work.dtype),
        on.empty(indexer.shape, INT64),
        on.empty(indexer.cells, INT64),
    )
    indexer.scatter(work, update, value, tensor, best, True)
    indexer.look_up(tied, [best], [value], ties, True)
    indexer.reduce(_tie_count(), [ties], [], [counts], True)
    of_tensor, cells = on.empty(indexer.cells, work.dtype), on.empty(indexer.cells, share.outputs[1].dtype)
    on.map(share, [counts, best, tensor, grad], [of_tensor, cells])
    of_value = None
    if needs[1]:
        indexer.look_up(spread, [cells], [value], of_value := on.empty(indexer.shape, work.dtype), True)
    return _in_format(indexer, fmt, of_tensor if needs[0] else None, of_value)


def _in_format(indexer: Indexer, fmt: Format, *gradients: Tensor | None) -> Gradients:
    first, second = (
        x if x is None or x.dtype == fmt.dtype else convert(indexer.on, x, fmt) for x in gradients
    )
    return first, second


@cache
def mean_of_ties(update: str) -> Reduction:
    """A total is the best value, how many tie with it, and the sum of their tangents."""
    worst = float("inf" if update == "min" else "-inf")

    def term(x: Record, tangent: Record) -> Record:
        return [x[0], x[0].like(1), *pack(Scaled.of(tangent[0]))]

    def join(a: Record, b: Record) -> Record:
        low, high = (b, a) if update == "min" else (a, b)
        tie = a[0].equals(b[0]) | (a[0].isnan() & b[0].isnan())
        both = [a[0], a[1] + b[1], *pack(unpack(a[2:]) + unpack(b[2:]))]
        return usually(~tie, choose((low[0] < high[0]) | b[0].isnan(), b, a), both)

    def finish(total: Record, x: Record, tangent: Record) -> list[Record]:
        _, count, *tangents = join(total, term(x, tangent))
        return [narrowed(unpack(tangents) / Scaled(Word(count), count.like(0)))]

    identity = [*doubles(worst, 0), *scaled_constant(-0.0, F64)]
    return Reduction(f"{update} jvp", identity, [slot(F64)] * 2, term, join, [slot(F64)] * 2, finish)


@cache
def dual_product(fmt: Format) -> Reduction:
    """A total is a product and its tangent."""
    half = 3 * slot(fmt).fields
    identity = [*scaled_constant(1.0, fmt), *scaled_constant(-0.0, fmt)]

    def term(x: Record, tangent: Record) -> Record:
        return pack(SCALED.number(x), SCALED.number(tangent))

    def join(a: Record, b: Record) -> Record:
        x, dx, y, dy = map(unpack, (a[:half], a[half:], b[:half], b[half:]))
        return pack(product(x, y), dx * y + x * dy)

    def finish(total: Record, x: Record, tangent: Record) -> list[Record]:
        result = narrowed(unpack(join(total, term(x, tangent))[half:]))
        return [choose(reductions.is_one(total, identity), tangent, result)]

    return Reduction(f"mul jvp {fmt}", identity, [slot(fmt)] * 2, term, join, [slot(fmt)] * 2, finish)


@cache
def _others(fmt: Format) -> Kernel:
    def body(x: Record, g: Record, before: Record, after: Record) -> list[Record]:
        return [narrowed(SCALED.number(x) * SCALED.number(g) * unpack(before) * unpack(after))]

    return Kernel(f"mul vjp {fmt}", [*[slot(fmt)] * 2, *[reductions.scaled(fmt, "mul").slot] * 2], body)


def product_vjp(indexer: Indexer, fmt: Format, arrays: Sequence[Tensor], needs: Sequence[bool]) -> Gradients:
    """A factor's gradient is the product of those before it and those after it. Nothing is divided."""
    on, work = indexer.on, widest(fmt)
    of_tensor = of_value = None
    if needs[0]:
        indexer.scatter(
            fmt, "mul", arrays[1], arrays[2], of_tensor := on.empty(indexer.cells, fmt.dtype), True
        )
    if needs[1]:
        tensor, value, grad = indexer.widened(work, arrays)
        factors = reductions.scaled(work, "mul")
        before = indexer.running(factors, value)
        backwards = indexer.trusted(indexer.flipped(indexer.indices), indexer.slots)
        after = indexer.flipped(backwards.running(factors, indexer.flipped(value)))
        of_value = on.empty(indexer.shape, work.dtype)
        indexer.look_up(_others(work), [tensor, grad], [before, after], of_value, True)
    return _in_format(indexer, fmt, of_tensor, of_value)
