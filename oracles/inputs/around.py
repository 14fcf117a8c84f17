"""Inputs around a user's example: the same arguments with new floats, and in other sizes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import log
from typing import NamedTuple, Protocol

import numpy as np

from ...core.call import Array, Call
from ...core.errors import InputError
from ...core.formats import of
from . import operands
from .draw import Draw
from .operands import Operand, Pattern, laid_out_like, normal

Sizes = Mapping[str, int]
# Each is a few past a multiple of every usual tile. The first is past the 2^16 blocks of a CUDA grid.
_LONG = (65541, 4101, 1029, 261)
_SMALL, _ROOM = 8, 2**19  # beside a long axis the others are small, so that no array has more elements


class Subject(Protocol):
    """What the generator needs to know of a reference."""

    sizes: Sizes

    def example_call(self, draw: Draw, sizes: Sizes) -> Call:
        """The forward call on the example's own values. Raises `InputError` at sizes that do not fit."""

    def work(self, call: Call) -> int:
        """The elements of the largest array on the way."""

    def reads(self, call: Call) -> Sequence[int]:
        """The places of the inputs that the results depend on."""

    def takes_masks(self, call: Call, place: int) -> bool:
        """Whether this input is logits, in which -inf is a mask."""

    def directed(self, call: Call, draw: Draw, values: Callable[[Array], Array]) -> Call:
        """The call in the draw's mode. `values` makes a tangent or a gradient from an array like it."""


class Variant(NamedTuple):
    """How the floats are drawn. The text names the first of them as {}."""

    text: str
    pattern: Pattern | None = None
    times: float = 1
    plus: float = 0
    every: bool = False  # whether all are changed so, and not only the first
    gradient: Pattern | None = None


def _positive(draw: Draw, noise: Array) -> Array:
    return abs(noise)


def _as_it_is(draw: Draw, noise: Array) -> Array:
    return noise


def _of_its_class(draw: Draw, noise: Array) -> Array:
    """Stands for the values of the classes `wide` and `edges`, which are not scaled."""
    return noise


TYPICAL = Variant("new values")
MASKED = Variant("{} with masks")
_SHIFTED, _LOWERED = Variant("{} plus 100", plus=100), Variant("{} less 100", plus=-100)
_TINY = Variant("{} over 512", times=1 / 512)
_POSITIVE = Variant("all positive", _positive, every=True, gradient=_positive)
_ENDS = Variant("{} largest at the ends of its rows", operands.heavy_ends)
_RAMPS = Variant("{} in rising and falling rows", operands.ramps, gradient=operands.outliers)
HARD = (
    Variant("{} times 8", _as_it_is, times=8),
    Variant("{} times 256", _as_it_is, times=256),
    _TINY,
    Variant("all over 512", times=1 / 512, every=True),
    _SHIFTED,
    _POSITIVE,
    Variant("{} with outliers", operands.outliers),
    _ENDS,
    _RAMPS,
    Variant("{} with constant rows", operands.constant_rows),
    Variant("{} in sparse rows", operands.sparse, gradient=operands.sparse),
    Variant("{} in rows of uneven size", operands.uneven_rows),
    Variant("a gradient that cancels", gradient=operands.cancelling),
    MASKED,
)


