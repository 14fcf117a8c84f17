"""The `lastbit` command: its table of subcommands, and how every run ends."""

import io
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

import click
from click.shell_completion import CompletionItem

from ..checks.isolation.garbage import collect_seldom
from ..core.errors import InputError, InternalError, unknown
from .render.layout.page import for_standard_error
from .render.layout.usage import Context
from .render.status import BAD_INPUT, INTERNAL, INTERRUPTED, PIPE_CLOSED
from .render.text import printable

# Each command is the attribute `command` of its module, which is imported only when it is run.
# It returns its exit status, or None for 0.
COMMANDS = {
    "ops": "List the ops, their dtypes and their error budgets.",
    "run": "Run one op, and show its error against the exact value.",
    "check": "Check ops and their derivatives on generated inputs.",
    "audit": "Judge every operator that a PyTorch model runs.",
    "validate": "Check the cases in YAML files.",
    "bench": "Measure throughput, alone or against other libraries.",
    "compare": "List what became less accurate between two reports.",
    "report": "Render stored reports, and merge shards.",
    "export": "Write inputs for a kernel that runs elsewhere.",
    "judge": "Judge the outputs that such a kernel wrote.",
    "ptx": "Print the PTX of an op's CUDA kernel.",
    "schema": "Print the JSON Schema of reports or of case files.",
}
_STATUSES = {
    "0": "all passed",
    "1": "a check failed, was inconclusive or regressed, or the kernel raised",
    "2": "bad usage or input, or a file could not be read or written",
    "3": "an internal error",
}


class Commands(click.Group):
    context_class = Context

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(str(unknown("command", cmd_name, COMMANDS)))
        found: click.Command = import_module(f".commands.{cmd_name}", __package__).command
        found.context_class = Context
        return found

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))
        with formatter.section("Exit status"):
            formatter.write_dl(list(_STATUSES.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [CompletionItem(n, help=h) for n, h in COMMANDS.items() if n.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lastbit", message="lastbit %(version)s")
def lastbit() -> None:
    """How wrong is a tensor kernel, in ulps, on which input, and why?

    \b
    Examples:
      lastbit run div 1 3 --dtype bf16
      lastbit check div --impl kernel.py:divide --dtype float32
    """


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line, and give its exit status."""
    if argv is None:
        collect_seldom()
    # `Group.main` is passed by: it would turn Ctrl-C and a closed pipe into a silent status 1.
    if "_LASTBIT_COMPLETE" in os.environ:
        lastbit.main(prog_name="lastbit")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except click.ClickException as error:
        error.show(text := io.StringIO())
        click.echo(for_standard_error(text.getvalue().rstrip()), err=True)
        return BAD_INPUT
    except InputError as error:
        return _end(BAD_INPUT, f"error: {error}", error)
    except KeyboardInterrupt as error:
        return _end(INTERRUPTED, "interrupted before it finished", error)
    except BrokenPipeError as error:
        return _end(PIPE_CLOSED, "the output was closed before all of it was written", error)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _end(BAD_INPUT, f"error: {place}{error.strerror or error}", error)
    except MemoryError as error:
        return _end(BAD_INPUT, f"error: out of memory. {error}", error)
    except InternalError as error:
        return _end(INTERNAL, f"internal error, so no verdict can be trusted: {error}", error)
    except Exception as error:
        return _end(INTERNAL, f"internal error; please report it:\n{traceback.format_exc()}", error)


def _run(args: list[str]) -> int:
    try:
        with lastbit.make_context("lastbit", list(args), obj=args) as ctx:
            status = lastbit.invoke(ctx)
    except click.exceptions.Exit as done:
        status = done.exit_code
    sys.stdout.flush()
    return int(status or 0)


def _end(status: int, message: str, error: BaseException) -> int:
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again as it exits, and print a traceback
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    lines = [f"lastbit: {message.rstrip()}", *getattr(error, "__notes__", ())]
    with suppress(OSError):
        text = printable("\n".join(lines), lines=True)  # an internal error is to be pasted as it is
        click.echo(text if status == INTERNAL else for_standard_error(text), err=True)
    return status
