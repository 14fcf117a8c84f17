"""Failures as a case file, bit for bit and in their layout, so that each fails again."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ...core import formats
from ...core.call import Array
from ...core.errors import InputError
from ...core.files import replacing
from ...core.formats import Format
from ...core.ops import SIGNATURES
from ...oracles.numbers.rounding import round_bits
from ...oracles.ops import ORACLES
from ..io.arrays import bytes_of, save
from ..io.stored import MOST_STORED, call_of, layout_of, size_of, store
from ..io.text import join_complex, nest, show
from ..results import Result, Stored, Witness
from ..settings import Settings
from . import FORMAT
from .drafts import Draft, draft_of

# An array with more elements is written as bits: nobody reads it, and its shortest decimals take long.
_LONG = 1024
# Elements in one case file, which must stay within a reader's limits. After that, only few stay in it.
_MOST_INLINE, _FEW = 2**18, 16
_MARK = "LONG_LIST_OF_WORDS"


@dataclass(frozen=True)
class _Words:
    """A long list of bit patterns, already as YAML."""

    text: str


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


def _words(stored: Stored, fmt: Format) -> _Words:
    items = [f"0x{word}" for word in stored.bits.split()]
    if fmt.kind == "complex":
        items = [f"{{re: {x}, im: {y}}}" for x, y in zip(items[::2], items[1::2], strict=True)]
    return _Words(f"[{', '.join(items)}]")


def literal_of(stored: Stored, assumed: Format) -> Any:
    """The literal that gives this array back to a reader who assumes the format `assumed`."""
    fmt, long = formats.find(stored.dtype), math.prod(stored.shape) > _LONG
    more: dict[str, Any] = {} if fmt is assumed else {"dtype": fmt.name}
    if long or 0 in stored.shape[:-1]:
        more["shape"] = stored.shape
    if stored.layout:
        more["layout"] = {"strides": stored.layout.strides, "offset": stored.layout.offset}
    if long:
        return {**_texts(more), "bits": _words(stored, fmt)}
    items = [_number(word, fmt.part) for word in stored.bits.split()]
    if fmt.kind == "complex":
        items = [
            join_complex(x, y) if isinstance(x, str) and isinstance(y, str) else {"re": x, "im": y}
            for x, y in zip(items[::2], items[1::2], strict=True)
        ]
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


def sweep_params(result: Result) -> dict[str, Any]:
    """The params that give a result's check again. One that tried every axis must name none."""
    params = dict(result.params)
    if result.op in ORACLES.names and (axis := ORACLES[result.op].axis_param):
        if result.every_axis:
            del params[axis]
        elif params[axis] is None:
            params[axis] = "all"
    return params


def _frame(result: Result, settings: Settings) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The start of a case's name, and its first and last keys."""
    subject = f"{result.name or result.op} {result.dtype} {result.mode} in {result.impl}"
    head = {"op": result.op, "dtype": result.dtype, "mode": result.mode}
    terms = {"max_ulp": settings.max_ulp, "allow": sorted(settings.allow), "out_dtype": settings.out_format}
    tail = _texts({key: value for key, value in terms.items() if value not in (None, [])})
    tail |= {"deterministic": "true"} if settings.deterministic else {}
    return subject, head, tail


def _name(subject: str, witness: Witness) -> str:
    return f"{subject}, {witness.output}{witness.index or ''} is {witness.got.text} for {witness.exact.text}"


def _cases(
    path: Path, result: Result, settings: Settings, fits: Callable[[int], bool], drafted: bool
) -> Iterator[dict[str, Any]]:
    subject, head, tail = _frame(result, settings)
    generated = result.name is None and not result.classes.keys() & {"given", "search"}
    seen: list[object] = [None] * drafted
    for witness in (result.worst, *result.examples.values()):
        if (
            witness
            and witness.failed
            and witness.whole
            and (key := (witness.params, witness.arrays)) not in seen
        ):
            seen.append(key)
            if fits(size_of(witness)):
                name = _name(subject, witness)
                yield {
                    "name": name,
                    **head,
                    **_params(witness.params),
                    **literals_of(result, witness),
                    **tail,
                }
            else:
                call = call_of(witness, result.op, result.dtype, result.mode)
                yield from _drafted(path, [draft_of(result, witness, settings, call)], lambda _: False)
    # Where it raised, or has a fault that is no number, the whole sweep shows that.
    if result.name is None and (not seen or (generated and result.message)):
        sweep = {"inputs": settings.inputs, "samples": settings.samples, "seed": settings.seed}
        sweep |= {"shapes": settings.shapes} if settings.shapes else {}
        yield {"name": subject, **head, **_params(sweep_params(result)), "generate": _texts(sweep), **tail}


