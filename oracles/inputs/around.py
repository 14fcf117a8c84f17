"""Inputs around a user's example: the same arguments with new floats, and in other sizes."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import log, prod
from typing import NamedTuple, Protocol

import numpy as np

from ...core.call import Array, Call, Mode, Recipe
from ...core.errors import InputError
from ...core.formats import of
from ..graph.boxes import Box, cut, shape_of
from ..numbers.rounding import to_format
from . import blocks, operands
from .draw import Draw
from .operands import Operand, Pattern, in_rows, laid_out_like, normal

Sizes = Mapping[str, int]
# Each is a few past a multiple of every usual tile. The first is past the 2^16 blocks of a CUDA grid.
_LONG = (65541, 4101, 1029, 261)
_SMALL = 4  # beside a long axis, the others are no longer than this
_PER_STEP = 64  # a step of the graph counts as this many elements of the room
_ROOM = {"typical": 2**18 + 2**10, "hard": 2**15}  # elements in the largest array of a call with a long axis


class Subject(Protocol):
    """What the generator needs to know of a reference."""

    sizes: Sizes

    def example_call(self, draw: Draw, sizes: Sizes) -> Call:
        """The forward call on the example's own values. Raises `InputError` at sizes that do not fit."""

    def work(self, call: Call) -> tuple[int, int]:
        """The elements of the largest array on the way, and the number of steps."""

    def reads(self, call: Call) -> Sequence[int]:
        """The places of the inputs that the results depend on."""

    def takes_masks(self, call: Call, place: int) -> bool:
        """Whether this input is logits, in which -inf is a mask."""

    def directed(self, call: Call, mode: Mode, values: Callable[[Array], Array]) -> Call:
        """The call in this mode. `values` makes a tangent or a gradient from an array like it."""


class Variant(NamedTuple):
    """How the floats are drawn. The text names the one that is changed as {}."""

    text: str
    pattern: Pattern | None = None
    times: float = 1
    plus: float = 0
    every: bool = False  # whether all are changed so, and not only the first
    gradient: Pattern | None = None
    operand: int = 0  # which is changed, among those that hold the data


def _positive(draw: Draw, noise: Array) -> Array:
    return abs(noise)


def _as_it_is(draw: Draw, noise: Array) -> Array:
    return noise


def _of_its_class(draw: Draw, noise: Array) -> Array:
    """Stands for the values of the classes `wide` and `edges`, which are not scaled."""
    return noise


GIVEN = Variant("the example")
TYPICAL = Variant("new values")
MASKED = Variant("{} with masks")
_SHIFTED, _LOWERED = Variant("{} plus 100", plus=100), Variant("{} less 100", plus=-100)
_TINY = Variant("{} over 512", times=1 / 512)
_BOTH_SIGNS = Variant("{} over 512, of both signs", _as_it_is, times=1 / 512)  # for an example from rand()
_POSITIVE = Variant("all positive", _positive, every=True, gradient=_positive)
_ENDS = Variant("{} largest at the ends of its rows", operands.heavy_ends)
_RAMPS = Variant("{} in rising and falling rows", operands.ramps, gradient=operands.outliers)
_FOR_OTHERS = (Variant("{} times 8", times=8), Variant("{} times 256", times=256), _TINY, _SHIFTED, MASKED)
HARD = (
    Variant("{} times 8", _as_it_is, times=8),
    Variant("{} times 256", _as_it_is, times=256),
    _TINY,
    _BOTH_SIGNS,
    Variant("all over 512", times=1 / 512, every=True),
    _SHIFTED,
    _LOWERED,
    _POSITIVE,
    Variant("{} with outliers", operands.outliers),
    _ENDS,
    _RAMPS,
    Variant("{} with constant rows", operands.constant_rows),
    Variant("{} in sparse rows", operands.sparse, gradient=operands.sparse),
    Variant("{} in rows of uneven size", operands.uneven_rows),
    Variant("a gradient that cancels", gradient=operands.cancelling),
    MASKED,
    # The others keep their signs, as a variance must.
    *(variant._replace(operand=k) for k in (1, 2, 3) for variant in _FOR_OTHERS),
)
VARIANTS: Mapping[str, Sequence[Variant]] = {
    "given": [GIVEN],
    "typical": [TYPICAL],
    "hard": HARD,
    "wide": [Variant("{} of every exponent", _of_its_class)],
    "edges": [Variant("{} with zeros, extremes, infinities and NaN", _of_its_class)],
}