@dataclass(frozen=True)
class Around:
    draw: Draw
    subject: Subject

    def calls(self) -> Iterator[Call]:
        draw, sizes = self.draw, self.subject.sizes
        given = self.subject.example_call(draw, sizes)
        if draw.inputs in ("wide", "edges"):
            yield from self._varied(given, [Variant(f"{{}} with {draw.inputs} values", _of_its_class)])
        elif draw.inputs == "typical":
            yield from self._varied(given, [TYPICAL])
            for call in self._resized([*self._each_alone(), self._all(_few), self._all(_more), *self._long()]):
                yield from self._varied(call, [TYPICAL])
        else:
            yield from self._varied(given, HARD)
            for call in self._resized([self._all(_more)]):  # padding shows where zero is no typical value
                yield from self._varied(call, [_SHIFTED, _LOWERED, _ENDS])
            for call in self._resized([self._all(_few)]):
                yield from self._varied(call, [_TINY, _POSITIVE])
            for call in self._resized(self._long()):
                yield from self._varied(call, [_POSITIVE, _RAMPS, MASKED])

    def _fitting(self, choices: Sequence[Sizes]) -> Call | None:
        """At the first sizes that the reference takes: some must be even, or a multiple of others."""
        for sizes in choices:
            try:
                return self.subject.example_call(self.draw, sizes)
            except InputError:
                continue
        return None

    def _resized(self, wanted: Sequence[Sequence[Sizes]]) -> Iterator[Call]:
        seen = {self.subject.example_call(self.draw, self.subject.sizes).label}
        for choices in wanted:
            if (call := self._fitting(choices)) and call.label not in seen:
                seen.add(call.label)
                yield call

    def _all(self, choices: Callable[[int], Sequence[int]]) -> list[Sizes]:
        """All sizes changed, each to the first of its choices that fits beside those before it."""
        sizes = dict(self.subject.sizes)
        for name, n in reversed(sizes.items()):
            small = {key: min(size, _SMALL) if size == self.subject.sizes[key] else size for key, size in sizes.items()}
            base = small if self._fitting([small]) else sizes
            sizes[name] = next((m for m in choices(n) if self._fitting([{**base, name: m}])), n)
        return [sizes]

    def _each_alone(self) -> list[list[Sizes]]:
        sizes = self.subject.sizes
        ways = (lambda n: [1, 2], lambda n: [n - 1, n - 2, n // 2], _few)
        return [[{**sizes, name: m} for m in way(n) if m > 0] for name, n in sizes.items() for way in ways]

    def _long(self) -> list[list[Sizes]]:
        """Each size in turn as long as there is room for, judged by how the work grows with it."""
        found, sizes = [], self.subject.sizes
        for name, n in sizes.items():
            for others in ({key: min(size, _SMALL) for key, size in sizes.items()}, sizes):
                step = min(n, _SMALL)
                near, far = (self._fitting([{**others, name: m}]) for m in (step, 2 * step))
                if not (near and far):
                    continue
                low, high = (max(self.subject.work(call), 1) for call in (near, far))
                degree = max(round(log(high / low, 2) + 0.25), 1)
                lengths = [m for m in _LONG if m > n and degree <= 3 and high * (m / step / 2) ** degree <= _ROOM * 2]
                found.append([{**others, name: m + k} for m in lengths[:1] for k in (0, 1, 3, 27)])
                break
        return found

    def _varied(self, example: Call, variants: Sequence[Variant]) -> Iterator[Call]:
        draw, names = self.draw, self.draw.signature.input_names
        floats = {k: Operand(example.inputs[k]) for k in self.subject.reads(example) if of(example.inputs[k].dtype).floating}
        floats = {k: x for k, x in floats.items() if not x.structured}
        first = min(floats, default=None)
        # One draw serves all the variants, since drawing costs as much as judging does.
        noises = {k: normal(draw, x.array.shape) for k, x in floats.items()}
        plain = {k: x.masked_as_before(x.typical(noises[k])) for k, x in floats.items()}
        for variant in variants:
            of_gradient = variant.gradient and variant[1:5] == TYPICAL[1:5]
            if (draw.mode == "forward") if of_gradient else (first is None and variant is not TYPICAL):
                continue
            inputs = [plain.get(k, x) for k, x in enumerate(example.inputs)]
            for k in [] if first is None or variant is TYPICAL else floats if variant.every else [first]:
                inputs[k] = self._changed(variant, floats[k], noises[k], k == first)
            if variant is MASKED:
                if first is None or not self.subject.takes_masks(example, first):
                    continue
                inputs[first] = _with_masks(draw, inputs[first], inputs)
            text = variant.text.format("" if first is None else names[first])
            call = replace(example, inputs=tuple(inputs), label=", ".join(filter(None, [text, example.label])))
            yield self.subject.directed(call, draw, lambda like, own=variant.gradient: direction(draw, like, own))  # type: ignore[misc]

    def _changed(self, variant: Variant, operand: Operand, noise: Array, first: bool) -> Array:
        if variant.pattern is _of_its_class:
            own = self.draw.values(noise.shape, of(operand.array.dtype))
            if self.draw.inputs == "wide":
                return own
            rare = self.draw.integers(0, 2 * noise.shape[-1], noise.shape) == 0
            return np.where(rare, own, laid_out_like(operand.array, operand.typical(noise)))
        values = variant.pattern(self.draw, noise) * operand.size if variant.pattern else operand.typical(noise)
        return operand.masked_as_before(values * variant.times + variant.plus)


def _few(n: int) -> list[int]:
    return [m for m in (5, 6, 3, 4, 2, 8, 16, 32) if m < n]


def _more(n: int) -> list[int]:
    return [n + 5, n + 6, n + 4, n + 8] if n > _SMALL else [n + 1, n + 2]


def _with_masks(draw: Draw, logits: Array, inputs: Sequence[Array]) -> Array:
    hidden = operands.masks(draw, logits.shape)
    for labels in inputs:  # a masked label would make the loss infinite
        if labels.dtype.kind in "iu" and labels.size * logits.shape[-1] == logits.size:
            places = labels.reshape(*logits.shape[:-1], 1).clip(0, logits.shape[-1] - 1)
            np.put_along_axis(hidden, places, False, -1)
    return laid_out_like(logits, np.where(hidden, -np.inf, logits.astype(float)))


def direction(draw: Draw, like: Array, pattern: Pattern | None = None) -> Array:
    """A tangent or a gradient. That of a loss is never 1, which a kernel could ignore."""
    noise = normal(draw, like.shape or (1,))
    noise = 0.25 + abs(noise) / 8 if like.size == 1 else pattern(draw, noise) if pattern and like.size else noise
    return np.asarray(noise.astype(like.dtype).reshape(like.shape))
