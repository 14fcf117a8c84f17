"""Lines no wider than a page. A number is never split, and a command is never wrapped."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from ..text import printable

_NUMBER = r"[-+]?(?:0x[0-9a-f]+|\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)[a-zA-Z%]?"
# What stays together. Each is tried on the pieces that the one before left too long.
_PIECES = (
    r".+?(?:[,;:] +| +(?=\()|$)",  # a clause, or an item of a list
    r"`[^`]*`\S* *|\S+ *",  # a word, or `a quoted command`
    r"\S+ *",
    r".+?(?:[=:_]|/(?!\d)|(?<=[a-z])[.,]|$) *",  # a part of a path or of a name
    rf"(?:{_NUMBER}|.) *",
)
_CLAUSE = 24  # characters; to keep a longer one together would leave a wide gap


class Command(str):
    """Text that stays on one line, so that it can be copied."""


def cells(text: str) -> int:
    """The columns that it takes on a terminal."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # late, so that --help starts quickly

    return cell_len(text)


def _pieces(text: str, widest: int, level: int = 0) -> Iterator[str]:
    for piece in re.findall(_PIECES[level], text):
        # Of the clauses, only a short one with a figure stays whole, such as "wrong NaNs 58".
        most = widest if level else min(widest, _CLAUSE) * bool(re.search(r"\d", piece))
        if cells(piece.rstrip()) <= most or level == len(_PIECES) - 1:
            yield piece
        else:
            yield from _pieces(piece, widest, level + 1)


@dataclass(frozen=True)
class Page:
    width: int
    encoding: str = "utf-8"

    def shown(self, text: str) -> str:
        """With escapes for control characters, and for those that the encoding lacks."""
        return printable(text).encode(self.encoding, "backslashreplace").decode(self.encoding)

    def wrap(self, text: str, first: str = "", hang: int = 0) -> list[str]:
        """`first` starts the first line, and `hang` spaces each other one."""
        first, whole, text = self.shown(first), isinstance(text, Command), self.shown(text).rstrip()
        if whole or cells(first + text) <= self.width:
            return [(first + text).rstrip()]
        body = text.lstrip()
        indent = min(len(text) - len(body), self.width // 4)
        lines, hang = [first + " " * indent], hang + indent
        for piece in _pieces(body, self.width):
            size = cells(piece.rstrip())
            if cells(lines[-1]) + size > self.width:
                lines.append(" " * min(hang, self.width - size))  # a long word starts further left
            lines[-1] += piece
        return [line.rstrip() for line in lines if line.strip()]


def for_standard_error(message: str) -> str:
    """Wrapped on a terminal. In a log each line stays whole, for those who search it."""
    try:
        width = os.get_terminal_size(sys.stderr.fileno()).columns
    except (OSError, ValueError, AttributeError):
        width = 0
    page = Page(width or sys.maxsize, getattr(sys.stderr, "encoding", None) or "utf-8")
    return "\n".join(line for text in message.split("\n") for line in page.wrap(text, hang=2))
