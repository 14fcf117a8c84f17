"""A report as JUnit XML: a suite for each op, and a test case for each result."""

from collections import defaultdict
from dataclasses import replace
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ....checks.reports.report import Change, last_line
from ....checks.results import Result
from .. import bench_table
from ..failure import subject
from ..like import share_text
from ..text import printable, ulps
from ..verdict import Summary


def _summary(result: Result) -> str:
    if result.failures:
        mean = "" if result.mean_ulp is None else f", mean {ulps(result.mean_ulp)}"
        wrong = f"{result.failures:,} of {result.count:,} wrong"
        if result.max_share is not None:
            return "; ".join([wrong, f"largest error {share_text(result.max_share)}", *result.explanations])
        return f"{wrong}; largest error {ulps(result.max_ulp)} ulp{mean}"
    return last_line(result.message) or result.verdict


def _mark(case: Element, tag: str, message: str, text: str = "") -> None:
    # XML 1.0 cannot hold most control characters, even escaped.
    SubElement(case, tag, message=printable(message)).text = printable(text, lines=True)


def _count(element: Element) -> None:
    cases = list(element.iter("testcase"))
    element.set("tests", str(len(cases)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        element.set(attribute, str(sum(case.find(tag) is not None for case in cases)))
    element.set("time", f"{sum(float(case.get('time', 0)) for case in cases):.3f}")


def to_junit(summary: Summary) -> str:
    """A test fails here exactly where it fails the run. A known failure shows as skipped."""
    report, comparison = summary.report, summary.report.comparison
    root = Element("testsuites", name="lastbit")
    suites: dict[str, Element] = {}

    def case(suite: str, name: str, impl: str = "lastbit", seconds: float = 0) -> Element:
        suite = printable(suite)
        if suite not in suites:
            suites[suite] = SubElement(root, "testsuite", name=suite)
        return SubElement(
            suites[suite], "testcase", classname=printable(impl), name=name, time=f"{seconds:.3f}"
        )

    changes: dict[int | None, list[Change]] = defaultdict(list)
    for change in summary.changes:
        if change.fails and comparison and not comparison.accepted:
            changes[change.place].append(change)
    known = set(summary.known)
    for place, result in enumerate(report.results):
        test = case(result.op, subject(result), result.impl, result.seconds)
        if place in summary.failing:
            mine = changes[place]
            message = f"{mine[0].label}: {'; '.join(mine[0].reasons)}" if mine else _summary(result)
            # Inputs that differ do so in every class, which is said once.
            told = dict.fromkeys(
                replace(
                    summary.finding_of_change(replace(c, inputs=None) if c.kind == "not comparable" else c),
                    advice=summary.advice(c),
                ).text()
                for c in mine
            )
            text = "\n\n".join([*told, summary.finding_of(result).text()])
            _mark(test, "error" if result.verdict == "error" else "failure", message, text)
        elif place in known:
            _mark(test, "skipped", f"known failure: {_summary(result)}", summary.finding_of(result).text())
        elif result.verdict != "pass":
            _mark(test, "skipped", _summary(result))
    for change in changes[None]:
        _mark(
            case(change.op, subject(change)), "failure", change.kind, summary.finding_of_change(change).text()
        )
    for rate in comparison.rates if comparison and not comparison.accepted else ():
        if rate.fails:
            _mark(case(rate.op, "throughput", rate.impl), "failure", f"{1 - rate.new / rate.old:.0%} slower")
    for op, name, impl, fault in bench_table.cases(report.speed):
        test = case(op, printable(name), impl)
        if fault:
            _mark(test, "failure", last_line(fault), fault)
    for number, problem in enumerate(report.problems or ["nothing was checked"] * summary.empty, 1):
        _mark(case("input", f"problem {number}"), "error", problem.partition("\n")[0], problem)
    for element in (root, *suites.values()):
        _count(element)
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, encoding="unicode") + "\n"
