"""Masks that leave part of a row with nothing to add. Causal attention then takes half the work."""

from math import inf

from ..nodes import Node


def _is(node: Node, value: float) -> bool:
    while node.op in ("broadcast", "reshape", "cast"):
        node = node.args[0]
    return bool(node.op == "scalar" and node.detail == value)


def mask_of(node: Node, value: float) -> tuple[Node, bool] | None:
    """A condition and a truth value, such that the node is `value` wherever the condition has the other."""
    while node.op in ("cast", "exp", "div" if value == 0 else "sub"):
        if node.op == "exp" and value != 0:
            return None
        node, value = node.args[0], -inf if node.op == "exp" else value
    if node.op == "where" and (sides := [_is(x, value) for x in node.args[1:]]).count(True) == 1:
        return node.args[0], sides[1]
    return None
