"""`lastbit audit`."""

import click

from ...checks.adapters.spec import Spec
from ...core import formats
from ...core.call import Mode, Target
from ...core.errors import InputError, InternalError
from ...core.formats import Format
from .. import like as liked
from .. import options
from ..destinations import Output


@click.command()
@click.argument("model", metavar="FILE.py[:NAME]")
@click.option(
    "--dtype", "fmt", callback=options.reading(formats.find), metavar="DTYPE", help="Convert the model."
)
@options.listed(
    "--mode",
    "modes",
    options.one_of("mode", ("forward", "vjp")),
    ("forward", "vjp"),
    metavar="MODE,...",
    help="forward, or vjp for the backward pass.  [default: both]",
)
@liked.size
@click.option(
    "--like",
    "references",
    multiple=True,
    callback=options.reading(options.read_params),
    metavar="CLASS=FILE.py:NAME",
    help="Check the modules of this class whole, against this reference.",
)
@options.seed
@options.allow
@options.target
@options.threads
@options.destination("--save-cases", "save", "Write failing calls, shrunk, as a case file.")
@options.reports_and_baseline
def command(
    model: str,
    fmt: Format | None,
    modes: tuple[Mode, ...],
    sizes: dict[str, int],
    references: dict[str, str],
    seed: int,
    allow: frozenset[str],
    target: Target,
    save: str | None,
    out: Output,
) -> int:
    """Judge every operator that a PyTorch model runs, each on the inputs that it gets.

    The file has `Model`, a module's class or a function that makes a module; `get_inputs()`;
    and `get_init_inputs()` if `Model` takes arguments.

    \b
    Examples:
      lastbit audit model.py
      lastbit audit model.py --dtype bf16 --save-cases failure.yaml
      lastbit audit model.py --like FusedNorm=ref.py:norm --baseline old.json
    """
    from ...checks.adapters.arrays import library

    library("torch")
    from ...checks.adapters.adapter import blamed
    from ...checks.adapters.source import find
    from ...checks.implementation import Raised
    from ...checks.models.file import Model
    from ...oracles.like.example import seeded
    from ..audit import auditing

    with liked.aside(), seeded(seed):
        try:
            with blamed(InputError, InternalError):
                found = Model.of(model, sizes, seed, target, fmt, modes != ("forward",))
                like = {name: find(Spec(text), text) for name, text in references.items()}
                with auditing(like, allow, seed) as run:
                    found.run()
        except Raised as error:
            raise InputError(f"{model} raised:\n{error}") from None
        if save:
            run.save_cases(save)
    return run.deliver(out, modes)