def _beside(path: Path, arrays: dict[str, dict[str, Array]]) -> dict[str, dict[str, Any]]:
    """Literals for arrays that go into a file, whose name is from its bytes and so replaces no other."""
    flat = {f"{key}.{name}".rstrip("."): x for key, own in arrays.items() for name, x in own.items()}
    total = hashlib.sha256(repr([(name, x.dtype, x.shape) for name, x in flat.items()]).encode())
    for data in (data for x in flat.values() for data in bytes_of(x)):
        total.update(data)
    save(file := path.with_name(f"{path.stem}-{total.hexdigest()[:12]}.npz"), flat)

    def literal(key: str) -> Any:
        layout = {"layout": vars(found)} if (found := layout_of(flat[key])) else {}
        return _texts({"file": file.name, "key": key, "dtype": formats.of(flat[key].dtype), **layout})

    return {key: {name: literal(f"{key}.{name}".rstrip(".")) for name in own} for key, own in arrays.items()}


def _drafted(path: Path, drafts: Iterable[Draft], fits: Callable[[int], bool]) -> Iterator[dict[str, Any]]:
    """A call on which several outputs or kernels fail is saved once."""
    seen = set[str]()
    for result, witness, settings, keys, arrays in drafts:
        (subject, head, tail), fmt = _frame(result, settings), formats.find(result.dtype)
        if not arrays:
            found = {"generate": _texts({"inputs": settings.inputs, "seed": settings.seed})}
        elif not fits(sum(x.size for own in arrays.values() for x in own.values())):
            found = _beside(path, arrays)
        else:  # a reader knows the dtype of a tangent or a gradient
            found = {
                key: {
                    name: literal_of(store(x), fmt if key == "inputs" else formats.of(x.dtype))
                    for name, x in own.items()
                }
                for key, own in arrays.items()
            }
        case = {**head, **_texts(keys), **{key: own.get("", own) for key, own in found.items()}, **tail}
        if (text := repr(case)) not in seen:
            seen.add(text)
            yield {"name": _name(subject, witness) if witness else subject, **case}


def _params(params: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in params.items() if value is not None}
    return {"params": _texts(given)} if given else {}


def _text(cases: list[dict[str, Any]]) -> str:
    """PyYAML takes seconds over a long list, so it is given a mark in each one's place."""
    lists: list[str] = []

    class Marking(_Dumper):
        pass

    def mark(dumper: Marking, words: _Words) -> yaml.Node:
        lists.append(words.text)
        return dumper.represent_str(_MARK)

    Marking.add_representer(_Words, mark)
    document = {"format": str(FORMAT), "cases": cases}
    text = yaml.dump(document, None, Marking, default_flow_style=None, sort_keys=False, width=110)
    return re.sub(f"(?<=bits: ){_MARK}", lambda _: lists.pop(0), text)


def save_cases(
    path: Path | str,
    results: Iterable[Result],
    settings: Settings | None = None,
    drafts: Iterable[Draft] = (),
) -> int:
    """Write the failures among `results`, and count the cases. With none, the file is left as it is.

    `settings` are those of the run. Its budget, conventions and output dtype go into each case.
    The failures against a reference come as `drafts`, and so do those with large calls.
    """
    path, room, drafted = Path(path), _MOST_INLINE, set[int]()

    def fits(size: int) -> bool:
        nonlocal room
        if size > min(max(room, _FEW), MOST_STORED):
            return False
        room -= size
        return True

    def noted() -> Iterator[Draft]:
        for draft in drafts:
            drafted.add(id(draft.result))
            yield draft

    last = list(_drafted(path, noted(), fits))
    failed = (x for x in results if x.verdict in ("fail", "error") and x.measure != "allowance")
    cases = [case for x in failed for case in _cases(path, x, settings or Settings(), fits, id(x) in drafted)]
    cases += last
    if cases:
        with replacing(path) as file:
            file.write(_text(cases).encode())
    return len(cases)
