"""Estimates that have been worked out, kept within a limit on memory."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from threading import Lock
from typing import Any

from ....core.call import Array
from ..boxes import Box, key_of
from ..nodes import Node
from .estimate import Estimate


def _bytes(arrays: Iterable[Array | None]) -> int:
    return sum(x.nbytes for x in arrays if x is not None and x.flags.owndata) + 1024


class Store:
    """What was used longest ago goes first."""

    def __init__(self, most: int) -> None:
        self.most, self.size, self.lock = most, 0, Lock()
        self.items: dict[Hashable, tuple[Any, int]] = {}

    def get(self, key: Hashable) -> Any:
        with self.lock:
            if item := self.items.pop(key, None):
                self.items[key] = item
        return item and item[0]

    def put(self, key: Hashable, item: Any, arrays: Iterable[Array | None]) -> None:
        with self.lock:
            size = _bytes(arrays)
            self.size += size - self.items.pop(key, (None, 0))[1]
            self.items[key] = item, size
            while self.size > self.most and len(self.items) > 1:
                self.size -= self.items.pop(next(iter(self.items)))[1]


def cropped(found: Estimate[Array], outer: Box, box: Box) -> Estimate[Array]:
    if box == outer:
        return found
    key = key_of(box, outer)
    return found.map(
        lambda x: x[tuple(s if n > 1 else slice(None) for s, n in zip(key, x.shape, strict=True))]
    )


class Scope:
    """The estimates of one tile. It also sees those of the tiles that it lies in."""

    def __init__(self, most: int, outer: Scope | None = None) -> None:
        self.store, self.outer = Store(most), outer

    def inner(self) -> Scope:
        return Scope(self.store.most, self)

    def get(self, node: Node, box: Box) -> Estimate[Array] | None:
        if item := self.store.get(node):
            held, found = item
            if all(a.start <= b.start and b.stop <= a.stop for a, b in zip(held, box, strict=True)):
                return cropped(found, held, box)
        return self.outer.get(node, box) if self.outer else None

    def put(self, node: Node, box: Box, found: Estimate[Array]) -> None:
        self.store.put(node, (box, found), found.planes())
