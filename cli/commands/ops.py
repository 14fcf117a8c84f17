"""`lastbit ops`."""

import inspect
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import click

from ...core.call import Check, Target
from ...core.formats import REALS, Format
from ...core.ops import SIGNATURES
from ...core.params import Param
from ...engine.ops import OPS
from ...oracles.bundled import HOMES, OP_NAMES, op_name
from ...oracles.conventions import CONVENTIONS
from ...oracles.ops import ORACLES
from .. import options
from ..output import write_json
from ..render.console import console, page_of, say
from ..render.sheet import Sheet
from ..render.tables import MEASURES, short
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
    For a bundled reference it shows the arguments, the sizes and the source.

    \b
    Examples:
      lastbit ops
      lastbit ops div scatter rms_norm
      lastbit ops --conventions
    """
    chosen = list(dict.fromkeys(map(op_name, ops or OP_NAMES)))
    names, fused = ([name for name in chosen if (name in HOMES) == own] for own in (False, True))
    if json_file:
        about = {"ops": [_about(name, target) for name in names], "bundled": list(map(_about_bundled, fused))}
        write_json(json_file, {"format": 1, **about, "conventions": CONVENTIONS})
    if json_file == "-":
        return
    if conventions:
        sheets = [Sheet("Conventions", ["convention", "meaning"], [], prose=("meaning",))]
        for name, meaning in CONVENTIONS.items():
            sheets[0].add(name, meaning)
    elif ops:
        sheets = [sheet for name in names for sheet in _details(_about(name, target))]
    else:
        sheets = [_list(names), _list_bundled(fused)]
    for sheet in sheets:
        show_sheet(console(), sheet)
    for name in fused if ops and not conventions else ():
        _show_bundled(_about_bundled(name))


REAL = " ".join(short(fmt.name) for fmt in REALS)
LEGEND = f"real: {REAL}; complex: c64 c128"


def _dtypes(formats: list[str]) -> str:
    names = " ".join(dict.fromkeys("bool" if name == "bool" else short(name) for name in formats))
    return names.replace(REAL, "real").replace("c64 c128", "complex")


def _list(names: list[str]) -> Sheet:
    sheet = Sheet("Ops", ["op", "computes", "dtypes"], [], prose=("computes", "dtypes"))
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


def _about_params(params: Mapping[str, Param]) -> dict[str, Any]:
    return {key: {"default": param.default, "help": param.help} for key, param in params.items()}


def _about(name: str, target: Target) -> dict[str, Any]:
    op = SIGNATURES[name]
    return {
        "name": name,
        "summary": op.summary,
        "inputs": op.input_names,
        "dtypes": [fmt.name for fmt in op.formats],
        "params": _about_params(op.params),
        "standards": [standard for fmt in op.formats for standard in _standards(name, fmt, target)],
    }


def _details(about: dict[str, Any]) -> list[Sheet]:
    title = f"{about['name']}({', '.join(about['inputs'])}): {about['summary']}"
    sheet = Sheet(
        title, ["mode", "dtypes", "promise", "budget", "why that budget"], [], note=f"in ulps; {LEGEND}"
    )
    sheet.keys, sheet.prose = 2, ("why that budget", "dtypes")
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
    return [sheet, *_params(about)]


def _params(about: dict[str, Any]) -> list[Sheet]:
    params = Sheet(f"Params of {about['name']}", ["param", "default", "meaning"], [], prose=("meaning",))
    for name, param in about["params"].items():
        params.add(name, "" if param["default"] is None else str(param["default"]), param["help"])
    return [params] if params.rows else []


def _list_bundled(names: list[str]) -> Sheet:
    from ...oracles.bundled.definition import definition_of

    sheet = Sheet("Bundled references", ["op", "computes", "dtypes"], [], prose=("computes", "dtypes"))
    sheet.note = "`lastbit ops OP` shows a reference's arguments, params, sizes and source"
    for name in names:
        own = definition_of(name)
        sheet.add(name, own.summary, _dtypes([fmt.name for fmt in own.formats]))
    return sheet


def _about_bundled(name: str) -> dict[str, Any]:
    from ...checks.like.planning import bundled_among
    from ...checks.like.subject import example_call
    from ...checks.settings import Settings
    from ...oracles.bundled.definition import definition_of

    oracle, _ = bundled_among([name], {}, ())[name].oracle({}, Settings())
    op, graph = oracle.signature, oracle.graph(example_call(oracle))
    lines, first = inspect.getsourcelines(definition_of(name).function)
    start = next(k for k, line in enumerate(lines) if line.startswith("def "))
    inputs, outputs = (
        [
            {"name": x.name, "dtype": node.fmt.name, "shape": node.shape, "gradient": x.differentiable}
            for x, node in zip(operands, nodes, strict=True)
        ]
        for operands, nodes in ((op.inputs, graph.inputs), (op.outputs, tuple(graph.outputs.values())))
    )
    return {
        "name": name,
        "summary": op.summary,
        "inputs": inputs,
        "outputs": outputs,
        "dtypes": [fmt.name for fmt in op.formats],
        "params": _about_params(op.params),
        "sizes": oracle.sizes,
        "line": first + start,
        "source": "".join(lines[start:]),
    }


def _show_bundled(about: dict[str, Any]) -> None:
    title = f"{about['name']}({', '.join(x['name'] for x in about['inputs'])}): {about['summary']}"
    arrays = Sheet(title, ["array", "the kernel", "in the example", "gradient"], [])
    arrays.note = f"dtypes: {_dtypes(about['dtypes'])}\nsizes: {params_text(about['sizes'])}"
    for verb, key in (("takes", "inputs"), ("gives", "outputs")):
        for x in about[key]:
            arrays.add(x["name"], verb, f"{x['dtype']} {list(x['shape'])}", "yes" * x["gradient"])
    for sheet in (arrays, *_params(about)):
        show_sheet(console(), sheet)
    for number, line in enumerate(about["source"].splitlines(), about["line"]):
        click.echo("\n".join(page_of(console()).wrap(line, f"{number:3}  ", 9)))
    click.echo()
    say(console(), "wide(x) is x in float32 or wider; rounded(y, x) may round y to the dtype of x.")
    click.echo()
