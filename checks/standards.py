"""What an implementation is held to in one result."""

from dataclasses import replace

from ..core.call import Budget
from ..oracles.judge.escalate import Criterion, Judge
from ..oracles.ops import ORACLES
from ..oracles.oracle import Standard
from .job import Job


def standard(job: Job, output: str, allow: frozenset[str]) -> Standard:
    """The user's budget if there is one, else the implementation's own promise, else the op's budget."""
    target, promise = job.impl.target, job.impl.promise(job.check)
    budget = promise or ORACLES[job.check.op].budget(job.check, output, allow, target)
    if (ulps := job.settings.max_ulp) is not None:
        return Standard(Budget(ulps, budget.measure, "set by the user"), allow, target, order_bound=False)
    return Standard(budget, allow, target, budget_binds_sums=promise is not None)


def judge_for(job: Job, output: str) -> Judge:
    """Every convention is one more way to be right, except `conjugate`, which takes the place of ours."""
    check, allow = job.check, job.allow
    criteria = [Criterion(standard(job, output, frozenset()))]
    if lenient := allow - {"conjugate"}:
        criteria.append(Criterion(standard(job, output, lenient)))
    if "flush-subnormals" in allow:
        criteria.append(replace(criteria[-1], flushed=True))
    conjugates = "conjugate" in allow and check.mode == "vjp" and check.fmt.kind == "complex"
    return Judge(ORACLES[check.op], criteria, conjugates)
