"""`lastbit ops`."""

from collections import defaultdict
from typing import Any

import click

from ...core.call import Check, Target
from ...core.formats import REALS, Format
from ...core.ops import SIGNATURES
from ...engine.ops import OPS
from ...oracles.conventions import CONVENTIONS
from ...oracles.ops import ORACLES
from .. import options
from ..output import write_json
from ..render.console import console
from ..render.tables import MEASURES, Sheet, short
from ..render.terminal import show_sheet
from ..render.text import params_text


@click.command()
@options.ops
@click.option("--conventions", is_flag=True, help="List the conventions that --allow takes.")
@options.target
@options.json
def command(ops: tuple[str, ...], conventions: bool, target: Target, json_file: str | None) -> None:
    """List the ops. For each OP named, show the budget, its reason and the engine's promise.

    Any sound implementation meets the budget. The engine is held to its promise.

    \b
    Examples:
      lastbit ops
      lastbit ops div scatter
      lastbit ops --conventions
    """
    names = list(dict.fromkeys(SIGNATURES[name].name for name in ops or SIGNATURES.names))
    if json_file:
        write_json(
            json_file, {"format": 1, "ops": [_about(n, target) for n in names], "conventions": CONVENTIONS}
        )
    if json_file == "-":
        return
    if conventions:
        sheets = [Sheet("Conventions", ["convention", "meaning"], [])]
        for name, meaning in CONVENTIONS.items():
            sheets[0].add(name, meaning)
    else:
        sheets = (
            [sheet for name in names for sheet in _details(_about(name, target))] if ops else [_list(names)]
        )
    for sheet in sheets:
        show_sheet(console(), sheet)


REAL = " ".join(short(fmt.name) for fmt in REALS)
LEGEND = f"real: {REAL}; complex: c64 c128"


def _dtypes(formats: list[str]) -> str:
    names = " ".join(dict.fromkeys("bool" if name == "bool" else short(name) for name in formats))
    return names.replace(REAL, "real").replace("c64 c128", "complex")


def _list(names: list[str]) -> Sheet:
    sheet = Sheet("Ops", ["op", "computes", "dtypes"], [])
    sheet.note = f"{LEGEND}\n`lastbit ops OP` shows an op's inputs, params and budgets"
    for op in (SIGNATURES[name] for name in names):
        sheet.add(op.name, op.summary, _dtypes([fmt.name for fmt in op.formats]))
    return sheet


def _standards(name: str, fmt: Format, target: Target) -> list[dict[str, Any]]:
    op, oracle = SIGNATURES[name], ORACLES[name]
    return [
        {
            "dtype": fmt.name,
            "mode": mode,
            "params": params,
            "budget": oracle.budget(Check(name, fmt, mode, params), output, frozenset(), target),
            "promise": OPS[name].promise(fmt, mode, params, target),
        }
        for params in map(op.read_params, oracle.variants(fmt))
        for mode in op.modes(fmt)
        for output in op.judged(mode)
    ]


def _about(name: str, target: Target) -> dict[str, Any]:
    op = SIGNATURES[name]
    return {
        "name": name,
        "summary": op.summary,
        "inputs": op.input_names,
        "dtypes": [fmt.name for fmt in op.formats],
        "params": {key: {"default": param.default, "help": param.help} for key, param in op.params.items()},
        "standards": [standard for fmt in op.formats for standard in _standards(name, fmt, target)],
    }


def _details(about: dict[str, Any]) -> list[Sheet]:
    title = f"{about['name']}({', '.join(about['inputs'])}): {about['summary']}"
    sheet = Sheet(
        title, ["mode", "dtypes", "promise", "budget", "why that budget"], [], note=f"in ulps; {LEGEND}"
    )
    # Dtypes, and then param sets, that are held to the same standard share a row.
    dtypes: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    variants = defaultdict(set)
    for row in about["standards"]:
        figures = (
            f"{x.ulps:.3g}{MEASURES[x.measure]}" for x in (row["promise"] or row["budget"], row["budget"])
        )
        dtypes[row["mode"], *figures, row["budget"].reason][row["dtype"]].append(params_text(row["params"]))
        variants[row["dtype"]].add(params_text(row["params"]))
    for (mode, promise, budget, reason), users in sorted(dtypes.items(), key=lambda item: item[0][0]):
        only = all(set(used) == variants[dtype] for dtype, used in users.items())
        which = "" if only else f" ({'; '.join(dict.fromkeys(p for used in users.values() for p in used))})"
        sheet.add(mode, _dtypes(list(users)), promise, budget, reason + which)
    params = Sheet(f"Params of {about['name']}", ["param", "default", "meaning"], [])
    for name, param in about["params"].items():
        params.add(name, "" if param["default"] is None else str(param["default"]), param["help"])
    return [sheet, params] if params.rows else [sheet]
