"""A witness: one element with its exact value, and the small call that gives it, written down."""

from dataclasses import replace
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from itertools import islice
from math import isnan

import numpy as np

from ..core import formats
from ..core.call import Call, Outputs
from ..core.formats import Format
from ..core.ops import SIGNATURES
from ..oracles.judge import marks
from ..oracles.judge.element import Element, ExactMark
from ..oracles.judge.escalate import Judge
from ..oracles.numbers.exact import FAR, Exact, best_estimate
from ..oracles.numbers.rounding import round_bits
from .io.stored import call_of, hex_words, store_call
from .io.text import join_complex, show_words
from .job import Block, Job
from .plan import calls
from .results import Outcome, Source, Value, Witness


def _decimal(x: Fraction | float, digits: int) -> str:
    if isinstance(x, float):
        return f"{x:g}"
    if not Fraction(4, 2**FAR) < abs(x) < 2 ** (FAR - 2):  # beyond this the exact tier keeps only the sign
        return "0" if not x else f"{'-' if x < 0 else ''}{'huge' if abs(x) > 1 else 'tiny'}"
    context = Context(prec=digits)
    rounded = context.divide(Decimal(x.numerator), Decimal(x.denominator))
    rounded = rounded if context.flags[Inexact] else rounded.normalize(context)
    return f"{rounded:f}" if -5 <= rounded.adjusted() < digits else f"{rounded:e}".replace("e+", "e")


def exact_value(components: tuple[Exact | int, ...], fmt: Format) -> Value:
    if not fmt.floating:
        words = hex_words(np.array(components, fmt.dtype))
        return Value(show_words(words, fmt)[0], words)
    part = fmt.part
    estimates = [best_estimate(x) for x in components if isinstance(x, Exact)] or [float("nan")] * (
        fmt.bits // part.bits
    )
    texts = [_decimal(x, part.precision * 3 // 10 + 6) for x in estimates]
    if not any(isinstance(x, Exact) and x.isnan() for x in components):  # then NaN means that it is open
        texts = ["unknown" if text == "nan" else text for text in texts]
    bits = " ".join(f"{round_bits(x, part):0{part.bits // 4}x}" for x in estimates)
    return Value(join_complex(*texts) if len(texts) == 2 else texts[0], bits)


def witness(element: Element, found: ExactMark, origin: list[int]) -> Witness:
    call, op, fmt = element.call, SIGNATURES[element.call.op], formats.of(element.got.dtype)
    due, words, mark = op.due(call)[element.output], hex_words(element.got), found.mark
    assert due
    return Witness(
        output=op.returned(call.mode)[element.output],
        index=[int(i) for i in np.unravel_index(element.index, due.shape)],
        got=Value(show_words(words, fmt)[0], words),
        exact=exact_value(found.exact, fmt),
        ulp=None if isnan(mark.error) else mark.error,
        failed=bool(mark.code & marks.FAILED),
        fault=marks.fault_of(mark.code),
        origin=origin,
        **store_call(call),
    )


def sourced(outcome: Outcome, job: Job, block: Block) -> Outcome:
    """Tells each witness of a generated block how that was drawn."""
    source = Source(block.inputs, job.settings.seed, job.settings.samples)
    for tally in outcome.tallies.values():
        for found in filter(None, (tally.worst, *tally.examples.values())):
            found.source = source
    return outcome


def _met_in(job: Job, found: Witness) -> Call | None:
    """The whole call in which the job met a witness, made again."""
    if job.given or not (source := found.source):
        return job.given[found.origin[0]].call if job.given else None
    job = replace(job, settings=replace(job.settings, seed=source.seed, samples=source.samples))
    call = next(islice(calls(job, Block(source.inputs, found.origin[0])), found.origin[1], None), None)
    return call.map(np.ravel) if call and source.inputs == "exhaustive" else call


def recalled(job: Job, found: Witness) -> Call | None:
    """A witness's own call; or, if it holds only excerpts, the one in which it was met."""
    check = job.check
    return call_of(found, check.op, check.fmt.name, check.mode) if found.whole else _met_in(job, found)


def first_witnesses(judge: Judge, call: Call, outputs: Outputs, output: int, count: int) -> list[Witness]:
    """Of the first `count` elements of one returned array."""
    call, got = judge.oracle.observed(call, outputs), outputs[output]
    assert got is not None
    elements = [judge.element(call, output, index, got) for index in range(min(count, got.size))]
    return [witness(element, judge.exactly(element), [0, 0, k]) for k, element in enumerate(elements)]
