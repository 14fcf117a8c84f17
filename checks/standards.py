"""What an implementation is held to in one result."""

from dataclasses import replace

from ..core.call import Budget
from ..oracles.conventions import INDEX_MEANINGS, STOCHASTIC
from ..oracles.judge.escalate import Criterion, Judge
from ..oracles.ops import ORACLES
from ..oracles.oracle import Standard
from .job import Job


def standard(job: Job, output: str, allow: frozenset[str]) -> Standard:
    """The user's budget if there is one, else the implementation's own promise, else the op's budget."""
    target, promise = job.impl.target, job.impl.promise(job.check)
    widened, check = job.settings.out_format, job.check
    if widened and check.mode != "vjp":  # a budget is in the ulps of the result, and so is that format's
        check = replace(check, fmt=widened)
    budget = promise or ORACLES[check.op].budget(check, output, allow, target)
    if (ulps := job.settings.max_ulp) is not None:
        return Standard(
            Budget(ulps, budget.measure, "set by the user"), allow, target, order_bound=False, widened=widened
        )
    return Standard(budget, allow, target, budget_binds_sums=promise is not None, widened=widened)


def judge_for(job: Job, output: str) -> Judge:
    """A convention is one more way to be right, unless it defines what is right."""
    check, allow = job.check, job.allow
    criteria = [Criterion(standard(job, output, allow & INDEX_MEANINGS))]
    lenient = allow - {"conjugate"}
    # A kernel that promises its own accuracy, as the engine does, is not excused a partial's overflow.
    two_step = check.mode != "forward" and ORACLES[check.op].has_partials and not job.impl.promise(check)
    if lenient - INDEX_MEANINGS or two_step:
        criteria.append(Criterion(replace(standard(job, output, lenient), two_step=two_step)))
    if "flush-subnormals" in allow:
        criteria.append(replace(criteria[-1], flushed=True))
    conjugates = "conjugate" in allow and check.mode == "vjp" and check.fmt.kind == "complex"
    return Judge(ORACLES[check.op], criteria, conjugates)


def nearest_judge(job: Job, output: str) -> Judge | None:
    """Under stochastic rounding, the judge that has every other convention."""
    settings = replace(job.settings, allow=job.settings.allow - {STOCHASTIC})
    return judge_for(replace(job, settings=settings), output) if STOCHASTIC in job.settings.allow else None
