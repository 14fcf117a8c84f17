"""Whether a result's figures can hold a later run to anything."""

from ..results import Result
from .report import last_line

BAD = ("fail", "inconclusive", "error")
# A baseline keeps only the message, so these words in it must tell.
_NOT_REFUSED = ("and must raise", "should have raised")


def fault_of(result: Result) -> str:
    """What went wrong that is no number, such as an exception or a changed input."""
    if result.verdict == "error":
        return last_line(result.message) or "error"
    searched = result.failures and "search" in result.classes  # its message only says that it is a bound
    return last_line(result.message) if result.verdict == "fail" and not searched else ""


def why_not_covered(result: Result) -> str:
    """Why a kernel could get worse without a change in this result; empty if it could not."""
    if result.verdict not in BAD:
        return ""
    why = last_line(result.message) or result.verdict
    # An input that must be refused is tried last, so taking it cuts nothing short.
    took_invalid = result.verdict == "fail" and any(words in why for words in _NOT_REFUSED)
    if not result.count:
        # A case that must raise has no numbers to lose.
        return "" if took_invalid and result.name is not None else f"it judged nothing: {why}"
    if result.verdict == "inconclusive":
        return "" if result.unsettled else f"it is inconclusive: {why}"
    # A given call is judged whole or not at all.
    misbehaved = fault_of(result) and not took_invalid and "given" not in result.classes
    return f"it was cut short: {why}" if misbehaved or result.verdict == "error" else ""
