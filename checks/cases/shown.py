"""One given call, with each of its first elements beside the exact value: what `lastbit run` shows."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ...core.call import Array, Call, Outputs
from ...core.ops import SIGNATURES
from ..driver import drive
from ..implementation import Implementation
from ..job import Given, Job
from ..results import Result, Witness
from ..settings import Settings
from ..standards import judge_for
from ..witness import first_witnesses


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
        run, judge = Run(call, result), judge_for(job, result.output) if seen else None
        for k in job.outputs[result.output]:
            if judge and (got := seen[0][k]) is not None:
                run.arrays[names[k]] = got
                run.witnesses[names[k]] = first_witnesses(judge, call, seen[0], k, limit)
        yield run
