"""What a report comes to: its exit status, and the findings and closing lines that every format shows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ...checks.reports.coverage import BAD
from ...checks.reports.report import Change, Report
from ...checks.results import Result
from ...checks.settings import Settings
from . import audit, bench_table
from .failure import change_finding, coverage, finding_of, headline, subject
from .layout.finding import Finding
from .layout.page import Command, Page
from .repeats import also_rows, faults, told_once
from .status import BAD_INPUT, FAILED
from .tables import totals
from .text import counted, printable

MEND = "Mend the kernel, or leave the check out with --dtype, --mode or --param; then renew the baseline."
_ORDER = (
    "regressed",
    "not covered",
    "loosened",
    "not comparable",
    "vanished",
    "appeared",
    "tightened",
    "improved",
)
_ADVICE = {
    "not covered": ["The gate could not see this kernel get worse, so this is no known failure.", MEND],
    "loosened": ["If that is meant, renew the baseline."],
    "not comparable": ["Run the gate as the baseline was made, or renew it from a kernel that you trust."],
}


def _of_the_run(change: Change) -> bool:
    """Whether it is likely to be the same in many checks, and so is told once."""
    return bool(change.topic) or change.kind == "not comparable"


def _same_in(subjects: list[str]) -> list[str]:
    names = "; ".join(subjects[:3]) + ("; ..." if subjects[3:] else "")
    return [f"The same in {counted(len(subjects), 'more check')}: {names}"] if subjects else []


def assertion_text(wrong: Sequence[Result], settings: Settings) -> str:
    """The message of the Python API's error. It fits 80 columns beside pytest's margin."""
    page, name, texts = Page(72), "AssertionError: ", list[str]()
    for finding in told_once(wrong, lambda result: finding_of(result, None, settings), verbose=False):
        texts.append("\n".join([finding.heading(page, "" if texts else name), *finding.body(page)]))
    return "\n\n".join(texts).removeprefix(name)


class Summary:
    """One report, as a reader needs it."""

    def __init__(self, report: Report) -> None:
        self.report, self.settings = report, report.options.settings()
        self.changes = report.comparison.changes if report.comparison else []

    @cached_property
    def unmet(self) -> list[int]:
        """The places of the skipped results that leave unchecked something that the user named."""
        if self.report.shard or not self.report.named:
            return []

        def request(result: Result) -> tuple[object, ...]:
            return result.impl, *(getattr(result, key) for key in self.report.named)

        met = {request(result) for result in self.report.results if result.verdict != "skipped"}
        return [place for place, result in enumerate(self.report.results) if request(result) not in met]

    @cached_property
    def failing(self) -> set[int]:
        """The places of the results that fail the run."""
        comparison = self.report.comparison
        if comparison is None:
            bad = {place for place, result in enumerate(self.report.results) if self._fails(result)}
        else:
            bad = {
                c.place for c in self.changes if c.fails and c.place is not None and not comparison.accepted
            }
        return bad | set(self.unmet)

    def _fails(self, result: Result) -> bool:
        # One shard may hold too few inputs to decide a check; the merged report does that.
        partial = self.report.shard and result.verdict == "inconclusive" and not result.unsettled
        return result.verdict in BAD and not partial

    @cached_property
    def known(self) -> list[int]:
        """The places of the failures that the older report already has."""
        results = self.report.results if self.report.comparison else []
        return [place for place, r in enumerate(results) if r.verdict in BAD and place not in self.failing]

    @cached_property
    def empty(self) -> bool:
        if self.report.speed and not self.report.results:  # a benchmark of built-in ops checks nothing
            return False
        return not self.report.shard and all(result.verdict == "skipped" for result in self.report.results)

    @cached_property
    def status(self) -> int:
        if self.report.problems:
            return BAD_INPUT
        if self.report.comparison and self.report.comparison.fails:
            return FAILED
        if self.empty and not (self.unmet and {"dtype", "mode"} & set(self.report.named)):
            return BAD_INPUT
        return FAILED if self.failing or (self.report.speed and self.report.speed.fails) else 0

    def _options(self, result: Result) -> list[str] | None:
        """Those that name its kernel. Against a reference, None would mean a call from Python."""
        if result.audit:  # a saved call of an operator replays alone, and a module's is not saved
            return None if result.op == result.audit.module else []
        return self.report.implementations.get(result.impl, [] if result.measure == "allowance" else None)

    def finding_of(self, result: Result) -> Finding:
        return finding_of(result, self._options(result), self.settings)

    def finding_of_change(self, change: Change) -> Finding:
        result = None if change.place is None else self.report.results[change.place]
        return change_finding(change, result, self._options(result) if result else None, self.settings)

    def advice(self, change: Change) -> list[str]:
        """What to do about a change."""
        accepted = self.report.comparison and self.report.comparison.accepted
        return [] if accepted else _ADVICE.get(change.label, [])

    def failures(self, verbose: bool) -> Iterator[Finding]:
        """Each failure that fails the run, unless a change already shows it. One fault is told once."""
        shown = {change.place for change in self.changes if change.witness or change.kind == "vanished"}
        bad = [self.report.results[place] for place in sorted(self.failing - shown)]
        for finding in told_once((r for r in bad if r.verdict != "pass"), self.finding_of, verbose):
            if finding.tone == "skipped":
                finding.tone, finding.advice = "fail", ["This was asked for by name, so the run fails."]
            yield finding
        yield from bench_table.findings(self.report.speed)

    def known_failures(self, verbose: bool) -> Iterator[Finding]:
        for place in self.known:
            result = self.report.results[place]
            count = f": {result.failures:,} of {result.count:,} wrong" if result.failures else ""
            own = self.finding_of(result) if verbose else Finding(headline(result) + count, result.verdict)
            yield replace(own, head=f"KNOWN {own.head}", tone="inconclusive")

    def differences(self, verbose: bool) -> Iterator[Finding]:
        """The changes, those that fail first. A result's classes are told together, with one input."""
        groups: dict[object, list[Change]] = defaultdict(list)
        for c in sorted(self.changes, key=lambda c: (not c.fails, _ORDER.index(c.label))):
            groups[c.fails, c.label, tuple(c.reasons) if _of_the_run(c) else (c.place, subject(c))].append(c)
        wrong = filter(None, (self._newly_wrong(changes[0]) for changes in groups.values()))
        repeats = {id(first): rest for first, *rest in faults(wrong, verbose)}
        for changes in groups.values():
            if _of_the_run(first := changes[0]):
                _, *others = {(c.place, subject(c)): subject(c) for c in changes}.values()
                finding = self.finding_of_change(replace(first, inputs=None))
                yield replace(finding, advice=_same_in(others) + self.advice(first))
            elif (result := self._newly_wrong(first)) is None:
                yield self._together(changes, verbose)
            elif id(result) in repeats:
                finding = self._together(changes, verbose)
                yield replace(finding, rows=finding.rows + also_rows(result, repeats[id(result)]))

    def _newly_wrong(self, change: Change) -> Result | None:
        """The result that regressed, if it has wrong elements, whose fault others may share."""
        if change.label != "regressed" or not change.fails or change.place is None or _of_the_run(change):
            return None
        result = self.report.results[change.place]
        return result if result.failures and not result.audit else None

    def _together(self, changes: list[Change], verbose: bool) -> Finding:
        best = max(changes, key=lambda c: c.witness.badness if c.witness else (False, -2.0, []))
        parts = [c if verbose else replace(c, witness=None) for c in changes if c is not best] + [best]
        findings = list(map(self.finding_of_change, parts))
        return replace(findings[-1], rows=[row for finding in findings for row in finding.rows])

    def closing(self) -> list[str]:
        """The last lines: the totals, the comparison and the outcome."""
        report, comparison = self.report, self.report.comparison
        lines = [f"Covered {coverage(report.results)}."] if any(r.ranks for r in report.results) else []
        lines += audit.closing(report.results) if audit.is_audit(report.results) else []
        lines += [totals(report.results)] if report.results or not report.speed else []
        lines += bench_table.closing(report)
        if report.shard:
            lines.append(
                f"This is shard {report.shard.number} of {report.shard.total}; `lastbit report` merges them."
            )
        if comparison:
            kinds = Counter(kind for kind, *_ in {(c.label, c.place, subject(c)) for c in self.changes})
            counts = [f"{n:,} {kind}" for kind, n in sorted(kinds.items())] + [
                f"{comparison.unchanged:,} unchanged"
            ]
            counts += [counted(len(self.known), "known failure")] * bool(self.known)
            counts += [f"{counted(comparison.replayed, 'worst input')} replayed"] * bool(comparison.replayed)
            if self.changes or comparison.unchanged:
                lines.append(f"Against {comparison.old}: {', '.join(counts)}")
            if comparison.slack:
                lines.append(f"Errors and their counts had a slack of {comparison.slack:g}%.")
            if comparison.varied:
                varied = counted(comparison.varied, "check")
                lines.append(f"The bits vary between calls in {varied}; the gate allowed for that noise.")
            if comparison.accepted:
                lines.append(f"The baseline {comparison.old} now holds these results.")
            elif self.changes and comparison.renew:
                lines.append(Command(f"To renew the baseline: {comparison.renew}"))
        if report.problems:
            lines.append(f"{counted(len(report.problems), 'problem')} in the input")
        elif self.empty:
            lines.append("Nothing was checked.")
        return [type(line)(printable(line)) for line in lines]
