"""The search for the worst input: keep halving the boxes of bit patterns that show the largest error."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from time import perf_counter

import numpy as np

from ..core.call import Array
from ..oracles.elementwise import Elementwise
from ..oracles.inputs.draw import Draw, from_ordinal, join, ordinal_range
from ..oracles.ops import ORACLES
from .guard import run_guarded
from .job import Block, Job
from .plan import draw
from .results import Outcome
from .run import Talliers, attempt, run_block
from .settings import Settings

_BOXES = 512  # tried in a round
_TRIES = 512  # in each box
_SURVEY = 16  # rounds that cover all inputs evenly, before the halving starts
_KEPT = 2**16
_FIRST_BLOCK = 2**32  # past any block of an input class, so that the two never share inputs


class Boxes:
    """Ranges of ordinals, one for each component of each input, with the largest error seen in them."""

    def __init__(self, first: int, last: int, sides: int, boxes: int) -> None:
        self.low = np.full((1, sides), first, np.int64)
        self.width = np.full((1, sides), last - first + 1, np.uint64)
        while len(self.low) < boxes and (self.width > 1).any():
            self.low, self.width = _halved(self.low, self.width)
        self.error = np.full(len(self.low), np.inf)  # those not yet tried come first

    def take(self) -> tuple[Array, Array]:
        """The most promising boxes, halved unless they are new."""
        order = np.argsort(-self.error, kind="stable")[:_KEPT]
        fresh = int(np.isinf(self.error).sum())
        best, rest = np.split(order, [min(fresh, _BOXES) or _BOXES // 2])
        taken = self.low[best], self.width[best]
        self.low, self.width, self.error = self.low[rest], self.width[rest], self.error[rest]
        return taken if fresh else _halved(*taken)

    def put(self, low: Array, width: Array, error: Array) -> None:
        more = width.astype(float).prod(1) > _TRIES  # the others have been tried in full
        self.low, self.width = (
            np.concatenate([self.low, low[more]]),
            np.concatenate([self.width, width[more]]),
        )
        self.error = np.concatenate([self.error, np.minimum(error[more], 1e300)])


def _halved(low: Array, width: Array) -> tuple[Array, Array]:
    """Each box cut across its widest side."""
    half = width // 2 * (np.arange(width.shape[1]) == width.argmax(1)[:, None])
    split = half.any(1)
    lower = np.where(half > 0, half, width)[split]
    return np.concatenate([low[split], low + half.view(np.int64)]), np.concatenate([lower, width - half])


def _inside(drawn: Draw, low: Array, width: Array) -> list[Array]:
    """`_TRIES` points in each box: all of its points, if it has no more."""
    whole = (width.astype(float).prod(1) <= _TRIES)[:, None]
    sides, digits = [], np.arange(_TRIES, dtype=np.uint64)[None]
    for start, size in zip(low.T[..., None], width.T[..., None], strict=True):
        offsets = np.where(whole, digits, drawn.bits((len(low), _TRIES))) % size
        sides.append(from_ordinal((start + offsets.view(np.int64)).ravel(), drawn.fmt.part))
        digits = digits // size
    if drawn.fmt.kind == "complex":
        return [join(re, im, drawn.fmt) for re, im in zip(sides[::2], sides[1::2], strict=True)]
    return sides


def rounds(job: Job) -> Iterator[Outcome]:
    """An op that is not element-wise has no boxes to halve, and gets ever new blocks of its input classes."""
    check, settings = job.check, job.settings
    oracle, fmt = ORACLES[check.op], check.fmt
    classes = [name for name in settings.inputs if name != "edges"] or ["hard"]
    if not isinstance(oracle, Elementwise) or oracle.affords.call < _BOXES * _TRIES or settings.shapes:
        for number in count(_FIRST_BLOCK):
            yield run_block(job, Block(classes[number % len(classes)], number))
        return
    ends = ordinal_range(settings.range or (-fmt.largest, fmt.largest), fmt.part)
    boxes = Boxes(*ends, oracle.arity * (fmt.bits // fmt.part.bits), _SURVEY * _BOXES)

    def try_boxes(talliers: Talliers, number: int, low: Array, width: Array) -> None:
        drawn = replace(draw(check, settings, Block("typical", number)), range=None)
        call = drawn.call(_inside(drawn, low, width), params=oracle.scalar_params(check.params))
        errors = np.zeros(len(call.inputs[0]))
        talliers.add(call, run_guarded(job, call), errors)
        boxes.put(low, width, errors.reshape(len(low), _TRIES).max(1))

    for number in count(_FIRST_BLOCK):
        low, width = boxes.take()
        if not len(low):
            return
        talliers = Talliers(job, number)
        yield attempt(talliers, partial(try_boxes, talliers, number, low, width))
        if number % 8 == 7:
            usual = replace(job, settings=replace(settings, samples=Settings.samples))
            yield run_block(usual, Block("hard", number))


def search(job: Job) -> Iterator[tuple[float, Outcome]]:
    """Each round's outcome, with the share of the time that is used up."""
    assert job.settings.search
    start = perf_counter()
    for outcome in rounds(job):
        share = min((perf_counter() - start) / job.settings.search, 1)
        yield share, outcome
        if share == 1:
            return
