"""Running: one block's calls go through the implementation and the judge, into tallies."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from ..core.call import Array, Call, Outputs
from ..core.errors import InputError
from ..core.ops import SIGNATURES
from ..core.targets.select import machine
from ..oracles.ops import ORACLES
from .guard import SHORT, run_guarded
from .implementation import Died, Misbehaved, Raised
from .job import Block, Job
from .plan import calls
from .results import Outcome, Problem, Tally
from .standards import judge_for
from .tally import Tallier

_EXACT_UP_TO = 64  # elements in a given call; mpmath is then quicker than compiling the other tiers


class Talliers:
    """One for each of a job's outputs."""

    def __init__(self, job: Job, number: int, exactly: bool = False) -> None:
        self.each = {
            output: Tallier(judge_for(job, output), places, number, exactly)
            for output, places in job.outputs.items()
        }

    def add(self, call: Call, outputs: Outputs, errors: Array | None = None) -> None:
        for tallier in self.each.values():
            tallier.add(call, outputs, errors)

    def finish(self) -> dict[str, Tally]:
        return {output: tallier.finish() for output, tallier in self.each.items()}


def attempt(work: Callable[[], dict[str, Tally]]) -> Outcome:
    """The tallies, or what the implementation did instead of giving numbers."""
    outcome, start = Outcome(), perf_counter()
    try:
        outcome.tallies = work()
    except Raised as error:
        outcome.problem = Problem("error", str(error))
    except Misbehaved as error:
        outcome.problem = Problem("fail", str(error), error.cause)
    outcome.seconds = perf_counter() - start
    return outcome


def run_block(job: Job, block: Block) -> Outcome:
    return attempt(lambda: (_given if job.given else _generated)(job, block))


def _given(job: Job, block: Block) -> dict[str, Tally]:
    call, _, outputs = job.given[block.number]
    outputs = outputs or run_guarded(job, call)
    if job.watch:
        job.watch(call, outputs)
    size = sum(x.size for x in (*call.arrays, *outputs) if x is not None)
    talliers = Talliers(job, block.number, exactly=size <= _EXACT_UP_TO)
    talliers.add(call, outputs)
    return talliers.finish()


def _generated(job: Job, block: Block) -> dict[str, Tally]:
    impl, check, talliers = job.impl, job.check, Talliers(job, block.number)
    # Long calls stay on the GPU if the implementation takes them there and the fast tier can judge them.
    fmts = check.fmt, *SIGNATURES[check.op].out_formats(check.fmt, check.params)
    resident = impl.direct and impl.target == "cuda" and all(x.is_fast(fmts) for x in talliers.each.values())
    for call in calls(job, block, "cuda" if resident else "cpu"):
        if resident and all(x.size > SHORT and x.shape == call.inputs[0].shape for x in call.arrays):
            call = call.map(machine("cuda").put)  # type: ignore[arg-type]
        elif block.inputs == "exhaustive" and not impl.direct:  # a broadcast operand may take another path
            call = call.map(np.ravel)
        if outputs := _unless_refused(job, call):
            talliers.add(call, outputs)
    return talliers.finish()


def _unless_refused(job: Job, call: Call) -> Outputs | None:
    """An invalid call may always be refused, and must be unless a convention gives it a meaning."""
    oracle = ORACLES[call.op]
    if not oracle.invalid(call, frozenset()):
        return run_guarded(job, call)
    try:
        outputs = run_guarded(job, call)
    except Died:
        raise
    except (Raised, InputError):
        return None
    if why := oracle.invalid(call, job.allow):
        raise Misbehaved(None, why)
    return outputs
