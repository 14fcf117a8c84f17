"""Models of kernels that compute the right thing in too narrow a format."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ....core.call import Array
from ....core.formats import BF16, F16, F32, Format, holds, of
from ....oracles.graph.boxes import reduced_axes
from ....oracles.graph.nodes import VIEWS, Node, rounds
from ....oracles.numbers.axes import as_rows
from ....oracles.numbers.rounding import rounded
from .evidence import Hook, Trial
from .model import TILES, Model, Step, length_of, line_of, name_of, noun, reductions, same_hook, shown

_TF32 = Format("TF32", (), "real", 19, 11, F32.emin, F32.emax)


def _narrow_formats(trial: Trial) -> list[Format]:
    own = [fmt for fmt in (BF16, F16) if any(of(x.dtype) is fmt for x in trial.call.arrays)]
    return own or [BF16, F16, *[F32] * (trial.fmt.bits == 64)]


def _cut(fmt: Format, whole: Callable[[Array], Array], step: Step, *args: Array) -> Array:
    return step(*(rounded(x, fmt, whole) for x in args))


def storing(fmt: Format, whole: Callable[[Array], Array], step: Step, *args: Array) -> Array:
    return rounded(step(*args), fmt, whole)


def _half_up(x: Array) -> Array:
    return np.asarray(np.floor(x + 0.5))


def tf32(trial: Trial) -> Iterator[Model]:
    products = {key: x for key, x in trial.nodes.items() if x.op == "matmul" and x.fmt is F32}
    for keys in [list(products), *([key] for key in products if len(products) > 1)] if products else []:
        for whole in (_half_up, np.trunc):
            text = f"{line_of(products[keys[0]])}the operands of the matmul are cut to TF32"
            yield Model("tf32", text, keys, same_hook(partial(_cut, _TF32, whole)), 0.7)


def truncations(trial: Trial) -> Iterator[Model]:
    for key, node in reversed(trial.nodes.items()):
        if node.elementwise and rounds(node) and node.fmt.bits < 32:
            text = f"{line_of(node)}the result is cut toward zero, and not rounded to the nearest {node.fmt}"
            yield Model("truncation", text, [key], same_hook(partial(storing, node.fmt, np.trunc)))


def narrow_steps(trial: Trial) -> Iterator[Model]:
    for fmt in _narrow_formats(trial):
        steps = {
            key: x
            for key, x in trial.nodes.items()
            if x.fmt.floating and x.op not in VIEWS and x.op != "constant"
        }
        steps = {
            key: x
            for key, x in steps.items()
            if not holds(fmt, x.fmt) and not (x.op == "cast" and holds(fmt, x.args[0].fmt))
        }
        hook = same_hook(partial(storing, fmt, np.rint))
        for key, node in steps.items():
            what = (
                shown(node.detail)
                if node.op == "scalar"
                else name_of(node, trial)
                if node.op == "input"
                else noun(node)
            )
            yield Model("narrow-step", f"{line_of(node)}{what} is rounded to {fmt}", [key], hook)
            if node.op == "matmul":
                text = f"{line_of(node)}the operands of {noun(node)} are rounded to {fmt}"
                yield Model("narrow-step", text, [key], same_hook(partial(_cut, fmt, np.rint)), 0.7)
        if len(inputs := [key for key, x in steps.items() if x.op == "input"][1:]) > 1:
            names = " and ".join(name_of(trial.nodes[key], trial) for key in inputs)
            yield Model("narrow-step", f"{names} are rounded to {fmt}", inputs, hook)
        computed = [key for key, x in steps.items() if x.args]
        yield Model("narrow-step", f"every step is rounded to {fmt}", computed, hook, 0.7)
        for key, node in trial.nodes.items():  # a reference that is narrow throughout, but for one overflow
            if fmt is F16 and node.fmt is F16 and node.op in ("square", "mul", "exp"):
                yield Model("overflow", f"{line_of(node)}{noun(node)} overflows in {fmt}", [key], hook)


def _running(terms: Array, fmt: Format) -> Array:
    """Along the first axis, with each partial sum rounded."""
    if len(terms) > 64 and np.array_equal(held := terms.astype(fmt.dtype), terms, equal_nan=True):
        return np.asarray(np.add.accumulate(held), float)
    total, found = np.zeros(terms.shape[1:], np.float32), np.empty(terms.shape)
    for k, term in enumerate(terms.astype(np.float32)):
        found[k] = total = (total + term).astype(fmt.dtype).astype(np.float32)
    return found


def _narrow_sum(fmt: Format, size: int, lanes: bool, first: bool, node: Node) -> Hook:
    """A running total of blocks of this size, or one in each of so many lanes. `first` rounds the terms."""

    def total(terms: Array) -> Array:
        return _running(rounded(terms, fmt) if first else terms, fmt)

    def hook(step: Step, x: Array, other: Array | None = None) -> Array:
        if node.op == "cumsum":
            return step(
                np.diff(np.moveaxis(total(np.moveaxis(x, node.detail, 0)), 0, node.detail), 1, node.detail, 0)
            )
        if other is not None:
            starts = range(0, x.shape[-1], size)
            return np.asarray(
                total(np.stack([x[..., k : k + size] @ other[..., k : k + size, :] for k in starts]))[-1]
            )
        rows = as_rows(x, list(reduced_axes(node)))
        rows = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % size)])
        blocks = np.moveaxis(rows.reshape(*rows.shape[:-1], -1, size), -2, 0)
        found = total(blocks)[-1].sum(-1) if lanes else total(blocks.sum(-1))[-1]
        return np.reshape(found, [1 if i in reduced_axes(node) else n for i, n in enumerate(x.shape)])

    return hook


def narrow_sums(trial: Trial) -> Iterator[Model]:
    for keys, node in reductions(trial, "sum", "matmul", "cumsum"):
        sizes = (
            [1] if node.op == "cumsum" else [n for n in (1, *TILES[1:8]) if n < length_of(node) <= 2**13 * n]
        )
        ways = [
            (n, lanes) for n in sizes for lanes in (False, True) if not lanes or (n > 1 and node.op == "sum")
        ]
        for fmt, (size, lanes), first in (
            (fmt, way, first) for fmt in _narrow_formats(trial) for way in ways for first in (True, False)
        ):
            text = f"{line_of(node)}{noun(node)} is summed in {fmt}"
            if first or length_of(node) <= 512 * size:
                yield Model(
                    "narrow-accumulation", text, keys, partial(_narrow_sum, fmt, size, lanes, first), 0.6
                )


def unshifted(trial: Trial) -> Iterator[Model]:
    """exp of the logits themselves, in float32."""
    tops = [key for key, x in trial.nodes.items() if x.op == "max"]
    powers = [key for key, x in trial.nodes.items() if x.op in ("exp", "sum") and not x.origin.backward]

    def hook(node: Node) -> Hook:
        return (
            (lambda step, x: np.zeros_like(step(x))) if node.op == "max" else partial(storing, F32, np.rint)
        )

    for key in tops:
        text = f"{line_of(trial.nodes[key])}the maximum is not subtracted, so exp overflows"
        yield Model("overflow", text, [key, *powers], hook, 0.7)
