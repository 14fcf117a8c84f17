"""Which rows a benchmark has, and how many bytes each must move."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from math import prod

import numpy as np

from ...core.call import Array, Call, Check, Params
from ...core.errors import InputError
from ...core.formats import F32
from ...core.ops import SIGNATURES
from ...engine import api
from ..plan import plan
from . import workloads
from .engine import EngineAdapter
from .inputs import Recipe, pattern_of
from .workloads import DEFAULT_DTYPES, DEFAULT_PARAMS, Layout, Work, layouts_of

SMALL = 1024  # the size at which a row is studied


@dataclass(frozen=True)
class Row:
    check: Check
    layout: str
    work: Work
    small: Work
    into: bool  # it writes into a given array


def rows_of(
    ops: Sequence[str],
    dtypes: Sequence[str],
    modes: Sequence[str],
    params: Params,
    sizes: Sequence[int],
    layouts: tuple[str, ...],
    outputs: Sequence[str],
) -> list[Row]:
    """Empty names mean the defaults. Rows that share arrays are neighbours."""
    rows: list[Row] = []
    for (op, fmt), group in groupby(plan(ops, dtypes, modes, params), lambda check: (check.op, check.fmt)):
        if fmt not in SIGNATURES[op].formats or (
            not dtypes and fmt.name not in DEFAULT_DTYPES.get(op, [fmt.name])
        ):
            continue
        usual = {name: value for name, value in DEFAULT_PARAMS.get(op, {}).items() if name not in params}
        checks = [
            c for c in group if c.mode in SIGNATURES[op].modes(fmt) and usual.items() <= c.params.items()
        ]
        for size in sizes:
            for name, layout in layouts_of(op, layouts).items():
                found = [row for check in checks for row in _rows(check, name, layout, size, outputs)]
                rows += [row for i, row in enumerate(found) if row not in found[:i]]
                if found and (decided := found[0].work.params.keys() & params.keys()):
                    raise InputError(f"in bench, --layout decides {op}'s {min(decided)}")
    return rows


def survey_rows(
    ops: Sequence[str],
    dtypes: Sequence[str],
    modes: Sequence[str],
    params: Params,
    sizes: Sequence[int],
    layouts: tuple[str, ...],
    outputs: Sequence[str],
) -> list[Row]:
    """`rows_of`, with a survey's defaults. One dtype and size come at a time, so that ops share arrays."""
    dtypes, modes = dtypes or workloads.SURVEY_DTYPES, modes or workloads.SURVEY_MODES
    names = dict.fromkeys(check.op for check in plan(ops, dtypes, modes, params))
    ranked = []
    for op in names:
        own = {name: value for name, value in params.items() if name in SIGNATURES[op].params}
        variants = None if own else workloads.SURVEY_PARAMS.get(op)
        for rank, size in enumerate(sizes or workloads.SURVEY_OWN_SIZES.get(op, workloads.SURVEY_SIZES)):
            for row in rows_of([op], dtypes, modes, own, [size], layouts, outputs or ["new"]):
                if not variants or row.check.params in variants:
                    ranked.append((dtypes.index(row.check.fmt.name), rank, row))
    return [row for *_, row in sorted(ranked, key=lambda item: item[:2])]


def _rows(check: Check, name: str, layout: Layout, size: int, outputs: Sequence[str]) -> Iterator[Row]:
    work, small = (layout(n, len(SIGNATURES[check.op].inputs), check.params) for n in (size, SMALL))
    if work and small:
        check = replace(check, params={**check.params, **work.params}, every_axis=False)
        for output in outputs:
            if output == "new" or check.mode == "forward":
                yield Row(check, name, work, small, output == "out")


@cache
def _typical(op: str) -> str:
    """The typical values, or only the positive ones for an op that has no value at the others."""
    inputs = [pattern_of("typical", F32, seed)[:SMALL] for seed in range(len(SIGNATURES[op].inputs))]
    return (
        "positive"
        if len(inputs) == 1 and np.isnan(api.apply(op, *inputs, **_any_params(op))).any()
        else "typical"
    )


def _any_params(op: str) -> Params:
    return plan([op], [F32.name], ["forward"], {})[0].params


def recipe_of(check: Check, work: Work, seed: int = 0) -> Recipe:
    op, count = SIGNATURES[check.op], len(work.operands)
    kinds = [_typical(check.op) if x.values == "typical" else x.values for x in work.operands]
    (out_format,) = op.out_formats(check.fmt, check.params)
    # The derivative of a sum is a sum too, and so is the gradient of a broadcast operand.
    sums = any(x.values != "typical" or x.shape != work.operands[0].shape for x in work.operands)
    seeds = "terms" if sums else "typical"
    inputs = tuple(pattern_of(kind, check.fmt, seed + k) for k, kind in enumerate(kinds))
    tangents = tuple(
        None if kind == "indices" else pattern_of(seeds, check.fmt, seed + count + k)
        for k, kind in enumerate(kinds)
    )
    grads = (pattern_of(seeds, out_format, seed + count),) if check.mode == "vjp" else ()
    pattern = Call(
        check.op, check.fmt, check.mode, inputs, check.params, tangents * (check.mode == "jvp"), grads
    )
    (out_shape,) = op.out_shapes([x.shape for x in work.operands], check.params)
    return Recipe(pattern, work, out_shape, out_format)


def traffic(row: Row) -> int:
    """The bytes that must be read and written; 0 where the result is only a view of the gradient.

    A small run of the engine shows which inputs the result depends on, and which gradients pass through.
    """
    engine, whole = EngineAdapter("cpu"), recipe_of(row.check, row.work)
    inputs = zip(row.work.operands, whole.pattern.inputs, strict=True)
    sizes = [prod(x.shape) * given.itemsize for x, given in inputs]
    out_size = prod(whole.out_shape) * whole.out_format.dtype.itemsize
    if row.check.mode == "forward":
        return sum(sizes) + out_size
    call, other = (recipe_of(row.check, row.small, seed).build() for seed in (0, 100))
    outputs = engine(call)

    def matters(k: int) -> bool:
        changed = engine(replace(call, inputs=(*call.inputs[:k], other.inputs[k], *call.inputs[k + 1 :])))
        return any(x is not None and not _same(x, y) for x, y in zip(outputs, changed, strict=True))

    read = sum(size for k, size in enumerate(sizes) if matters(k))
    if call.mode == "jvp":
        return (
            read + out_size + sum(size for size, t in zip(sizes, call.tangents, strict=True) if t is not None)
        )
    written = sum(
        size
        for size, x in zip(sizes, outputs, strict=True)
        if x is not None and x.size and not np.may_share_memory(x, call.grad)
    )
    return written and read + out_size + written


def _same(x: Array, y: Array | None) -> bool:
    return y is not None and x.tobytes() == y.tobytes()
