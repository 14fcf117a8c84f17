"""The elements of a tensor that the indices name. The gradient adds up in each cell, as a scatter does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.call import Array, Budget, Call, Check, Mode, Params, Target
from ...core.formats import F64, Format
from ..graph.derivatives import jvp, vjp
from ..graph.nodes import argument, constant, gather
from ..graph.tiered import Tiered
from ..indexing.choices import COPY, copied
from ..indexing.indexed import Indexed
from ..indexing.places import Places, focused, load, plain
from ..indexing.totals import sum_budget, summed
from ..numbers.tiers import Tier
from ..oracle import Expected, Standard


def _derived(tier: Tier, mode: Mode, places: Places, given: Array) -> Array:
    """The flat output, from the tensor; or the jvp or the vjp, from its tangent or gradient."""
    x, direction = argument(0, (places.size,), F64), argument(0, given.shape, F64)
    y = gather(x, constant(places.targets), 0)
    if mode != "forward":
        (y,) = jvp([y], {x: direction}) if mode == "jvp" else vjp([y], [direction], [x])
    return Tiered(tier, [given])(y)


def gathered(tier: Tier, places: Places, source: Array, derivative: bool) -> Expected:
    taken = _derived(tier, "jvp" if derivative else "forward", places, source.ravel())
    found = copied(tier, taken, ~np.isfinite(taken) if derivative else None)
    return places.of_indices(tier, found, taken.dtype)


class Gather(Indexed):
    name = "gather"

    def variants(self, fmt: Format) -> Sequence[Params]:
        return [{"dim": 0}, {"dim": -1}]

    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        return sum_budget(check.fmt) if check.mode == "vjp" else COPY

    def by_cell(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        places, tensor = Places(call, standard.allow), call.inputs[0]
        if call.mode == "vjp":
            terms = places.members(np.zeros(tensor.shape, call.grad.dtype), call.grad)
            total = _derived(tier, "vjp", places, terms[places.size :])
            return [
                places.of_tensor(tier, summed(tier, call.fmt, standard, places, terms, True, total)),
                None,
            ]
        source = call.tangents[0] if call.mode == "jvp" else tensor
        assert source is not None
        found = gathered(tier, places, source, call.mode == "jvp")
        if places.refused is None and len(places.targets) < found.value.size:
            read = places.by_index(np.ones(len(places.targets), bool))  # a dropped index may read as anything
            return [replace(found, nearest=lambda got: np.where(read, found.value, load(tier, plain(got))))]
        return [found]

    def may_vary(self, call: Call, output: int, allow: frozenset[str]) -> bool:
        return call.mode == "vjp"

    def focus(self, call: Call, output: int, index: int) -> tuple[Call, int]:
        return focused(call, call.mode == "vjp", index)


ORACLE = Gather()
