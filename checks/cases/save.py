"""Failures as a case file, bit for bit and in their layout, so that each fails again."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ...core import formats
from ...core.errors import InputError
from ...core.files import replacing
from ...core.formats import Format
from ...core.ops import SIGNATURES
from ...oracles.numbers.rounding import round_bits
from ..io.text import join_complex, nest, show
from ..results import Result, Stored, Witness
from ..settings import Settings
from . import FORMAT


class _Dumper(yaml.CSafeDumper):
    # The reader resolves nothing, so no number needs quotes to keep its text.
    yaml_implicit_resolvers = {}  # noqa: RUF012

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _texts(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _texts(value) for key, value in data.items()}
    return [_texts(item) for item in data] if isinstance(data, list | tuple) else str(data)


def one_line(literal: Any) -> str:
    if isinstance(literal, str):
        return literal
    return yaml.dump(literal, Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=-1).strip()


def _number(word: str, fmt: Format) -> Any:
    text = show(int(word, 16), fmt)
    # Some faults show only on certain NaNs.
    return {"bits": f"0x{word}"} if text == "nan" and int(word, 16) != round_bits(math.nan, fmt) else text


def literal_of(stored: Stored, assumed: Format) -> Any:
    """The literal that gives this array back to a reader who assumes the format `assumed`."""
    fmt = formats.find(stored.dtype)
    items = [_number(word, fmt.part) for word in stored.bits.split()]
    if fmt.kind == "complex":
        items = [
            join_complex(re, im) if isinstance(re, str) and isinstance(im, str) else {"re": re, "im": im}
            for re, im in zip(items[::2], items[1::2], strict=True)
        ]
    more: dict[str, Any] = {} if fmt is assumed else {"dtype": fmt.name}
    if 0 in stored.shape[:-1]:
        more["shape"] = stored.shape
    if stored.layout:
        more["layout"] = {"strides": stored.layout.strides, "offset": stored.layout.offset}
    values = nest(items, stored.shape) if "shape" not in more else []
    return {"values": values, **_texts(more)} if more else values


def literals_of(result: Result, witness: Witness) -> dict[str, Any]:
    """A witness's `inputs`, and its `tangents` or `grad`, as a case has them."""
    fmt = formats.find(result.dtype)
    inputs, outputs = dict[str, Format](), dict[str, Format]()
    with suppress(InputError):  # a stored report may be of a user's op, which is not loaded now
        op = SIGNATURES[result.op]
        params = op.read_params(witness.params)
        inputs, outputs = ({x.name: x.format(fmt, params) for x in xs} for xs in (op.inputs, op.outputs))
    found: dict[str, Any] = {
        "inputs": {k: literal_of(x, inputs.get(k, fmt)) for k, x in witness.inputs.items()}
    }
    if result.mode == "jvp":
        found["tangents"] = {
            k: literal_of(x, formats.find(witness.inputs[k].dtype)) for k, x in witness.tangents.items()
        }
    if witness.grad:
        found["grad"] = literal_of(witness.grad, next(iter(outputs.values()), fmt))
    elif witness.grads:
        found["grad"] = {k: literal_of(x, outputs.get(k, fmt)) for k, x in witness.grads.items()}
    return found


def _cases(result: Result, settings: Settings) -> Iterator[dict[str, Any]]:
    subject = f"{result.name or result.op} {result.dtype} {result.mode} in {result.impl}"
    head = {"op": result.op, "dtype": result.dtype, "mode": result.mode}
    terms = {"max_ulp": settings.max_ulp, "allow": sorted(settings.allow), "out_dtype": settings.out_format}
    tail = _texts({key: value for key, value in terms.items() if value not in (None, [])})
    seen: list[dict[str, Any]] = []
    for witness in (result.worst, *result.examples.values()):
        if witness and witness.failed:
            case = {**_params(witness.params), **literals_of(result, witness)}
            if case not in seen:
                seen.append(case)
                where = f"{witness.output}{witness.index or ''}"
                name = f"{subject}, {where} is {witness.got.text} for {witness.exact.text}"
                yield {"name": name, **head, **case, **tail}
    if not seen and result.name is None:  # it raised, or its fault is no number: the whole sweep shows that
        sweep = {"inputs": settings.inputs, "samples": settings.samples, "seed": settings.seed}
        sweep |= {"shapes": settings.shapes} if settings.shapes else {}
        yield {"name": subject, **head, **_params(result.params), "generate": _texts(sweep), **tail}


def _params(params: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in params.items() if value is not None}
    return {"params": _texts(given)} if given else {}


def save_cases(path: Path | str, results: Iterable[Result], settings: Settings | None = None) -> int:
    """Write the failures among `results`, and count the cases. With none, the file is left as it is.

    `settings` are those of the run. Its budget, conventions and output dtype go into each case.
    """
    failed = (result for result in results if result.verdict in ("fail", "error"))
    cases = [case for result in failed for case in _cases(result, settings or Settings())]
    if cases:
        with replacing(Path(path)) as file:
            document = {"format": str(FORMAT), "cases": cases}
            yaml.dump(
                document, file, _Dumper, default_flow_style=None, sort_keys=False, width=110, encoding="utf-8"
            )
    return len(cases)
