"""`lastbit schema`."""

import click

from ..output import write_json


@click.command()
@click.argument("kind", type=click.Choice(["report", "cases"], case_sensitive=False))
def command(kind: str) -> None:
    """Print the JSON Schema of reports or of case files, for an editor or a validator.

    \b
    Example:
      lastbit schema cases > cases.schema.json
    """
    if kind == "report":
        from ...checks.reports.read import json_schema
    else:
        from ...checks.cases.schema import json_schema
    write_json("-", json_schema())
