"""Sorting, and picking elements by their rank. An axis is counted from the start."""

import math
from typing import Literal

from ....core.formats import BOOL, INT64
from .. import nodes
from ..nodes import Node, Ranking, cast, where
from .arithmetic import isnan

Order = Literal["stable", "sorted", "unsorted"]


def ranked(
    x: Node, axis: int, ranks: range | None = None, descending: bool = False, order: Order = "sorted"
) -> tuple[Node, Node]:
    """The elements of these ranks, or of all, and their places. NaN counts as the largest.

    Equal elements may come in any order unless it is "stable". Top-k is `range(k)`, descending.
    """
    if not x.ndim:
        values, places = ranked(nodes.reshape(x, [1]), 0, ranks, descending, order)
        return (nodes.reshape(values, ()), nodes.reshape(places, ())) if values.size else (values, places)
    ranks = range(x.shape[axis]) if ranks is None else ranks
    if not 0 <= ranks.start <= ranks.stop <= x.shape[axis]:
        raise ValueError(f"an axis of length {x.shape[axis]} has no element of rank {ranks.stop}")
    keys = cast(x, INT64) if x.fmt is BOOL else x
    if not descending:
        keys = -(where(isnan(x), math.inf, x) if x.fmt.floating else keys)
    places = nodes.argsort(keys, Ranking(axis, ranks, order))
    return nodes.gather(x, places, axis), places
