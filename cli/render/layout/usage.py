"""`--help` on any terminal. Click's own takes 50 columns at least, and breaks an option at its hyphens."""

import shutil
from collections.abc import Iterable

import click

from .page import Page


class Formatter(click.HelpFormatter):
    def _write(self, text: str, first: str, hang: int) -> None:
        page = Page(min(shutil.get_terminal_size().columns, 80) - 1)
        self.write("\n".join(page.wrap(text, first, hang)) + "\n")

    def write_usage(self, prog: str, args: str = "", prefix: str | None = None) -> None:
        self._write(f"{prog} {args}", "Usage: ", 7)

    def write_text(self, text: str) -> None:
        indent = " " * self.current_indent
        for number, paragraph in enumerate(text.strip("\n").split("\n\n")):
            self.write("\n" * bool(number))
            if paragraph.startswith("\b\n"):  # examples, to be copied
                self.write("".join(f"{indent}{line}\n" for line in paragraph.split("\n")[1:]))
            else:
                self._write(" ".join(paragraph.split()), indent, len(indent))

    def write_dl(self, rows: Iterable[tuple[str, str]], col_max: int = 30, col_spacing: int = 2) -> None:
        rows, indent = list(rows), " " * self.current_indent
        longest = min(max(len(term) for term, _ in rows), col_max)
        beside = shutil.get_terminal_size().columns - longest >= 32
        column = len(indent) + (longest + col_spacing if beside else 4)
        for term, text in rows:
            if not beside or len(term) > longest:
                self._write(term, indent, column)
                term = ""
            if text or term:
                self._write(" ".join(text.split("\n")), (indent + term).ljust(column), column)


class Context(click.Context):
    formatter_class = Formatter
