"""The numbers of a jaxpr, as the reference wrote them.

In `x * 0.1` on bfloat16, the jaxpr holds 0.10009765625. A kernel that works in float32 rightly uses 0.1,
so the number is looked up in a second trace, on float32 arguments.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from .....core.formats import Format
from ...nodes import Origin, working
from .sources import users_line

Place = tuple[str, int, str, int]  # a file and a line, a primitive, and which of its operands


def place_of(origin: Origin, eqn: Any, k: int) -> Place:
    return origin.file, origin.line, eqn.primitive.name, k


def _numbers(jaxpr: Any, outer: Origin) -> Iterator[tuple[Place, float]]:
    for eqn in jaxpr.eqns:
        origin = users_line(eqn) or outer
        for k, x in enumerate(eqn.invars):
            if isinstance(x, Literal) and not x.aval.shape and x.aval.dtype == np.float32:
                yield place_of(origin, eqn, k), float(x.val)
        for inner in jaxprs_in_params(eqn.params):
            yield from _numbers(inner, origin)


class Literals:
    def __init__(self, trace_wide: Callable[[], Any] | None) -> None:
        self.trace_wide = trace_wide

    @cached_property
    def _wide(self) -> dict[Place, set[float]]:
        found: dict[Place, set[float]] = defaultdict(set)
        try:
            closed = self.trace_wide and self.trace_wide()
        except Exception:  # a reference may insist on its own dtypes
            return found
        for place, number in _numbers(closed.jaxpr, Origin()) if closed else ():
            found[place].add(number)
        return found

    def written(self, number: float, fmt: Format, place: Place) -> float:
        """The one number at this place that rounds to the jaxpr's, or else the jaxpr's own."""
        if working(fmt) is fmt or not 0 < abs(number) < np.inf:
            return number
        with np.errstate(all="ignore"):
            fitting = [x for x in self._wide[place] if float(fmt.dtype.type(x)) == number]
        return fitting[0] if len(fitting) == 1 else number
