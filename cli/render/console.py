"""The terminal: reports on standard output, and progress on standard error."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column

from .layout.page import Page, for_standard_error
from .text import printable

# Work that ends sooner shows no progress. A log gets a line this often.
QUIET_SECONDS, LOG_SECONDS = 0.5, 10.0


class Terminal(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with status 1, which means that a check failed


def console(stderr: bool = False) -> Console:
    """A console on which strings are text, never markup. Users' text still goes through `printable`."""
    width = shutil.get_terminal_size().columns
    return Terminal(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def page_of(screen: Console) -> Page:
    return Page(screen.width, screen.encoding)


def say(screen: Console, text: str, style: str = "") -> None:
    """Prints a line, wrapped to the screen unless it is a `Command`."""
    screen.print("\n".join(page_of(screen).wrap(text, hang=2)), style=style, soft_wrap=True)


def note(message: str) -> None:
    """A line for the user that is no part of the report."""
    console(stderr=True).print(for_standard_error(message), soft_wrap=True)


@contextmanager
def progress(total: float) -> Iterator[Callable[[float, str], None]]:
    """Gives `advance(done, label)`. It also tells of kernels being compiled for the first time."""
    from ...core.compile.cache import cache_folder
    from ...core.compile.compiler import on_compile

    live = sys.stderr.isatty()
    screen = console(stderr=True)
    room = max(screen.width - 14, 3)  # beside the percentage and the time, which are never cut
    bar = Progress(
        TextColumn(
            "{task.description}",
            markup=False,
            table_column=Column(width=min(44, room * 2 // 3), no_wrap=True),
        ),
        BarColumn(min(20, room // 3)),
        TaskProgressColumn(),
        TimeRemainingColumn(compact=True),
        console=screen,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    task = bar.add_task("", total=total)
    due = time.monotonic() + (QUIET_SECONDS if live else LOG_SECONDS)
    compiled = False

    def advance(done: float, label: str) -> None:
        nonlocal due
        bar.update(task, completed=done, description=printable(label))
        if time.monotonic() < due:
            return
        if live:
            bar.start()
        else:
            note(f"{done / total:4.0%} {printable(label)}")
            due = time.monotonic() + LOG_SECONDS

    def compiling(kernel: str) -> None:
        nonlocal compiled
        if live:
            bar.update(task, description=f"compiling {kernel}")
            bar.start()
        if not compiled:
            compiled = True
            kept = "later runs find them in the cache" if cache_folder() else "set LASTBIT_CACHE to keep them"
            (bar.console.print if live else note)(f"Compiling kernels; {kept}.")

    on_compile.append(compiling)
    try:
        yield advance
    finally:
        on_compile.remove(compiling)
        if bar.live.is_started:
            bar.stop()
