"""What a backward pass may take from its stored outputs. No value changes by it, but the errors do."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ...core.formats import Format, holds
from . import nodes
from .nodes import VIEWS, Node, apply, cast, total, where, working


def source_of(x: Node) -> Node:
    """The node that this one is a view or an exact copy of."""
    while (x.op in VIEWS and x.op not in ("concat", "rule", "broadcast", "window")) or (
        x.op == "cast" and holds(x.fmt, x.args[0].fmt)
    ):
        x = x.args[0]
    return x


def as_stored(outputs: Iterable[Node]) -> dict[Node, Node]:
    """The forward pass as a backward pass may see it, which is with each output as it was stored."""
    stored: dict[Node, Format] = {}
    for y in map(source_of, outputs):
        if y.op == "cast" and y.args[0].fmt.floating and y.fmt.floating:
            stored[source_of(y.args[0])] = y.fmt

    def change(old: Node, new: Node) -> Node:
        return cast(cast(new, stored[old]), old.fmt) if old in stored and old.args else new

    return nodes.rewritten(outputs, change)


def as_seen(y: Node, seen: Mapping[Node, Node]) -> Node:
    """The step `y` on stored arguments. Where it is itself stored, it takes the stored format."""
    step, fmt = seen[y], y.fmt
    while step.op == "cast" and y.op != "cast":
        step, fmt = step.args[0], fmt if holds(step.fmt, fmt) else step.fmt
    if fmt is step.fmt:
        return step
    args = (cast(step.args[0], fmt), *step.args[1:]) if step.op == "rule" else step.args
    return replace(step, args=args, fmt=fmt)


def row_error(product: Node, g: Node, stored: Node) -> tuple[Node, Node]:
    """The weights of `weights @ values`, and an error in the row sums of their softmax's gradient.

    Flash attention takes those sums from its stored output, as the sums of `g * output`.
    """
    weights = product.args[0]
    while weights.op == "cast" or (weights.op == "where" and weights.args[1].op == "broadcast"):
        weights = weights.args[-1]
    fmt = working(product.fmt)
    return weights, total(apply("mul", g, apply("roundoff", stored, fmt=fmt), fmt=fmt), [product.ndim - 1])


def with_row_error(y: Node, part: Node, error: Node) -> Node:
    """`part` is the gradient of a softmax's logits, or of the sums by which weights are divided."""
    if y.op == "rule" and y.detail == ("softmax", (y.ndim - 1,)):
        return part + y * error
    if y.op == "div" and y.args[1].op == "broadcast" and y.args[1].args[0].shape == error.shape:
        return part + y * (error / y.args[1].args[0])
    return part


def weighted(outputs: Sequence[Node]) -> dict[Node, Node]:
    """Each `x * weight` that is rounded to an output, with a bias or without; and what is rounded."""
    found = {}
    for y in (y.args[0] for y in map(source_of, outputs) if y.op == "cast"):
        biased = y.op == "add" and y.args[1].op == "broadcast"
        product = y.args[0] if biased else y
        weights = [x for x in product.args if x.op == "broadcast"]
        if product.op == "mul" and len(weights) == 1 and source_of(weights[0].args[0]).op == "input":
            found[product] = y
    return found


def recovered(product: Node, stored: Node) -> Node:
    """The same product, for a norm that saves no input but divides its stored output by the weight."""
    x, weight = sorted(product.args, key=lambda arg: arg.op == "broadcast")
    x = x + where(apply("equal", weight, 0), 0, apply("roundoff", stored) / weight)
    return replace(product, args=tuple(arg if arg is weight else x for arg in product.args))
