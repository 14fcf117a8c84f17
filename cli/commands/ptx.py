"""`lastbit ptx`."""

import re

import click

from ...core.call import Mode
from ...core.errors import InputError
from .. import options


def _capability(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(?:sm_)?([0-9]{1,2})\.?([0-9])", text.strip().lower())):
        raise InputError(f"{text!r} is no architecture; write it as sm_90")
    return int(match[1]), int(match[2])


@click.command()
@options.op
@options.dtype
@options.mode
@options.param
@click.option(
    "--arch",
    default="sm_90",
    callback=options.reading(_capability),
    metavar="SM",
    help="The GPU architecture.",
    show_default=True,
)
def command(
    op: str, dtypes: tuple[str, ...], modes: tuple[Mode, ...], params: dict[str, str], arch: tuple[int, int]
) -> None:
    """Print the PTX of the kernels that an op launches. It needs the cuda extra, and no GPU.

    The defaults are float32, the forward mode and the op's default params.

    \b
    Example:
      lastbit ptx div_approx --dtype f16
    """
    from ...checks.adapters.engine import Engine
    from ...checks.adapters.programs import programs_of
    from ...checks.job import Block, Job
    from ...checks.plan import generated_calls, plan
    from ...checks.settings import Settings
    from ...core.ops import SIGNATURES
    from ...core.targets.ptx import ptx

    for check in plan([op], dtypes or ["float32"], modes or ["forward"], SIGNATURES[op].read_params(params)):
        if missing := Job(Engine(), check, Settings()).skipped():
            raise InputError(missing)
        # The first generated call is a plain one, on contiguous arrays.
        found = programs_of(next(generated_calls(check, Settings(samples=4096), Block("typical", 0))))
        if not found:
            click.echo(f"// {check.op} {check.mode} {check.fmt} launches no kernel")
        for program in found:
            click.echo(f"// {program.name}\n{ptx(program, arch)}\n")
