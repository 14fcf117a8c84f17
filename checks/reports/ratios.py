"""The file of a baseline of speed. It holds ratios to peers, and no time."""

import json
from math import inf
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ...core.errors import InputError
from ..bench.gate import NOISY, Baseline

MAX_BYTES = 2**26


def ratios_text(baseline: Baseline) -> str:
    """A line for each row."""
    head = json.dumps({key: value for key, value in vars(baseline).items() if key != "ratios"})
    rows = ",\n".join(f" {json.dumps(x, default=vars, allow_nan=False)}" for x in baseline.ratios)
    return f'{head[:-1]}, "ratios": [\n{rows}\n]}}\n'


def read_ratios(path: Path) -> Baseline:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES)
    try:
        baseline = TypeAdapter(Baseline).validate_json(data, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        why = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise InputError(
            f"{path}: this is no baseline of `bench`, which keeps its own file beside that of `check`: {why}"
        ) from None
    if not baseline.ratios:
        raise InputError(f"{path}: the baseline holds no ratio")
    for place, x in enumerate(baseline.ratios):
        if not (0 < x.ratio < inf and 0 <= x.spread <= NOISY):
            raise InputError(f"{path}: ratios.{place}: a ratio is above 0, and its spread from 0 to {NOISY}")
    return baseline