@dataclass(frozen=True)
class Around:
    """A call depends on the seed and its own `Recipe` alone, so a failure can be replayed at its sizes."""

    draw: Draw
    subject: Subject
    grads: Sequence[Array] = ()  # those of the example's outputs, if the user gave them

    def calls(self) -> Iterator[Call]:
        inputs = self.draw.inputs
        yield from self._varied(self.subject.example_call(self.draw, self.subject.sizes), VARIANTS[inputs])
        if inputs == "typical":
            wanted = [*self._each_alone(), self._all(_few), self._all(_more), *self._long()]
            yield from self._resized(wanted, [TYPICAL])
        if inputs == "hard":
            # Padding shows where zero is no typical value.
            yield from self._resized([self._all(_more)], [_SHIFTED, _LOWERED, _ENDS])
            yield from self._resized([self._all(_few)], [_TINY, _POSITIVE])
            yield from self._resized(self._long(), [_POSITIVE, _RAMPS, MASKED])

    def remade(self, recipe: Recipe) -> Call | None:
        example = self._fitting([recipe.sizes])
        return example and next(self._varied(example, VARIANTS[recipe.inputs], recipe.values), None)

    def _for(self, purpose: str) -> Draw:
        return replace(self.draw, op=purpose, params={})

    def _fitting(self, choices: Sequence[Sizes]) -> Call | None:
        """At the first sizes that the reference takes: some must be even, or a multiple of others."""
        for sizes in choices:
            try:
                return self.subject.example_call(self.draw, sizes)
            except InputError:
                continue
        return None

    def _resized(self, wanted: Sequence[Sequence[Sizes]], variants: Sequence[Variant]) -> Iterator[Call]:
        seen = [self.subject.sizes]
        for choices in wanted:
            example = self._fitting(choices)
            if not example or not example.recipe or (sizes := example.recipe.sizes) in seen:
                del example
                continue
            seen.append(sizes)
            if all(blocks.is_whole(x.shape) for x in example.inputs):
                yield from self._varied(example, variants)
                continue
            for variant in variants:  # a large example is made for each, so as not to lie beside its call
                example = example or self.subject.example_call(self.draw, sizes)
                made, example = list(self._varied(example, [variant])), None
                if made:
                    yield made.pop()

    def _all(self, choices: Callable[[int], Sequence[int]]) -> list[Sizes]:
        """All sizes changed, each to the first of its choices that fits beside those before it."""
        sizes = dict(self.subject.sizes)
        for name, n in reversed(sizes.items()):
            small = {
                key: min(size, _SMALL) if size == self.subject.sizes[key] else size
                for key, size in sizes.items()
            }
            base = small if self._fitting([small]) else sizes
            sizes[name] = next((m for m in choices(n) if self._fitting([{**base, name: m}])), n)
        return [sizes]

    def _each_alone(self) -> list[list[Sizes]]:
        sizes = self.subject.sizes
        ways = (lambda n: [1, 2], lambda n: [n - 1, n - 2, n // 2], _few)
        return [[{**sizes, name: m} for m in way(n) if m > 0] for name, n in sizes.items() for way in ways]

    def _long(self) -> list[list[Sizes]]:
        """Each size in turn as long as there is room for, judged by how the work grows with it."""
        found, sizes, room = list[list[Sizes]](), self.subject.sizes, _ROOM[self.draw.inputs]
        for name, n in sizes.items():
            for others in ({key: min(size, _SMALL) for key, size in sizes.items()}, sizes):
                # Small steps, since a size may be an exponent; but some must be a multiple of 32.
                step = min(n, 32 if others is sizes and n >= 64 else 8)
                near, far = (self._fitting([{**others, name: m}]) for m in (step, 2 * step))
                if not (near and far):
                    continue
                (low, few), (high, many) = map(self.subject.work, (near, far))
                degree = max(round(log(max(high, 1) / max(low, 1), 2) + 0.25), 1)
                lengths = [
                    m for m in _LONG if m > n and degree <= 3 and high * (m / step / 2) ** degree <= room
                ]
                lengths = [
                    m for m in lengths if (many - few) * m / step <= room // _PER_STEP
                ]  # a Python loop
                if _interpreted() and _rows(far) > _rows(near):
                    lengths = [m for m in lengths if m == _LONG[-1]]
                found.append([{**others, name: m + k} for m in lengths[:1] for k in (0, 1, 3, 27)])
                break
        return found

    def _varied(self, example: Call, variants: Sequence[Variant], only: str | None = None) -> Iterator[Call]:
        assert example.recipe
        read = [] if variants[0] is GIVEN else self.subject.reads(example)
        floats = {k: Operand(x) for k in read if of((x := example.inputs[k]).dtype).floating}
        floats = {k: x for k, x in floats.items() if not x.structured}
        # A weight or a bias beside a matrix holds no data.
        data = [
            k for k, x in floats.items() if x.array.ndim >= min(max(y.array.ndim for y in floats.values()), 2)
        ]

        @cache  # one draw serves all the variants, since drawing costs as much as judging does
        def whole_noise(k: int) -> Array:
            return normal(self._for(f"input {k}"), floats[k].array.shape)

        def noise(k: int) -> Callable[[Box], Array]:
            if blocks.is_whole(floats[k].array.shape):
                return lambda box: whole_noise(k)
            draw = self._for(f"input {k}")
            return lambda box: normal(draw, shape_of(box))

        plain: dict[int, Array] = {}

        def as_usual(k: int) -> Array:
            if k in floats and k not in plain:
                plain[k] = floats[k].redrawn(floats[k].typical, noise(k))
            return plain.get(k, example.inputs[k])

        for variant in variants:
            own = data[variant.operand :][:1]
            text = variant.text.format(*(self.draw.signature.input_names[k] for k in own), "")
            masks, grows = variant.text == MASKED.text, variant.times > 1 or variant.plus
            changes = variant.pattern or variant.times != 1 or variant.plus or masks
            idle = not own if changes else variant.gradient and self.draw.mode == "forward"
            if idle or only not in (None, text) or (variant.operand and grows and floats[own[0]].is_share):
                continue
            if variant is _BOTH_SIGNS and floats[own[0]].has_both_signs:
                continue
            if masks and not self.subject.takes_masks(example, own[0]):
                continue
            draw, changed = self._for(text), (floats if variant.every else own) if changes else ()
            for k in changed:
                if not blocks.is_whole(floats[k].array.shape):
                    plain.pop(k, None)
            inputs = [x if k in changed else as_usual(k) for k, x in enumerate(example.inputs)]
            for k in changed:
                inputs[k] = (
                    _with_masks(draw, as_usual(k), inputs)
                    if masks
                    else _changed(draw, variant, floats[k], noise(k))
                )
            call = replace(example, inputs=tuple(inputs), recipe=replace(example.recipe, values=text))
            grads = iter(
                self.grads if variant is GIVEN and example.recipe.sizes == self.subject.sizes else ()
            )
            yield self.subject.directed(call, draw.mode, partial(_direction, draw, variant.gradient, grads))
            del call, inputs  # before the next are drawn


def _changed(draw: Draw, variant: Variant, operand: Operand, noise: Callable[[Box], Array]) -> Array:
    def of_its_class(box: Box) -> Array:
        shape, like = shape_of(box), cut(operand.array, box)
        own = draw.values(shape, of(like.dtype))
        rare = draw.integers(0, 0 if draw.inputs == "wide" else 2 * shape[-1], shape) == 0
        like = like if like.size == operand.array.size else own
        return np.where(rare, own, laid_out_like(like, partial(cut, operand.typical(noise(box)))))

    def values(noise: Array) -> Array:
        found = variant.pattern(draw, noise) * operand.size if variant.pattern else operand.typical(noise)
        return np.asarray(found * variant.times + variant.plus)

    if variant.pattern is _of_its_class:
        return in_rows(of_its_class, operand.array.shape)
    return operand.redrawn(values, noise)


def _interpreted() -> bool:
    """Triton's interpreter takes milliseconds for each row, so that 65,541 would look like a hang."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def _rows(call: Call) -> int:
    return max(prod(x.shape[:-1]) for x in call.inputs)


def _few(n: int) -> list[int]:
    return [m for m in (5, 6, 3, 4, 2, 8, 16, 32) if m < n]


def _more(n: int) -> list[int]:
    return [n + 5, n + 6, n + 4, n + 8] if n > 8 else [n + 1, n + 2]


def _with_masks(draw: Draw, logits: Array, inputs: Sequence[Array]) -> Array:
    def masked(box: Box) -> Array:
        hidden = operands.masks(draw, shape_of(box))
        for labels in inputs:  # a masked label would make the loss infinite
            if labels.dtype.kind in "iu" and labels.size * logits.shape[-1] == logits.size:
                places = cut(labels.reshape(*logits.shape[:-1], 1), (*box[:-1], range(1)))
                np.put_along_axis(hidden, places.clip(0, logits.shape[-1] - 1), False, -1)
        return np.where(hidden, -np.inf, cut(logits, box).astype(float))

    return laid_out_like(logits, masked)


def fitted(grad: Array, like: Array) -> Array:
    """The user's gradient of an output. One number fills the shape."""
    if grad.shape != like.shape and 1 != grad.size != like.size:
        raise InputError(f"grad has shape {grad.shape}, and its output has {like.shape}")
    grad = grad if grad.dtype == like.dtype else to_format(grad, of(like.dtype))
    grad = (
        grad.reshape(like.shape) if grad.size == like.size else np.broadcast_to(grad.reshape(()), like.shape)
    )
    return np.require(grad, like.dtype, ["C", "W"])


def _direction(draw: Draw, pattern: Pattern | None, given: Iterator[Array], like: Array) -> Array:
    """A tangent or a gradient: the user's next one, or a new one."""
    if (own := next(given, None) if draw.mode == "vjp" else None) is not None:
        return fitted(own, like)

    def block(box: Box) -> Array:
        noise = normal(draw, shape_of(box))
        if like.size == 1:  # that of a loss is never near 1, which a kernel could ignore
            noise = 0.25 + abs(noise) / 8
        elif pattern and like.size:
            noise = pattern(draw, noise)
        return noise.astype(like.dtype)

    return in_rows(block, like.shape or (1,)).reshape(like.shape)
