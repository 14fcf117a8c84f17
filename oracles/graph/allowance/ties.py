"""Sorting has many right answers where elements are equal, or within their errors of each other.

An output that holds the places, or a gradient sent back to them, is `reordered` and then judged as any other.
Further steps get an allowance that covers whichever of the rivals a kernel took.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....core.call import Array, Shape
from ..boxes import Box, along, cut, tiles, whole
from ..nodes import LEAVES, VIEWS, Node, Ranking, by_rank, ordered, rounds
from ..plain import descending
from .doubts import either
from .estimate import Errors, Estimate, limit_of, widened

Values = Estimate[Array]
_ELEMENTS = 2**17  # that are reordered at a time


def ranking_of(node: Node) -> Ranking:
    return Ranking(node.detail, range(1), "stable") if node.op == "argmax" else Ranking(*node.detail)


def operand_shape(node: Node) -> Shape:
    """What a gather or a scatter `by_rank` reads, unless its index is broadcast."""
    index = node.args[1]
    return index.args[0].shape if node.op == "gather" else index.shape


def _past_views(node: Node) -> list[Node]:
    """The node, and what it is a copy of, down to the step that made the values."""
    found = [node]
    while found[-1].op in ("reshape", "permute", "cast", "wrap"):
        found.append(found[-1].args[0])
    return found


def _sorts_itself(gather: Node) -> bool:
    keys = gather.args[1].args[0]
    if keys.op == "neg":  # see `sorting.ranked`
        keys = keys.args[0].args[-1] if keys.args[0].op == "where" else keys.args[0]
    return gather.args[0] in (keys, gather.args[1].args[0])


def _most(values: Array, low: Array, high: Array) -> Array:
    """The maximum of each run from `low` up to `high` of the last axis, from those of runs that double."""
    found, width = np.take_along_axis(values, low, -1), 2
    while (long := high - low >= width).any():
        values = np.fmax(values[..., : -width // 2], values[..., width // 2 :])
        ends = (np.take_along_axis(values, np.where(long, at, 0), -1) for at in (low, high - width))
        found, width = np.where(long, np.fmax(*ends), found), 2 * width
    return found


class Ranks(NamedTuple):
    """For each rank along the last axis: its place, and the run of ranks that a kernel may take for it."""

    ranking: Ranking
    order: Array
    low: Array
    high: Array

    @staticmethod
    def of(keys: Values, ranking: Ranking) -> Ranks:
        keys = either(replace(keys, value=keys.value.astype(float)))
        value, reach = (
            np.moveaxis(x, ranking.axis, -1) for x in np.broadcast_arrays(keys.value, limit_of(keys))
        )
        order, rank = descending(value, -1), np.broadcast_to(np.arange(value.shape[-1]), value.shape)
        value, reach = (np.take_along_axis(x, order, -1) for x in (np.nan_to_num(value, nan=np.inf), reach))
        # The least that any element up to a rank may be, and the most that any from it on may be.
        floor = np.minimum.accumulate(value - reach, -1)
        ceiling = np.maximum.accumulate((value + reach)[..., ::-1], -1)[..., ::-1]
        # Both fall, so a merge counts for each entry of one how many of the other come before it.
        merged = descending(np.concatenate([ceiling, floor], -1), -1).argsort(-1)
        low, high = merged[..., : rank.shape[-1]] - rank, merged[..., rank.shape[-1] :] - rank
        if ranking.order == "stable":
            exact = _most(reach, low, high) == 0
            low, high = np.where(exact, rank, low), np.where(exact, rank + 1, high)
        return Ranks(ranking, order, low, high)

    def shuffled(self) -> Ranks:
        """With no order among those that are picked, if none is promised."""
        if self.ranking.order != "unsorted":
            return self
        last = self.ranking.ranks.stop - 1
        high = np.maximum(self.high, self.high[..., last : last + 1])
        return self._replace(low=np.where(self.low <= last, 0, self.low), high=high)

    def _kept(self, x: Array) -> Array:
        """Of the ranks that were asked for, and along their own axis again."""
        return np.moveaxis(x[..., self.ranking.ranks.start : self.ranking.ranks.stop], -1, self.ranking.axis)

    def moved(self, node: Node, x: Values, tied: bool) -> Values:
        """A gather or a scatter by these ranks."""
        axis, ranks, n = self.ranking.axis, self.ranking.ranks, self.order.shape[-1]
        x = x.map(lambda y: np.moveaxis(np.broadcast_to(y, x.value.shape), axis, -1))
        if node.op == "gather":
            x = x.map(lambda y: np.take_along_axis(y, self.order, -1))
        else:
            x = x.map(lambda y: np.pad(y, [*[(0, 0)] * (y.ndim - 1), (ranks.start, n - ranks.stop)]))
        if x.errors:
            x = replace(x, errors=Errors(*(_most(y, self.low, self.high) for y in x.errors)))
        # The element of a given rank moves no further than any element does.
        if tied and not (node.op == "gather" and _sorts_itself(node) and self.ranking.order != "unsorted"):
            above, below = (_most(y, self.low, self.high) - y for y in (x.value, -x.value))
            x = widened(x, np.nan_to_num(np.fmax(above, below)))
        if node.op == "gather":
            return x.map(self._kept)
        back = self.order.argsort(-1)
        return x.map(
            lambda y: np.moveaxis(np.take_along_axis(np.broadcast_to(y, back.shape), back, -1), -1, axis)
        )

    def places(self) -> Values:
        """With the other answer where there are two. Where there are more, any may be right."""
        rank, n = np.arange(self.order.shape[-1]), self.order.shape[-1]
        rival = np.take_along_axis(self.order, np.where(self.high > rank + 1, rank + 1, self.low), -1)
        found = Estimate(self._kept(self.order).astype(float))
        if (several := self._kept(self.high - self.low > 2)).any():
            found = widened(found, np.where(several, n, 0.0))
        two = (self._kept(rival) != found.value).any()
        return found.or_else(Estimate(self._kept(rival).astype(float)) if two else None)

    def chosen(self, got: Array) -> Array:
        """Marks the places that are right for their ranks, in rows where none comes twice."""
        got = np.moveaxis(got, self.ranking.axis, -1).astype(np.int64)
        kept = slice(self.ranking.ranks.start, self.ranking.ranks.stop)
        rank = np.take_along_axis(self.order.argsort(-1), got.clip(0, self.order.shape[-1] - 1), -1)
        if self.ranking.order == "unsorted":  # each stands for the rank that it has among them
            turn = rank.argsort(-1).argsort(-1)
            low, high = (np.take_along_axis(x[..., kept], turn, -1) for x in (self.low, self.high))
        else:
            low, high = self.low[..., kept], self.high[..., kept]
        right = (low <= rank) & (rank < high)
        right &= (got >= 0) & (got < self.order.shape[-1])
        right &= right.all(-1, keepdims=True) | (self.ranking.order != "unsorted")
        right &= np.diff(np.sort(got, -1), axis=-1).all(-1, keepdims=True)
        return np.asarray(np.moveaxis(right, -1, self.ranking.axis))


def places(keys: Values, ranking: Ranking, wanted: range, careful: bool) -> Values:
    """A part of an `argsort`, or an `argmax`."""
    axis, ranks = ranking.axis, ranking.ranks[wanted.start : wanted.stop]
    if careful and (keys.errors or keys.other or ranking.order != "stable"):
        return Ranks.of(keys, ranking).shuffled().places().map(lambda x: x.take(wanted, axis, mode="clip"))
    if ranks == range(1):
        return Estimate(keys.value.astype(float).argmax(axis, keepdims=True).astype(float))
    return Estimate(descending(keys.value, axis).take(ranks, axis).astype(float))


def anywhere(found: Values, unknown: Array, rows: Values, axis: int) -> Values:
    """Gathered values, of which those with an unknown index may be any in their row."""
    if not unknown.any():
        return found
    span = np.ptp(rows.value.astype(float), axis, keepdims=True) + limit_of(rows).max(axis, keepdims=True)
    return widened(found, np.where(unknown, span, 0))


class Direct(NamedTuple):
    """An output that shows which elements a kernel took."""

    views: list[Node]  # from the output down to `core`
    core: Node
    places: Node


def _exact(node: Node) -> bool:
    steps = ordered([node])
    return all(x.op in LEAVES or x.op in VIEWS or (x.elementwise and not rounds(x)) for x in steps)


def direct(root: Node) -> Direct | None:
    *views, core = _past_views(root)
    if core.op in ("argmax", "argsort"):
        return None if root.fmt.floating else Direct(views, core, core)
    if core.op not in ("gather", "scatter_add"):
        return None
    index = core.args[1]
    if core.op == "gather" and index.op == "argmax" and index.detail == core.detail:  # as a pool's indices
        fits = core.args[0].shape == index.args[0].shape and not root.fmt.floating and _exact(core.args[0])
        return Direct(views, core, index) if fits else None
    if not by_rank(core) or core.args[0].shape != operand_shape(core) or not root.fmt.floating:
        return None
    shows = _exact(index.args[0]) if core.op != "gather" else _sorts_itself(core) and _is_unsorted(index)
    return Direct(views, core, index) if shows else None


def _is_unsorted(index: Node) -> bool:
    return ranking_of(index).order == "unsorted"


def _matched(got: Array, exact: Array, groups: Array, axis: int) -> Array:
    """`got`, in the order of the exact values within each group."""
    found = np.empty_like(got)
    given, due = (np.lexsort((x.astype(float), groups), axis) for x in (got, exact))
    np.put_along_axis(found, due, np.take_along_axis(got, given, axis), axis)
    return found


def reordered(output: Direct, got: Array, rows: Callable[[Node, Box], Values]) -> Array:
    """`got`, with the reference's choices in place of others that are as right."""
    core, index = output.core, output.places
    ranking, keys, inner = ranking_of(index), index.args[0], got
    for view in output.views:
        moved = view.op == "permute"
        inner = inner.transpose(np.argsort(view.detail)) if moved else inner.reshape(view.args[0].shape)
    axis, inner = ranking.axis, inner.copy()
    for box in tiles(whole(keys.shape), _ELEMENTS, [axis]):
        ranks, place = Ranks.of(rows(keys, box), ranking), along(box, [axis], [range(core.shape[axis])])
        own, exact = cut(inner, place), rows(core, place).value
        if core.op == "scatter_add":
            groups = np.moveaxis(
                np.take_along_axis(ranks.shuffled().low, ranks.order.argsort(-1), -1), -1, axis
            )
            own[...] = _matched(own, exact, groups, axis)
        elif core.fmt.floating:
            own[...] = _matched(own, exact, np.zeros(own.shape), axis)
        elif core is index:
            own[...] = np.where(ranks.chosen(own), exact, own)
        else:
            hits = rows(core.args[0], box).value == own
            right = hits.any(axis, keepdims=True) & ranks.chosen(hits.argmax(axis, keepdims=True))
            own[...] = np.where(right, exact, own)
    for view in reversed(output.views):
        inner = inner.transpose(view.detail) if view.op == "permute" else inner.reshape(view.shape)
    return inner
