"""One given call, with each of its first elements beside the exact value: what `lastbit run` shows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial

import numpy as np

from ...core.call import Array, Call, Outputs
from ...core.formats import F64, of
from ...core.ops import SIGNATURES
from ...oracles.numbers.exact import Exact
from ...oracles.ops import ORACLES
from ..driver import drive
from ..implementation import Implementation
from ..io.stored import hex_words
from ..io.text import show_words
from ..job import Given, Job
from ..results import Result, Value, Witness
from ..settings import Settings
from ..standards import judge_for
from ..witness import exact_value, first_witnesses


@dataclass
class Run:
    call: Call
    result: Result
    # By name, the arrays that the result covers. There are none if the implementation gave none.
    arrays: dict[str, Array] = field(default_factory=dict)
    witnesses: dict[str, list[Witness]] = field(default_factory=dict)

    def elements(self) -> Iterator[tuple[list[int], Witness]]:
        """Each witness with its place in this call's output; its own `index` is one in its small call."""
        for name, found in self.witnesses.items():
            for flat, witness in enumerate(found):
                yield [int(i) for i in np.unravel_index(flat, self.arrays[name].shape)], witness


def run_shown(impl: Implementation, call: Call, settings: Settings, limit: int) -> Iterator[Run]:
    seen: list[Outputs] = []
    job = Job(impl, call.check, settings, [Given(call)], watch=lambda _, outputs: seen.append(outputs))
    names = SIGNATURES[call.op].returned(call.mode)
    for result in drive([job]):
        run = Run(call, result)
        for k in job.outputs[result.output]:
            if seen and (got := seen[0][k]) is not None:
                run.arrays[names[k]] = got
                run.witnesses[names[k]] = (
                    list(_against_reference(job, call, k, got, min(limit, got.size), bool(result.failures)))
                    if ORACLES[call.op].traced
                    else first_witnesses(judge_for(job, result.output), call, seen[0], k, limit)
                )
        yield run


def _against_reference(
    job: Job, call: Call, place: int, got: Array, count: int, failed: bool
) -> Iterator[Witness]:
    from ..like.tally import Examination, oracle_for

    if not count:
        return
    examination, fmt = Examination(oracle_for(job), call, job.allow), of(got.dtype)
    # The smallest box that starts with these elements.
    last = np.unravel_index(count - 1, got.shape)
    box = tuple(range(n if any(last[:axis]) else last[axis] + 1) for axis, n in enumerate(got.shape))
    # The result's own figures come from the quick analysis unless that failed, and these must agree.
    marked = partial(examination.examiner.marks, list(examination.roots).index(place), got, box)
    marks = marked(careful=failed)
    if not failed and (marks.share > 1).any():
        marks = marked(careful=True)
    columns = marks.exact, marks.limit, marks.share, marks.ulps, marks.error
    rows = zip(got.flat[:count], *(x.reshape(-1)[:count].tolist() for x in columns), strict=True)
    for element, exact, limit, share, ulps, error in rows:
        words, judged = hex_words(np.asarray(element)), share >= 0
        # The error holds the second word of a float64's exact value.
        value = Fraction(element) - Fraction(error) if fmt is F64 and 0 <= ulps < 2**20 else exact
        yield Witness(
            output=SIGNATURES[call.op].returned(call.mode)[place],
            index=[],
            inputs={},
            got=Value(show_words(words, fmt)[0], words),
            exact=exact_value(
                (Exact.of(value) if fmt.floating else int(np.nan_to_num(exact, posinf=0, neginf=0)),), fmt
            ),
            ulp=ulps if ulps >= 0 else None,
            failed=share > 1,
            share=min(share, 2.0**100) if judged else None,  # JSON has no infinity
            allowance=limit if judged else None,
        )
