"""What is asked of a function of rows: its results, each with the size in whose ulps an error is measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from mpmath import mp

from ...core.formats import F32, Format
from .calculus import Floats, Missing, Sampler, Slope, exponent
from .definition import Definition, Numbers
from .handover import ZERO, Dyadic, Result, dyadic, result

_NUDGE = 70  # a relative change of 2^-70 measures sensitivity, and is far below any format's ulp
_PATTERNS = 4
_BITS = 320


class Answer(NamedTuple):
    value: Result
    scale: Dyadic = ZERO


class _Point(NamedTuple):
    inputs: Sequence[Numbers]
    tangents: Sequence[Numbers]
    grad: Numbers


@dataclass(frozen=True)
class Task:
    """The values; with tangents, their jvp; and with a gradient too, the dot product of the two."""

    fmt: Format
    params: tuple[tuple[str, Any], ...]
    inputs: Floats
    tangents: Floats = ()
    grad: tuple[float, ...] = ()

    def answer(self, definition: Definition) -> list[Answer]:
        about, sampler = definition.declared, Sampler(definition, self.fmt, dict(self.params), self.inputs)
        count = len(self.inputs[about.rows.index(True)]) if about.gives_row and not self.grad else 1
        if self.tangents:
            slopes = sampler.slopes(self.tangents, count, sampler.negligible, self.grad)
            found = [_smooth(x) if isinstance(x, Slope) else x for x in slopes]
        else:
            found = sampler.values(count)
        with mp.workprec(max(_BITS + sampler.span + exponent((*self.tangents, self.grad)), sampler.reached)):
            scales = self._scales(sampler, [None if isinstance(y, Missing) else y for y in found])
        return [Answer(result(y), dyadic(scale)) for y, scale in zip(found, scales, strict=True)]

    def _evaluate(self, sampler: Sampler, point: _Point) -> Numbers:
        """Without radii, since a scale need not be accurate."""
        if not self.tangents:
            return sampler.definition(point.inputs, sampler.params)
        h = sampler.step(self.tangents, _BITS // 3)

        def at(step: Any) -> Numbers:
            rows = zip(point.inputs, point.tangents, strict=True)
            moved = [[x + step * t if t else x for x, t in zip(*pair, strict=True)] for pair in rows]
            return sampler.definition(moved, sampler.params)

        sides = zip(at(h), at(-h), strict=True)
        found = [None if a is None or b is None else (a - b) / (2 * h) for a, b in sides]
        if not self.grad:
            return found
        return [None if any(y is None for y in found) else mp.fdot(found, point.grad)]

    def _points(self) -> Iterator[_Point]:
        """The task's own, and then those where all the numbers have moved, in a few patterns of signs."""
        inputs, tangents, (grad,) = (
            [list(map(mp.mpf, row)) for row in rows] for rows in (self.inputs, self.tangents, [self.grad])
        )
        nudge, random = mp.ldexp(1, -_NUDGE), Random(0)

        def jittered(row: Numbers, alike: bool) -> Numbers:
            return [x + abs(x) * (nudge if alike or random.random() < 0.5 else -nudge) for x in row]

        yield _Point(inputs, tangents, grad)
        for k in range(_PATTERNS):
            moved = [jittered(row, k == 0) for row in inputs]
            directions = tangents if grad else [jittered(row, k == 1) for row in tangents]
            yield _Point(moved, directions, jittered(grad, k == 1))

    def _scales(self, sampler: Sampler, found: Numbers) -> Numbers:
        """Each result's size, and how much it changes with the last bits of what goes into it."""
        sizes = [abs(y) if y and abs(y) > sampler.negligible else mp.zero for y in found]
        still, *others = (self._evaluate(sampler, point) for point in self._points())
        changes: list[list[Any]] = [[mp.zero] for _ in found]
        for moved in others:
            top = max(*sizes, *(abs(y or 0) for y in moved))
            for change, y, z in zip(changes, still, moved, strict=True):
                # A jump, or leaving the domain, does not count as sensitivity.
                if y is not None and z is not None and (abs(z - y) <= top / 256 or not any(sizes)):
                    change.append(mp.ldexp(abs(z - y), _NUDGE))
        # A narrow format's values are expected to be worked out in float32.
        weight = 1 if self.tangents else min(2.0 ** (self.fmt.precision - F32.precision) * 16, 1)
        return [size + weight * max(change) for size, change in zip(sizes, changes, strict=True)]


def _smooth(slope: Slope) -> Any:
    return slope.left if slope.left == slope.right else Missing.UNSPECIFIED
