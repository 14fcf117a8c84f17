"""A table as plain cells, which the terminal, Markdown and HTML each show in their own way."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from ...checks.results import Result, Verdict
from .text import printable

K = TypeVar("K", bound=Hashable)


@dataclass
class Cell:
    text: str
    tone: Verdict | None = None


SAME = Cell("")  # a blank cell that stands for the one above it


@dataclass
class Sheet:
    title: str
    left: list[str]  # the headings of the left-aligned columns, which come first
    right: list[str]
    rows: list[list[Cell]] = field(default_factory=list)
    note: str = ""
    # For a narrow terminal.
    keys: int = 1  # how many of the first columns name a row, and may stand on a line above it
    prose: tuple[str, ...] = ()  # the columns that may wrap, the main one first
    spare: tuple[str, ...] = ()  # those that may be left out, in that order

    def add(self, *cells: str | Cell) -> None:
        self.rows.append([cell if isinstance(cell, Cell) else Cell(printable(cell)) for cell in cells])


def grouped(results: Iterable[Result], key: Callable[[Result], K]) -> dict[K, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups


def largest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)
