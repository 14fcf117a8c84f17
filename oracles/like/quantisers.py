"""Casts that are the point of a reference, and no mere rounding on the way.

In a format of a few bits, the usual allowance for a rounding would pass a truncation. So such a cast becomes
a step `quantise`, which is judged as `round` is: it has one answer, unless the error before it reaches a tie.
"""

from collections.abc import Sequence

from ..graph.nodes import SELECTIONS, VIEWS, Node, apply, ordered, rewritten, rounds, unsaturated


def with_quantisers(outputs: Sequence[Node]) -> list[Node]:
    """It is so for a cast to float8 that is stored as an output, and for any to 6 bits, 4 bits or e8m0."""
    order, stored = ordered(outputs), set(outputs)
    for node in reversed(order):
        if node in stored and (node.op in VIEWS or node.op in SELECTIONS):
            stored.update(node.args)
    chosen = {
        node
        for node in order
        if node.op == "cast" and rounds(node) and node.fmt.bits == 8
        if node in stored or node.fmt.padding or node.fmt.precision == 1
    }

    def change(old: Node, new: Node) -> Node:
        return apply("quantise", unsaturated(new), fmt=old.fmt) if old in chosen else new

    return list(map(rewritten(outputs, change).__getitem__, outputs)) if chosen else list(outputs)
