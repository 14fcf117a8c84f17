"""Elements derived again in the exact tier, which has the last word on what the quicker tiers found."""

from dataclasses import dataclass, replace
from math import isclose, isnan

from ..core.call import Array, Call
from ..core.errors import InternalError
from ..oracles.judge import marks
from ..oracles.judge.differences import disagreement
from ..oracles.judge.element import Element, ExactMark
from ..oracles.judge.escalate import Judge
from ..oracles.judge.exact import Mark
from ..oracles.numbers.real import parts
from .io.stored import store
from .io.text import show_array
from .witness import exact_value

_CHEAP = 64  # the most terms in an element that is derived again though it is not the worst


@dataclass(frozen=True)
class Suspect:
    """An element with the mark that a quicker tier gave it."""

    call: Call
    output: int
    index: int
    got: Array  # 0-d, and a copy: an implementation may hand out the same buffer again
    mark: Mark
    origin: list[int]

    def element(self, judge: Judge) -> Element:
        small, place = judge.oracle.focus(self.call, self.output, self.index)
        return Element(small, self.output, place, self.got)

    def focused(self, judge: Judge) -> "Suspect":
        """The same, holding only the call that determines it."""
        element = self.element(judge)
        return replace(self, call=element.call, index=element.index)


def is_cheap(element: Element) -> bool:
    return max(x.size for x in element.call.arrays) <= _CHEAP


def confirm(judge: Judge, element: Element, mark: Mark, differences: bool) -> ExactMark:
    """The exact tier's mark. It stops the run if that contradicts `mark`, or finite differences do."""
    found = judge.exactly(element)
    exact = found.mark
    agree = (exact.code ^ mark.code) & marks.VERDICT == 0 and (
        isnan(exact.error) or isclose(exact.error, mark.error, rel_tol=1e-3, abs_tol=1e-3)
    )
    if not agree and not exact.code & marks.OPEN:
        raise InternalError(f"a compiled tier found {mark} and mpmath {exact} on {describe(element)}")
    if differences and is_cheap(element) and element.call.mode != "forward":
        standard = judge.criteria[0].standard
        if both := disagreement(judge.oracle, element.call, element.output, element.index, standard):
            stated, measured = (exact_value(parts(x), element.call.fmt).text for x in both)
            raise InternalError(
                f"the exact derivative is {stated}, but finite differences give {measured}, "
                f"on {describe(element)}"
            )
    return found


def describe(element: Element) -> str:
    call = element.call
    arrays = ", ".join(show_array(store(x), 8) for x in call.arrays)
    got = show_array(store(element.got))
    subject = " ".join(map(str, [call.op, *call.params.values(), call.fmt, call.mode]))
    return f"{subject} of {arrays}, where output {element.output} is {got}"
