"""How the standard that a result is held to differs between two reports."""

from typing import NamedTuple

from ..results import Result
from .report import Options


class Terms(NamedTuple):
    """Each change, in words."""

    loosened: list[str]
    tightened: list[str]


def changed_terms(old: Result, new: Result, was: Options, now: Options) -> Terms:
    terms = Terms([], [])
    for name in sorted({*new.conventions} - {*old.conventions}):
        terms.loosened.append(
            f"--allow {name} is new" if name in now.allow else f"the convention {name} is newly declared"
        )
    for name in sorted({*old.conventions} - {*new.conventions}):
        terms.tightened.append(f"the convention {name} no longer applies")
    if now.out_dtype and widening(new, now) not in (None, widening(old, was)):
        terms.loosened.append(f"--out-dtype {now.out_dtype} is new, so the errors are in other ulps")
    if now.max_ulp is not None and was.max_ulp is None:
        # Even a small one: it also takes the place of the limits that follow each input.
        terms.loosened.append(f"--max-ulp {now.max_ulp:g} is new, and replaces the op's own budget")
    elif new.budget != old.budget and new.measure == old.measure:
        side = terms.loosened if new.budget > old.budget else terms.tightened
        low, high = apart(old.budget, new.budget)
        side.append(f"{_whose_budget(old, new, was, now)} {low} -> {high}")
    return terms


def widening(result: Result, options: Options) -> str | None:
    return None if options.out_dtype == result.dtype else options.out_dtype


def _whose_budget(old: Result, new: Result, was: Options, now: Options) -> str:
    if was.max_ulp != now.max_ulp:
        return "--max-ulp is gone: budget" if now.max_ulp is None else "--max-ulp"
    if new.name is not None:
        return "the case's budget"
    # The engine promises more than an op's budget asks, so two implementations may have different ones.
    before, after = ((r.impl == "engine", r.target, r.conventions) for r in (old, new))
    if before != after or was.out_dtype != now.out_dtype:
        return "budget"
    return "this version of lastbit changed the budget:"


def apart(first: float, second: float) -> tuple[str, str]:
    """Both numbers, to as many digits as tell them apart."""
    digits = next((n for n in range(3, 17) if f"{first:.{n}g}" != f"{second:.{n}g}"), 17)
    return f"{first:.{digits}g}", f"{second:.{digits}g}"
