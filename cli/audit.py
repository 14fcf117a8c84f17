"""An audit as its user holds it, from the command and from Python alike."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike, fspath
from typing import Any

from ..checks.models.audit import Audit
from ..checks.models.saving import draft_of
from ..checks.results import Result
from ..checks.settings import Settings
from .destinations import Output, prepare
from .output import deliver
from .render.console import progress
from .render.replay import save_failures

File = str | PathLike[str]


class Run:
    def __init__(self, audit: Audit) -> None:
        self._audit = audit

    @property
    def results(self) -> list[Result]:
        """One for each module, operator and direction. Failures come first, and then the largest losses."""
        return self._audit.results

    def report(self, **options: Any) -> int:
        """Prints the report, and gives the command's exit status.

        The options are the command's: json, junit, markdown, html, verbose, baseline, update_baseline, slack.
        """
        named = {key: fspath(x) if isinstance(x, PathLike) else x for key, x in options.items()}
        return self.deliver(prepare(Output(**named)))

    def deliver(self, out: Output, modes: Sequence[str] = ()) -> int:
        results = [result for result in self.results if not modes or result.mode in modes]
        return deliver(results, out, settings=self._audit.settings)

    def save_cases(self, path: File) -> None:
        """Writes failing calls of operators, shrunk, for `lastbit validate`."""
        results, settings = {(r.name, r.op, r.mode): r for r in self.results}, self._audit.settings
        drafts = (
            draft_of(own, results[own.place.name, own.op, own.place.mode], settings)
            for own in self._audit.failures
        )
        save_failures(fspath(path), [], settings, drafts)


@contextmanager
def auditing(like: Mapping[Any, Any], allow: frozenset[str], seed: int = 0) -> Iterator[Run]:
    audit = Audit(like, Settings(("given",), seed=seed, allow=allow))
    with progress(1) as advance, audit.watching(advance):
        yield Run(audit)
