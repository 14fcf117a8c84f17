"""Failing calls, run again, against which models of a fault are held."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....core.call import Array, Call
from ....core.errors import InputError
from ....core.formats import Format, of
from ....oracles.graph.allowance.findings import Findings
from ....oracles.graph.allowance.verdict import Marks
from ....oracles.graph.boxes import Box, cut, size_of, sources, tiles, whole
from ....oracles.graph.nodes import Node, Origin, ordered
from ....oracles.graph.plain import Plain
from ....oracles.numbers.rounding import rounded, ulp_of
from ..tally import Examination

# Names a node in every size of a graph: its step, its origin, and how many like it come before.
Key = tuple[str, Origin, int]
# Gives a node's values in a faulty kernel, from its arguments and from the step itself, which takes them.
Hook = Callable[..., Array]
MOST_COST = 2**22  # elements in one evaluation of a trial
_ELEMENTS = 2**11  # of an output, around its worst


class Faulty(Plain):
    """The graph with some steps replaced. All that comes before them is shared with the sound one."""

    def __init__(self, trial: "Trial", hooks: Mapping[Node, Hook]) -> None:
        super().__init__(trial.call.arrays)
        self.sound, self.hooks, self.changed = trial.sound, hooks, set(hooks)
        for node in trial.order:
            if not self.changed.isdisjoint(node.args):
                self.changed.add(node)

    def given(self, node: Node, box: Box) -> Array | None:
        if node not in self.changed:
            return self.sound.at(node, box)
        # Its hook sees the whole array, so that it can move elements. Only hooks that round get a large one.
        if node.op == "input" and node.size <= MOST_COST:
            return cut(self.hooks[node](lambda x: x, self.load(self.inputs[node.detail])), box)
        found = super().given(node, box)
        return self.hooks[node](lambda x: x, found) if found is not None and not node.args else found

    def step(self, node: Node, *args: Array) -> Array:
        usual = super().step
        return (
            self.hooks[node](lambda *own: usual(node, *own), *args)
            if node in self.hooks
            else usual(node, *args)
        )

    def across(self, node: Node, box: Box, x: Array, other: Array | None = None) -> Array:
        usual, args = super().across, [x] if other is None else [x, other]
        return (
            self.hooks[node](lambda *own: usual(node, box, *own), *args)
            if node in self.hooks
            else usual(node, box, *args)
        )


class Fit(NamedTuple):
    hits: float  # the share of the wrong elements that the model gives
    spoiled: float  # the share of the others that it would make wrong
    bits: float  # how unlikely those hits are by chance


@dataclass
class Trial:
    """One call with what came back at one place."""

    examination: Examination
    place: int
    output: Array
    found: Findings

    @property
    def call(self) -> Call:
        return self.examination.call

    @property
    def root(self) -> Node:
        return self.examination.roots[self.place]

    @property
    def fmt(self) -> Format:
        return of(self.output.dtype)

    @cached_property
    def order(self) -> list[Node]:
        return ordered([self.root])

    @cached_property
    def nodes(self) -> dict[Key, Node]:
        seen, found = Counter[tuple[str, Origin]](), {}
        for node in self.order:
            found[node.op, node.origin, seen[node.op, node.origin]] = node
            seen[node.op, node.origin] += 1
        return found

    @cached_property
    def box(self) -> Box:
        worst = self.found.worst.place if self.found.worst else (0,) * self.output.ndim
        return next(
            box
            for box in tiles(whole(self.output.shape), _ELEMENTS)
            if all(map(range.__contains__, box, worst))
        )

    @cached_property
    def cost(self) -> int:
        """The elements that one evaluation of the box works out."""
        needs: dict[Node, set[Box]] = {self.root: {self.box}}
        for node in reversed(self.order):
            for box in needs.get(node, ()) if node.args else ():
                for arg, own in zip(node.args, sources(node, box), strict=True):
                    needs.setdefault(arg, set()).update([own] if own is not None and size_of(own) else [])
        return sum(size_of(box) for node, own in needs.items() if node.op != "broadcast" for box in own)

    @cached_property
    def sound(self) -> Plain:
        return Plain(self.call.arrays)

    @cached_property
    def marks(self) -> Marks:
        return self.examination.examiner.marks(
            list(self.examination.roots).index(self.place), self.output, self.box
        )

    @cached_property
    def got(self) -> Array:
        return cut(self.output, self.box).astype(float)

    @cached_property
    def wrong(self) -> Array:
        """Where only the statistics fail: the elements that are further off than one rounding."""
        return np.asarray(self.marks.share > (0.55 if self.found.failures and not self.found.beyond else 1))

    def values(self, hooks: Mapping[Node, Hook]) -> Array:
        try:
            return Faulty(self, hooks)(self.root, self.box)
        except InputError:  # the model takes an index out of range
            return np.full(self.got.shape, np.inf)

    @np.errstate(all="ignore")
    def fit(self, model: Array) -> Fit:
        got, exact, wrong = self.got, self.marks.exact, self.wrong
        stored, limit = model, self.marks.limit
        if self.fmt.floating:
            # The other roundings of a faulty kernel follow its own values, which may be larger.
            stored, growth = rounded(model, self.fmt), np.nan_to_num(abs(model / exact), nan=1, posinf=1)
            limit = np.maximum(limit * growth.clip(1, 64), ulp_of(np.nan_to_num(model), self.fmt))
        gap, error = abs(got - model), abs(got - exact)
        same = (got == stored) | (np.isnan(got) & np.isnan(model))
        hit = (same | (gap <= np.minimum(1.5 * limit, error / 3)))[wrong]
        right = ~wrong & (self.marks.share >= 0)
        spoiled = np.count_nonzero(~(same | (gap <= 1.5 * limit))[right]) / max(int(right.sum()), 1)
        # Equal elements count once, and a zero or a NaN is easy to hit.
        bits = np.where(
            np.isfinite(got) & (got != 0), np.log2(2 * np.maximum(error / limit, 1)).clip(1, 24), 2
        )[wrong][hit]
        distinct = np.unique(exact[wrong][hit], return_index=True)[1]
        return Fit(float(hit.mean()) if hit.size else 1, float(spoiled), float(np.nansum(bits[distinct])))
