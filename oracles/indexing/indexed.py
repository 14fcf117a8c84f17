"""What the oracles of scatter and gather share."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ...core.call import Call
from ..graph.parts import Part
from ..inputs.draw import Draw
from ..inputs.indices import IndexGenerator
from ..numbers.tiers import Tier, as_double
from ..oracle import Expected, Oracle, Standard
from . import parts, places

# Under these it is the kernel that decides which update a direction reaches.
_OTHER_WINNERS = {"any-duplicate", "gradient-to-duplicates", "gradient-to-ties", "ignore-nan"}


class Indexed(Oracle):
    axis_param = "dim"

    @abstractmethod
    def by_cell(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        """As `expected`. A derivative's value is not finite just where a direction that is not reaches it."""

    @np.errstate(all="ignore")
    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        found, directions = self.by_cell(tier, call, standard), (*call.tangents, *call.grads)
        if all(t is None or np.isfinite(as_double(t)).all() for t in directions):
            return found
        if standard.allow & _OTHER_WINNERS and call.params.get("update", "add") not in ("add", "mul"):
            return found
        return [x and x.never_finite(tier, ~np.isfinite(tier.nearby(x.value))) for x in found]

    def generate(self, draw: Draw) -> Iterator[Call]:
        return IndexGenerator(draw).calls()

    def parts(self, call: Call, outputs: Collection[int]) -> Iterator[Part]:
        return parts.parts(call)

    def invalid(self, call: Call, allow: frozenset[str]) -> str | None:
        return places.bad_index(call, allow)

    def joinable(self, call: Call) -> bool:
        return not self.invalid(call, frozenset())

    def join(self, calls: Sequence[Call]) -> Call:
        return places.joined(calls)
