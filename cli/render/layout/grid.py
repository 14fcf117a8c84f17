"""A sheet as lines of a page, in the first of these forms that fits.

1. A table, whose prose and long headings wrap.
2. The same, with the cells that name a row on a line above it.
3. That, without the spare columns.
4. Each row as a list of its cells, each after its heading.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from ..sheet import SAME, Cell, Sheet
from .page import Page, cells

Line = list[Cell]
_INDENT = 2
_HEADING, _NAMES = 18, 12  # the least widths to which a heading and a list of names are wrapped
_SHORT = 24  # cells up to this long share a line, in a list


def laid_out(sheet: Sheet, page: Page, rule: str) -> tuple[list[Line], list[str]]:
    """The lines, and the headings of the columns that were left out."""
    for lifted, dropped in _forms(sheet):
        for gap in (2, 1) if len(sheet.right) > 6 else (2,):  # so that nine dtypes fit 80 columns
            if lines := _table(sheet, page, rule, lifted, dropped, gap):
                return lines, dropped
    return list(_lists(sheet, page)), []


def _forms(sheet: Sheet) -> Iterator[tuple[int, list[str]]]:
    yield from ((lifted, []) for lifted in range(sheet.keys + 1))
    yield from ((sheet.keys, list(sheet.spare[: k + 1])) for k in range(len(sheet.spare)))


def _size(text: str, page: Page) -> int:
    return max(cells(page.shown(line)) for line in text.split("\n"))


def _widths(sheet: Sheet, page: Page, kept: Sequence[int], room: int) -> list[int] | None:
    """The widest column that may wrap gives way first."""
    widths, least = [], []
    for k in kept:
        name = (sheet.left + sheet.right)[k]
        size = max((_size(row[k].text, page) for row in sheet.rows), default=0)
        widths.append(max(size, _size(name, page)))
        if k < len(sheet.left) and name in sheet.prose:
            least.append(max(page.width // 3, 20) if name == sheet.prose[0] else _NAMES)
        else:
            least.append(max(size, _HEADING))
    widths = [min(width, max(room, floor)) for width, floor in zip(widths, least, strict=True)]
    while sum(widths) > room:
        if not (able := [k for k, width in enumerate(widths) if width > least[k]]):
            return None
        widths[max(able, key=widths.__getitem__)] -= 1
    return widths


def _names(sheet: Sheet, count: int) -> Iterator[str]:
    """For each row, its first cells as one text."""
    above = [""] * count
    for row in sheet.rows:
        above = [old if cell is SAME else cell.text for old, cell in zip(above, row, strict=False)]
        yield ", ".join(line.strip() for text in above for line in text.split("\n") if line.strip())


def _table(
    sheet: Sheet, page: Page, rule: str, lifted: int, dropped: list[str], gap: int
) -> list[Line] | None:
    headings = sheet.left + sheet.right
    kept = [k for k, name in enumerate(headings) if k >= lifted and name not in dropped]
    indent = _INDENT * bool(lifted)
    around = indent + gap * (len(kept) - 1)
    if not kept or not (widths := _widths(sheet, page, kept, page.width - around)):
        return None

    def lines_of(row: Sequence[Cell]) -> Iterator[Line]:
        columns = [
            _wrapped(row[k].text, Page(n, page.encoding), _INDENT * (headings[k] in sheet.prose[:1]))
            for k, n in zip(kept, widths, strict=True)
        ]
        for texts in zip_longest(*columns, fillvalue=""):
            line: Line = []
            for k, width, text in zip(kept, widths, texts, strict=True):
                fill = " " * (width - cells(text))
                line.append(Cell(" " * (gap if line else indent)))
                line.append(Cell(text + fill if k < len(sheet.left) else fill + text, row[k].tone))
            yield line

    total, above = around + sum(widths), ""
    lines = [*lines_of([Cell(name) for name in headings]), [Cell(rule * total)]]
    for name, row in zip(_names(sheet, lifted), sheet.rows, strict=True):
        lines += [[Cell(line)] for line in page.wrap(name, hang=4)] if name != above else []
        lines += lines_of(row)
        above = name
    # A number that is wider than its column has pushed the others aside.
    return None if any(line[1:] and sum(cells(c.text) for c in line) > total for line in lines) else lines


def _wrapped(text: str, column: Page, hang: int) -> list[str]:
    """A cell that fits keeps its last space, which stands where others have a mark."""
    return [
        part
        for line in map(column.shown, text.split("\n"))
        for part in ([line] if cells(line) <= column.width else column.wrap(line, hang=hang))
    ]


def _lists(sheet: Sheet, page: Page) -> Iterator[Line]:
    above, headings = "", (sheet.left + sheet.right)[sheet.keys :]
    for name, row in zip(_names(sheet, sheet.keys), sheet.rows, strict=True):
        yield from ([Cell(line)] for line in (page.wrap(name, hang=4) if name != above else ()))
        above, texts, prose = name, list[str](), list[str]()
        for heading, cell in zip(headings, row[sheet.keys :], strict=True):
            if (text := " ".join(cell.text.split())) and heading in sheet.prose[:1]:
                prose.append(text)
            elif text:
                texts.append(f"{heading.strip()} {text}")
        if texts and max(map(len, texts)) <= _SHORT:
            texts = ["; ".join(texts)]
        tone = next((cell.tone for cell in row if cell.text and cell.tone not in (None, "pass")), None)
        for text in texts + prose:
            yield from ([Cell(line, tone)] for line in page.wrap(text, " " * _INDENT, 2 * _INDENT))
