"""Stochastic rounding against a reference: which rounding is an output's last, and what comes before it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ...core.bias import Bias
from ...core.call import Array
from ...core.formats import F32, INT64
from ..bias import MOST, bias_of, spacing
from ..conventions import STOCHASTIC, is_narrow
from ..graph.allowance.examiner import Examiner
from ..graph.allowance.liberties import SUMS
from ..graph.boxes import cut, tiles, whole
from ..graph.nodes import SELECTIONS, VIEWS, Node, rounds

_CONVERSIONS = ("cast", "trunc", "wrap")


def _is_last(node: Node) -> bool:
    if node.op in ("round", "quantise"):
        return True
    return is_narrow(node.fmt) and (node.op in SUMS or (node.elementwise and rounds(node)))


def _with_last(root: Node, change: Callable[[Node], Node], converts: bool) -> Node:
    """With each last rounding changed for this output alone. Unless it `converts`, no cast follows."""
    # A zero point may be added to whole numbers.
    passing = {*VIEWS, *SELECTIONS, *_CONVERSIONS, *(() if root.fmt.floating else ("add", "sub"))}

    @cache
    def visit(node: Node) -> Node:
        if _is_last(node):
            return change(node)
        if node.op not in passing or node.op == "broadcast":
            return node
        read = range(1) if node.op == "rule" else range(node.op == "where", len(node.args))
        args = tuple(visit(x) if k in read else x for k, x in enumerate(node.args))
        if args == node.args:
            return node
        return args[0] if node.op in _CONVERSIONS and not converts else replace(node, args=args)

    return visit(root)


def either_way(root: Node) -> Node:
    """A last `round` or `quantise` may give either neighbour. Any other rounding has that margin already."""
    return _with_last(
        root, lambda x: replace(x, detail=STOCHASTIC) if x.op in ("round", "quantise") else x, True
    )


@np.errstate(all="ignore")
def bias_against(root: Node, got: Array, inputs: Sequence[Array], allow: Collection[str]) -> Bias | None:
    """None unless the output ends in a rounding to one narrow format."""
    formats = set()

    def unrounded(node: Node) -> Node:
        formats.add(INT64 if node.op == "round" else node.fmt)
        return node.args[0] if node.op in ("round", "quantise", "cast") else replace(node, fmt=F32)

    before = _with_last(root, unrounded, False)
    if not formats or not got.size:
        return None
    examiner, found = Examiner([before], inputs, allow), Bias()
    for box in tiles(whole(got.shape), MOST):
        exact, limit = (x.ravel() for x in examiner.enclosure(0, box))
        values, fmt = cut(got, box).astype(float).ravel(), min(formats, key=lambda x: x.precision)
        off, ulp = abs(values - exact) - limit, spacing(exact, fmt)
        inside = abs(exact) <= fmt.largest if fmt.floating else True
        needed = int(np.count_nonzero((off > ulp / 2) & (off < ulp) & inside))
        found = found.merged(
            bias_of(exact, values, limit, fmt, needed) if len(formats) == 1 else Bias(needed)
        )
    return found
