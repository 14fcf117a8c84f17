"""Judges whole arrays, tile by tile: first quickly, and where that fails with care."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from math import sqrt

import numpy as np

from ....core.call import Array
from ....core.errors import InputError
from ....core.formats import F64
from ....core.threads import one_blas_thread
from ...workers import each
from ..boxes import Box, cut, filled, pieces, tiles, whole
from ..nodes import Node, ordered
from . import ties
from .doubts import either
from .estimate import Estimate, limit_of
from .evaluate import TILE, Evaluator
from .findings import SAMPLE, Findings, findings_of
from .fusion import Group, run
from .liberties import prepared
from .verdict import Marks, mark, mark_numbers


class Examiner:
    """Judges arrays against the nodes that they should be, on one set of inputs."""

    maps = True  # whether findings have a map of their errors

    def __init__(self, roots: Sequence[Node], inputs: Sequence[Array], allow: Collection[str]) -> None:
        self._prepared = prepared(roots, allow)
        self.formats, self.roots = [x.fmt for x in roots], [self._prepared[x] for x in roots]
        self._evaluator = partial(Evaluator, self.roots, inputs, allow, F64 in self.formats)
        self._direct = list(map(ties.direct, self.roots))

    @cached_property
    def _quick(self) -> Evaluator:
        return self._evaluator()

    @cached_property
    def _careful(self) -> Evaluator:
        return self._evaluator("careful", [own.core for own in self._direct if own])

    @cached_property
    def _written(self) -> Evaluator:
        return self._evaluator("as written")

    @np.errstate(all="ignore")
    def words(self, node: Node, box: Box) -> list[Array]:
        """The values of any node that the roots depend on: one float64, or two that add up to it."""
        with one_blas_thread():
            self._quick.keep([self._prepared[node]])
            found = self._quick.at(self._prepared[node], box, self._quick.scope())
        return [x.astype(float) for x in (found.value, found.low) if x is not None]

    def enclosure(self, k: int, box: Box) -> tuple[Array, Array]:
        """The exact values of root `k`, and how far from them every right answer lies."""
        with one_blas_thread():
            found = either(self._careful.at(self.roots[k], box, self._careful.scope()))
        return filled(found.value, box).astype(float), filled(limit_of(found), box)

    def _tiles(self, root: Node) -> Iterator[Box]:
        box, most = whole(root.shape), self._quick.tile_of(root)
        if root in self._quick.heavy and (row := _row_behind(root)):  # its passes then share their rows
            return tiles(box, max(most // row, SAMPLE))
        if not _ends_in_a_contraction(root):
            return tiles(box, most)
        sides = pieces(box[-1], max(int(sqrt(most)), most // max(root.shape[-2], 1)))
        return (tile for columns in sides for tile in tiles((*box[:-1], columns), most))

    def _marks(self, k: int, got: Array, box: Box, careful: bool, infinities: bool) -> Marks:
        """`got` holds the box alone."""
        root, given = self.roots[k], mark_numbers(self.formats[k], infinities)
        # Unless the steps are fused, one kernel serves every dtype.
        more = [Estimate(got if root.size > TILE and not careful else got.astype(float))]
        if not careful or (self._direct[k] and not root.fmt.floating):
            return Marks(*self._quick.finished(root, box, self._quick.scope(), mark, more, given))
        found = self._careful.at(root, box, self._careful.scope())
        first, *rest = (
            Marks(*run(Group((root,)), [x], False, mark, more, given)) for x in (found, found.other) if x
        )
        for other in rest:
            lost = np.isnan(other.exact) & np.isnan(more[0].value)  # as the reference itself would be
            better = (first.share > 0) & (lost | ((other.share < first.share) & ~np.isnan(other.exact)))
            first = Marks(*(np.where(better, *pair) for pair in zip(other, first, strict=True)))
        return first

    def _reordered(self, k: int, got: Array) -> Array:
        """With the reference's choice at each tie in place of the kernel's, where that is as right."""
        if not (direct := self._direct[k]) or not got.size:
            return got
        return ties.reordered(direct, got, lambda x, box: self._careful.rows(x, box, self._careful.scope()))

    def _tile(self, k: int, got: Array, infinities: bool, careful: bool, box: Box) -> Findings:
        def written() -> Marks:
            values = self._written.at(self.roots[k], box, self._written.scope()).value
            return self._marks(k, filled(values, box), box, True, infinities)

        marks = self._marks(k, cut(got, box), box, careful, infinities)
        return findings_of(
            marks,
            cut(got, box),
            box,
            got.shape if self.maps else None,
            self.formats[k],
            written if careful else None,
        )

    @np.errstate(all="ignore")
    def judge(self, k: int, got: Array, infinities: bool = True, most: int | None = None) -> Findings:
        """`got` has the shape of root `k`. Without `infinities`, a value beyond its format is unspecified.

        With `most`, only about so many elements are judged, in tiles from the first to the last.
        """
        try:
            with one_blas_thread():
                cuts = list(self._tiles(self.roots[k])) if got.size else []
                if most and got.size > most:
                    count = max(len(cuts) * most // got.size, 2)
                    cuts = [cuts[i] for i in np.unique(np.linspace(0, len(cuts) - 1, count).astype(int))]
                found = list(each(partial(self._tile, k, got, infinities, False), cuts))
                if self._direct[k] and any(own.failures for own in found):
                    got = self._reordered(k, got)
                    found = list(each(partial(self._tile, k, got, infinities, False), cuts))
                # A failure stands only after the careful analysis. Once one has stood whole, so do the rest.
                failing = [i for i, own in enumerate(found) if own.failures]
                for i in sorted(failing, key=lambda i: -getattr(found[i].worst, "share", 0)):
                    before, found[i] = found[i], self._tile(k, got, infinities, True, cuts[i])
                    if found[i].failures >= 0.9 * before.failures:
                        break
        except RecursionError:
            raise InputError("the reference has too many steps in a row on arrays this large") from None
        return Findings.of(found)

    @np.errstate(all="ignore")
    def marks(self, k: int, got: Array, box: Box, careful: bool = True) -> Marks:
        """By the careful analysis, for a diagnosis; or by the quick one, which decides a pass."""
        with one_blas_thread():
            return self._marks(k, cut(got, box), box, careful, True)


def _row_behind(root: Node) -> int:
    """The length of the rows of a contraction, if each element sums up one, as attention's logsumexp does."""
    rows = (x.shape for x in ordered([root]) if x.op == "matmul")
    return max((shape[-1] for shape in rows if shape[:-1] == root.shape), default=0)


def _ends_in_a_contraction(root: Node) -> bool:
    """With no reduction after it, which would want whole rows. Its tiles may then be square."""
    seen, stack = {root}, [root]
    while stack:
        node = stack.pop()
        stack += (
            new := [x for x in node.args if x not in seen]
            if node.elementwise or node.op == "broadcast"
            else []
        )
        seen.update(new)
    kinds = {node.op for node in seen if node.ndim == root.ndim}
    return "matmul" in kinds and not kinds & {"sum", "max", "cumsum"}
