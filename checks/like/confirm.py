"""The worst element of a check against a reference, derived again in mpmath and by finite differences."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import isfinite

import numpy as np

from ...core.call import Array, Call
from ...core.errors import InternalError
from ...oracles.graph import slices
from ...oracles.graph.allowance.examiner import Examiner
from ...oracles.graph.allowance.findings import Element
from ...oracles.graph.boxes import single, whole
from ...oracles.graph.nodes import Node
from ...oracles.like.oracle import Like


@dataclass(frozen=True)
class Suspect:
    about: str  # the call and its output, for a message
    inputs: Sequence[Array]
    root: Node
    examiner: Examiner
    element: Element

    @property
    def most(self) -> int:
        """The mpmath operations that it is worth, beside the time that judging its call took."""
        size = max(x.size for x in self.inputs)
        return min(max(size // 1024, 2**16 if self.element.share > 1 else 2**12), 2**16)

    def differs(self, other: float) -> bool:
        """An element with two right answers may have been judged by the second, so the first is looked up."""
        if not self._apart(self.element.exact, other):
            return False
        return self._apart(self.examiner.words(self.root, single(self.element.place))[0].item(), other)

    def _apart(self, exact: float, other: float) -> bool:
        limit = self.element.limit
        # Double words are at least as good as plain float64, which the allowance is made for.
        room = limit if self.root.fmt.bits == 64 else limit / 64
        return abs(other - exact) > room + abs(exact) * 2.0**-40 + 2.0**-900

    def stop(self, how: str, other: float) -> InternalError:
        exact, place = self.element.exact, list(self.element.place)
        return InternalError(f"the evaluator found {exact!r} and {how} {other!r}, at {place} of {self.about}")


def confirm(suspect: Suspect) -> None:
    """It stops the run if mpmath contradicts the value that the element was judged by."""
    if isfinite(suspect.element.exact):
        box, words = single(suspect.element.place), suspect.examiner.words
        found = float(slices.precise(suspect.root, box, suspect.inputs, words, suspect.most))
        if suspect.differs(found):
            raise suspect.stop("mpmath", found)


def confirm_slope(oracle: Like, call: Call, place: int, suspect: Suspect, allow: Collection[str]) -> bool:
    """The same for a derivative, by finite differences. False if that would take too long."""
    box = single(suspect.element.place)
    inputs, outputs = oracle.graph(call).inputs, oracle.forward(call, ())
    if call.mode == "vjp":
        weights = {y: g for y, g in zip(outputs, call.grads, strict=True) if g is not None}
        directions = {inputs[place]: (box, np.broadcast_to(1.0, suspect.root.shape))}
    else:
        weights = {outputs[place]: np.broadcast_to(1.0, suspect.root.shape)}
        directions = {
            x: (whole(x.shape), t) for x, t in zip(inputs, call.tangents, strict=True) if t is not None
        }
    if not isfinite(suspect.element.exact) or len(set(outputs)) < len(outputs):
        return False
    words, only = Examiner(outputs, call.inputs, allow).words, box if call.mode == "jvp" else None
    if not (slope := slices.slopes(weights, only, directions, call.inputs, words, suspect.most)):
        return False
    # At a kink the two sides differ, and the derivative is a matter of convention.
    exact = suspect.element.exact
    if (
        suspect.differs(right := slope(1, exact))
        and abs(right - slope(-1, exact)) <= suspect.element.limit / 64
    ):
        raise suspect.stop("finite differences", right)
    return True
