"""What the oracles of scatter and gather share."""

from collections.abc import Iterator, Sequence

from ...core.call import Call
from ..inputs.draw import Draw
from ..inputs.indices import IndexGenerator
from ..oracle import Oracle
from . import places


class Indexed(Oracle):
    axis_param = "dim"

    def generate(self, draw: Draw) -> Iterator[Call]:
        return IndexGenerator(draw).calls()

    def invalid(self, call: Call, allow: frozenset[str]) -> str | None:
        return places.bad_index(call, allow)

    def joinable(self, call: Call) -> bool:
        return not self.invalid(call, frozenset())

    def join(self, calls: Sequence[Call]) -> Call:
        return places.joined(calls)
