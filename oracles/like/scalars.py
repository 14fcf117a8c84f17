"""A kernel takes its float params in float32. That shows where Python works on them, as in `1 - beta2`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.formats import F64
from ..graph.arguments import Arguments
from ..graph.fronts.trace import trace
from ..graph.nodes import Graph, Node, ordered, rewritten

_NUDGE = 2.0**-23  # the param's own rounding, and that of one step on it


class Loose(float):
    """A scalar that a kernel may have wrong by `slack`."""

    slack: float


def _scalars(graph: Graph) -> list[Node]:
    return [node for node in ordered(graph.outputs.values()) if node.op == "scalar"]


def traced(reference: Any, arguments: Arguments) -> Graph:
    """The graph, with a slack on each scalar that moves by more than a param does."""
    graph = trace(reference, arguments)
    scalars, params = _scalars(graph), arguments.params
    if any(y.fmt is F64 for y in graph.outputs.values()):
        return graph
    values = np.array([node.detail for node in scalars])
    slack = np.zeros(len(values))
    with np.errstate(all="ignore"):
        for name in (name for name, x in params.items() if type(x) is float and float(np.float32(x)) != x):
            try:
                moved = _scalars(
                    trace(reference, replace(arguments, params={**params, name: params[name] * (1 + _NUDGE)}))
                )
            except InputError:
                continue
            if len(moved) == len(scalars):
                slack += np.nan_to_num(abs([node.detail for node in moved] - values))
    # A scalar that jumps has met a threshold in the reference, and no rounding.
    wide = (slack > 2 * _NUDGE * abs(values)) & (slack < 2.0**-8 * abs(values))
    loose = {node: own for node, own, chosen in zip(scalars, slack, wide, strict=True) if chosen}

    def change(old: Node, new: Node) -> Node:
        if old not in loose:
            return new
        value = Loose(old.detail)
        value.slack = loose[old]
        return replace(old, detail=value)

    new = rewritten(graph.outputs.values(), change)
    return replace(graph, outputs={name: new[y] for name, y in graph.outputs.items()})
