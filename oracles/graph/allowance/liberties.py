"""What a kernel may do that its reference does not, written into the graph before it is evaluated."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from math import inf, prod
from typing import NamedTuple

import numpy as np

from ....core.formats import BF16, F32, F64, INT64, Format, holds
from .. import nodes
from ..boxes import reduced_axes
from ..nodes import (
    LEAVES,
    SELECTIONS,
    TESTS,
    VIEWS,
    WHOLE,
    Node,
    apply,
    cast,
    ordered,
    rewritten,
    rounds,
    working,
)

SUMS = ("sum", "cumsum", "matmul", "scatter_add")
PIVOT = "pivot"  # in the detail of a maximum that brings no error
_TF32 = 2.0**-10  # a truncation to 11 bits
_FP8 = 2.0**-14  # float8 tensor cores keep 13 fraction bits, and add 32 products at a time


class Summation(NamedTuple):
    """The `detail` of a step `settle`, which adds a sum's own error to what its terms brought."""

    accumulator: Format
    unit: float  # the roundoff of each addition
    drift: float  # how many of those, per term, may pull one way
    run: float = inf  # the most terms that this is granted for; `doubts` tries a longer sum's real orders
    cut: float = 0  # the relative error of each product
    stored: Format | None = None  # in a backward pass, that of the stored arrays and partial sums
    rows: int = 0  # of a contraction. All the elements of one row share the errors of its operand.


def _narrower(a: Format, b: Format) -> Format:
    return a if a.precision < b.precision else b


def input_formats(roots: Iterable[Node]) -> dict[Node, Format]:
    """For each node, the narrowest format among the inputs that it depends on. float8 counts as bfloat16."""
    found: dict[Node, Format] = {}
    for node in ordered(roots):
        own = node.fmt if node.op == "input" and node.fmt.floating else F64
        found[node] = BF16 if own.bits == 8 else own
        for arg in node.args:
            found[node] = _narrower(found[node], found[arg])
    return found


def narrowed(roots: Sequence[Node]) -> list[Node]:
    """`narrow-steps`: every step may round to the dtype of the inputs."""
    narrow = min(input_formats(roots).values(), key=lambda fmt: fmt.precision)

    def change(old: Node, new: Node) -> Node:
        exact = old.op in VIEWS or old.op in LEAVES - {"scalar"} or old.op in ("max", "gather")
        if exact or not old.fmt.floating or holds(narrow, old.fmt) or (old.elementwise and not rounds(old)):
            return new
        return replace(new, fmt=narrow) if old.op == "scalar" else cast(cast(new, narrow), old.fmt)

    return list(map(rewritten(roots, change).__getitem__, roots))


def _pivots(order: Sequence[Node], roots: Collection[Node]) -> set[Node]:
    """The maxima that are only subtracted for stability, and added again. Their errors cancel."""
    users = defaultdict(list)
    for node in order:
        for arg in node.args:
            users[arg].append(node)

    def uses(node: Node) -> set[str]:
        found = {"output"} if node in roots else set()
        for user in users[node]:
            passes = user.op in VIEWS or user.op in ("cast", "where", "abs")
            found |= uses(user) if passes else {user.op}
        return found

    maxima = {node: uses(node) for node in order if node.op == "max"}
    return {node for node, ops in maxima.items() if "sub" in ops and ops <= {"sub", "add", *TESTS}}


def _chained(order: Sequence[Node]) -> set[Node]:
    """The additions in a sum of three or more terms, which may be taken in any order."""
    adds = {node for node in order if node.op in ("add", "sub") and node.fmt.floating}
    pairs = [(node, arg) for node in adds for arg in node.args if arg in adds and arg.fmt is node.fmt]
    return {node for pair in pairs for node in pair}


def _scalings(order: Sequence[Node]) -> set[Node]:
    """The products and quotients that lead to a `round` or its kin. A tie survives one by a power of two."""
    leading = set[Node]()
    for node in reversed(order):
        passes = node.op in VIEWS or node.op in SELECTIONS or node.op in ("cast", "mul", "div")
        if node.op in WHOLE or (passes and node in leading):
            leading.update(node.args)
    return {node for node in leading if node.op in ("mul", "div") and node.fmt.floating}


def _count(node: Node) -> Node:
    """How many terms each element of a sum has."""
    x, axes = node.args[0], reduced_axes(node)
    if node.op == "scatter_add":
        return nodes.scatter_add(
            nodes.full(node.args[1].shape, 1, INT64), node.args[1], axes[0], node.shape[axes[0]]
        )
    if node.op == "cumsum":
        lengths = [n if i in axes else 1 for i, n in enumerate(x.shape)]
        return nodes.constant(np.arange(1.0, prod(lengths) + 1).reshape(lengths))
    return nodes.scalar(prod(x.shape[i] for i in axes), INT64)


def _summation(node: Node, narrow: Format, allow: Collection[str]) -> Summation:
    held = working(node.fmt)
    held = _narrower(held, narrow) if "narrow-accumulation" in allow else held
    unit = 2.0**-held.precision
    if node.op != "matmul":
        return Summation(held, unit, 1 / 16, 1024 if node.op == "sum" and held.bits >= 32 else inf)
    tf32 = "tf32" in allow and all(holds(F32, x.fmt) for x in node.args)
    return Summation(
        held,
        max(unit, _FP8 / 4) if "fp8-accumulation" in allow else unit,
        1 / 8,  # tensor cores truncate
        inf,
        2 * _TF32 * tf32 + 2 * _FP8 * ("fp8-accumulation" in allow),
        narrow if node.origin.backward else None,
        min(node.shape[-2:]),
    )


def prepared(roots: Sequence[Node], allow: Collection[str]) -> dict[Node, Node]:
    """Each node as the evaluator takes it. There are two more kinds of step: `settle` and `flush`."""
    order, narrow = ordered(roots), input_formats(roots)
    pivots, chained, scalings = _pivots(order, roots), _chained(order), _scalings(order)

    def change(old: Node, new: Node) -> Node:
        if old.op in ("detach", "rule"):
            return new.args[0]
        if old.op == "input" and old.fmt.floating and {"flush-subnormals", "fast-math"} & set(allow):
            return apply("flush", new)
        if old in pivots:
            return replace(new, detail=(new.detail[0], PIVOT))
        if old.op == "roundoff":
            return replace(new, fmt=_narrower(narrow[old], old.args[0].fmt))
        if old in scalings:
            return replace(new, detail="scaling")
        if old in chained:
            return replace(new, detail="chained")
        if old.op == "matmul":  # its operands may be rounded to the dtype of the inputs
            operands = zip(new.args, map(narrow.__getitem__, old.args), strict=True)
            new = replace(new, args=tuple(x if _held(x, fmt) else cast(x, fmt) for x, fmt in operands))
        if old.op in SUMS and old.fmt.floating and not nodes.adds_nothing(old):
            terms = _summation(old, narrow[old], allow)
            return apply(
                "settle", replace(new, fmt=terms.accumulator), _count(new), fmt=old.fmt, detail=terms
            )
        return new

    return rewritten(roots, change)


def _held(x: Node, fmt: Format) -> bool:
    """Whether `x` has been rounded to this format already, or to a narrower one."""
    if not x.fmt.floating or holds(fmt, x.fmt) or (x.op == "scalar" and x.detail == 0):
        return True
    copies = x.op in VIEWS or x.op in SELECTIONS or (x.op == "cast" and not rounds(x))
    return copies and all(_held(arg, fmt) for arg in x.args)
