"""The terminal: reports on standard output, and progress on standard error."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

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


def table(*left: str, right: tuple[str, ...] = ()) -> Table:
    """A table in the house style, with its left-aligned columns and then its right-aligned ones."""
    columns = [Column(name, overflow="fold") for name in left]
    columns += [Column(name, justify="right", overflow="fold") for name in right]
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def note(message: str) -> None:
    """A line for the user that is no part of the report."""
    console(stderr=True).print(printable(message, lines=True), soft_wrap=True)


@contextmanager
def progress(total: float) -> Iterator[Callable[[float, str], None]]:
    """Gives `advance(done, label)`. It also tells of kernels being compiled for the first time."""
    from ...core.compile.compiler import on_compile

    live = sys.stderr.isatty()
    bar = Progress(
        TextColumn("{task.description}", markup=False, table_column=Column(width=44, no_wrap=True)),
        BarColumn(20),
        TaskProgressColumn(),
        TimeRemainingColumn(compact=True),
        console=console(stderr=True),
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
            (bar.console.print if live else note)("Compiling kernels; later runs find them in the cache.")

    on_compile.append(compiling)
    try:
        yield advance
    finally:
        on_compile.remove(compiling)
        if bar.live.is_started:
            bar.stop()
