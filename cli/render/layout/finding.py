"""A finding: a heading, and labelled rows under it."""

from dataclasses import dataclass, field

from ....checks.results import Verdict
from .page import Page

Rows = list[tuple[str, str]]
FILE = Page(100)  # for Markdown, HTML and JUnit
_LABEL = 8


@dataclass
class Finding:
    head: str
    tone: Verdict
    rows: Rows = field(default_factory=list)
    message: list[str] = field(default_factory=list)  # lines before the rows, such as a traceback
    advice: list[str] = field(default_factory=list)  # lines after them

    def heading(self, page: Page = FILE, first: str = "") -> str:
        return "\n".join(page.wrap(self.head, first, 4))

    def body(self, page: Page = FILE) -> list[str]:
        lines = [line for text in self.message for line in page.wrap(text, "  ", 4)]
        for label, text in self.rows:
            if len(label) > _LABEL:
                lines += page.wrap(f"{label} {text}", "  ", _LABEL + 3)
            else:
                lines += page.wrap(text, f"  {label:<{_LABEL}} ", _LABEL + 3)
        return lines + [line for text in self.advice for line in page.wrap(text, "  ", 2)]

    def text(self, page: Page = FILE) -> str:
        return "\n".join([self.heading(page), *self.body(page)])
