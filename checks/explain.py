"""Explaining: a job's outcomes become a verdict on each output, and a failure gets its causes."""

from collections.abc import Iterable

from ..core.call import Budget
from ..core.ops import SIGNATURES
from ..oracles.conventions import STOCHASTIC
from ..oracles.ops import ORACLES
from .job import Job
from .results import Outcome, Problem, Result, Tally, Verdict
from .standards import standard

_NO_BUDGET = Budget(0, "flat", "")


def explain(job: Job, outcomes: Iterable[tuple[str, Outcome]]) -> list[Result]:
    """`outcomes` come with their input class, and are read up to the first problem."""
    classes: dict[str, dict[str, Tally]] = {output: {} for output in job.outputs}
    problem, seconds = None, 0.0
    for name, outcome in outcomes:
        seconds += outcome.seconds
        for output, tally in outcome.tallies.items():
            classes[output].setdefault(name, Tally()).merge(tally)
        if problem := outcome.problem:
            break
    results = [_result(job, output, classes[output], problem, seconds / len(classes)) for output in classes]
    for result in results:
        if not problem and not ORACLES[result.op].traced:
            _look_into(job, result)
        if ORACLES[result.op].traced:
            from .like.diagnose import look_into

            look_into(job, result)
        elif result.failures:
            from .diagnosis.diagnose import diagnose  # late, since most runs never need it

            diagnose(job, result)
        if result.verdict == "fail" and not result.passes_with:
            from .diagnosis.remedies import rounds_stochastically

            result.passes_with = [STOCHASTIC] * rounds_stochastically(job, result)
    return results


def verdict_of(total: Tally, generated: bool) -> tuple[Verdict, str | None]:
    if total.failures:
        return "fail", None
    if total.bias and total.bias.fails:
        return "fail", "it does not round to nearest, and its rounding is biased"
    if total.unsettled:
        return "inconclusive", f"{total.unsettled:,} elements are still open at mpmath's highest precision"
    if generated and not total.count:
        return "inconclusive", "no element could be judged"
    if generated and total.nonzero and not total.decisive:
        return "inconclusive", "the budget is so loose that a result of all zeros would pass"
    if total.bias and total.bias.untested:
        return "inconclusive", "it does not round to nearest, and too few elements could be tested for bias"
    return "pass", None


def _result(
    job: Job, output: str, classes: dict[str, Tally], problem: Problem | None, seconds: float
) -> Result:
    check, total = job.check, Tally()
    for tally in classes.values():
        total.merge(tally)
    generated = not classes or not classes.keys() <= {"given", "replay"}
    if ORACLES[check.op].traced and classes:  # given inputs too must show something, unless they are empty
        generated = total.count + total.unspecified > 0 or bool(total.refused)
    verdict, message = (problem.verdict, problem.message) if problem else verdict_of(total, generated)
    if total.failures and verdict in ("skipped", "inconclusive"):
        verdict = "fail"
    biased = bool(total.bias and total.bias.fails and not total.failures)
    defined = check.fmt in SIGNATURES[check.op].formats
    budget = standard(job, output, job.allow).budget if defined else _NO_BUDGET
    return Result(
        **vars(total),
        op=check.op,
        dtype=check.fmt.name,
        mode=check.mode,
        output=output,
        params=dict(check.params),
        every_axis=check.every_axis,
        impl=job.impl.name,
        target=job.impl.target,
        conventions=sorted(job.allow),
        verdict=verdict,
        measure=budget.measure,
        budget=float(budget.ulps),
        reason=budget.reason,
        classes=classes,
        causes=[problem.cause] if problem and problem.cause else ["biased-rounding"] * biased,
        message=message,
        seconds=seconds,
    )


def _look_into(job: Job, result: Result) -> None:
    """Add what changes no verdict."""
    if "search" in result.classes:
        result.message = (
            result.message or "a search tries only some inputs: its largest error is a lower bound"
        )
    if "given" in result.classes:
        remarks = (ORACLES[result.op].remark(one.call, result.target) for one in job.given)
        result.message = result.message or next(filter(None, remarks), None)
    if "typical" in result.classes and result.mode != "forward" and not job.given:
        from .diagnosis.consistency import consistency

        result.consistency = consistency(job)
