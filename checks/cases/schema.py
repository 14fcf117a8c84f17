"""The keys of a case. One model checks a file and gives editors its JSON Schema."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationInfo, WithJsonSchema

from ...core import formats
from ...core.call import INPUT_CLASSES, MODES, Mode, Shape
from ...core.errors import InputError
from ...core.formats import Format
from ...core.ops import SIGNATURES
from ...core.params import choice
from ...oracles.bundled import OP_NAMES, op_name
from ...oracles.conventions import CONVENTIONS, read_conventions
from ..io.document import flaw, quoted
from ..io.literals import COMPOUNDS, KEYS, read_integer, read_shape, read_text
from ..io.numbers import read_real
from ..settings import Settings
from . import FORMAT

MAX_SAMPLES = 10**10
_CLASSES = (*INPUT_CLASSES, "given")
_LIBRARIES = ("numpy", "torch", "jax")


def _one(read: Callable[[str], Any], **schema: Any) -> tuple[Any, ...]:
    return PlainValidator(lambda node: read(read_text(node))), WithJsonSchema(schema)


def _some(read: Callable[[str], Any], names: Iterable[str], least: int = 1) -> tuple[Any, ...]:
    """One name or a list of them, read as a tuple without repeats."""

    def read_all(node: Any) -> tuple[Any, ...]:
        found = []
        for item in node if isinstance(node, list) else [node]:
            try:
                found += [read(name) for name in str(read_text(item)).split(",")]
            except InputError as error:
                raise flaw(item, error) from None
        if len(found) < least:
            raise InputError("the list is empty")
        return tuple(dict.fromkeys(found))

    one = {"enum": list(names)}
    many = {"type": "array", "items": one, "minItems": least}
    return PlainValidator(read_all), WithJsonSchema({"anyOf": [one, many]})


def _between(low: int, high: int) -> tuple[Any, ...]:
    def read(text: str) -> int:
        if not low <= (number := read_integer(text)) <= high:
            raise InputError(f"{quoted(text)} is not between {low} and {high:,}")
        return number

    return _one(read, type=["integer", "string"], minimum=low, maximum=high)


def _budget(text: str) -> float:
    if not 0 <= (ulps := read_real(text)) < 2.0**1023:
        raise InputError(f"{quoted(text)} is not a finite number of ulps, from 0 up")
    return math.fabs(ulps)


def _truth(text: str) -> bool:
    return choice("truth value", "true", "false")(text) == "true"


def _words(text: str) -> str:
    if not text.strip():
        raise InputError("it is empty")
    return str(text).strip()


def _param(node: Any) -> str:
    """The text that --param would take."""
    return ",".join(map(read_text, node if isinstance(node, list) else [node]))


OPERATOR = r"aten\.\w+\.\w+"  # one of PyTorch's, as an audit saves it


def _op(node: Any, info: ValidationInfo) -> str:
    """The context is the name of a reference, which goes before a built-in op of that name."""
    name, like = str(read_text(node)), info.context
    if re.fullmatch(OPERATOR, name):
        return name
    return str(like) if like and name.strip().lower() == like.lower() else op_name(name)


def _names(node: Any) -> tuple[str, ...]:
    return tuple(name.strip() for name in _param(node).split(",") if name.strip())


def _shapes(node: Any) -> tuple[Shape, ...]:
    if not isinstance(node, list) or not all(isinstance(shape, list) for shape in node):
        raise InputError("write a list of shapes, as in [[128, 64]]: one for all inputs, or one each")
    return tuple(map(read_shape, node))


_SCALAR = ["number", "string", "boolean"]
_LITERAL = {
    "type": [*_SCALAR, "array", "object"],
    "propertyNames": {"enum": [*KEYS, "re", "im", *COMPOUNDS]},
}
_NAMES = {"type": ["string", "array"], "items": {"type": "string"}}
_SHAPES = {"type": "array", "items": {"type": "array", "items": {"type": "integer", "minimum": 0}}}

# Literals are read later, once for each dtype.
Literal = Annotated[Any, WithJsonSchema(_LITERAL)]
# For an op with several outputs, a mapping from their names to literals.
ByOutput = Annotated[
    Any, WithJsonSchema({"anyOf": [_LITERAL, {"type": "object", "additionalProperties": _LITERAL}]})
]
Words = Annotated[str | None, *_one(_words, type=_SCALAR)]
Param = Annotated[Any, PlainValidator(_param), WithJsonSchema({"type": [*_SCALAR, "array", "null"]})]


def _key(description: str, default: Any = None) -> Any:
    return Field(default_factory=lambda: default, description=description)


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)


class Expect(_Model):
    """What the exact results round to."""

    out: ByOutput = _key("The output; or several, by name.")
    jvp: ByOutput = _key("The output's tangent; or several, by the output's name.")
    vjp: dict[str, Literal] = _key("Gradients, by the input's name.", {})


class Generate(_Model):
    """Generated inputs, as in `lastbit check`."""

    inputs: Annotated[tuple[str, ...], *_some(choice("input class", *_CLASSES), _CLASSES)] = _key(
        "Input classes; if absent, all but `given`, which goes with --like.", INPUT_CLASSES
    )
    samples: Annotated[int, *_between(1, MAX_SAMPLES)] = _key("Random elements per class.", Settings.samples)
    seed: Annotated[int, *_between(0, 2**63 - 1)] = _key("Seed of the random inputs.", Settings.seed)
    shapes: Annotated[tuple[Shape, ...], PlainValidator(_shapes), WithJsonSchema(_SHAPES)] = _key(
        "One shape for all inputs, or one each.", ()
    )


class Body(_Model):
    """One case."""

    model_config = ConfigDict(title="Case")

    name: Words = _key("Shown in reports, and the case's key in a baseline.")
    op: Annotated[
        str,
        PlainValidator(_op),
        WithJsonSchema({"anyOf": [{"enum": list(OP_NAMES)}, {"type": "string", "pattern": f"^{OPERATOR}$"}]}),
    ]
    dtype: Annotated[tuple[Format, ...], *_some(formats.find, formats.NAMES)]
    mode: Annotated[tuple[Mode, ...], *_some(choice("mode", *MODES), MODES)] = _key("Only these modes.", ())
    params: dict[str, Param] = _key("The op's params.", {})
    inputs: dict[str, Literal] | None = _key("The op's inputs, by name.")
    tangents: dict[str, Literal] | None = _key("Asks for the jvp. A tangent that is left out is zero.")
    grad: ByOutput = _key("Asks for the vjp: the output's gradient; or several, by the output's name.")
    expect: Expect | None = _key("Held against the oracle, which judges every case anyway.")
    raises: Words = _key("Part of the message with which the engine refuses these inputs.")
    generate: Generate | None = _key("Generated inputs, in place of `inputs`.")
    max_ulp: Annotated[float | None, *_one(_budget, type=["number", "string"], minimum=0)] = _key(
        "Replaces the op's budget, and is the slack of `expect`."
    )
    allow: Annotated[tuple[str, ...], *_some(lambda x: min(read_conventions([x])), CONVENTIONS, 0)] = _key(
        "Conventions that are accepted.", ()
    )
    deterministic: Annotated[bool, *_one(_truth, type="boolean")] = _key(
        "Whether a sum whose bits vary between calls fails.", False
    )
    out_dtype: Annotated[Format | None, *_one(formats.find, enum=list(formats.NAMES))] = _key(
        "The result's dtype, for a kernel that widens it."
    )
    arrays: Annotated[str | None, *_one(choice("kind of arrays", *_LIBRARIES), enum=list(_LIBRARIES))] = _key(
        "With --like: the library whose arrays the reference and the kernel take."
    )
    wrt: Annotated[tuple[str, ...], PlainValidator(_names), WithJsonSchema(_NAMES)] = _key(
        "With --like: the inputs that have a gradient.", ()
    )

    @property
    def is_operator(self) -> bool:
        return bool(re.fullmatch(OPERATOR, self.op))


def by_output(op: str, node: Any) -> dict[str, Any]:
    """The literals under `grad`, `expect.out` or `expect.jvp`, by the name of their output."""
    outputs = SIGNATURES[op].outputs
    return {} if node is None else dict(node) if outputs[1:] else {outputs[0].name: node}


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a case file."""
    case = Body.model_json_schema()
    definitions = {**case.pop("$defs"), "Case": case}
    cases = {"type": "array", "items": {"$ref": "#/$defs/Case"}, "minItems": 1}
    whole = {
        "type": "object",
        "properties": {"format": {"const": FORMAT}, "cases": cases, "$schema": {"type": "string"}},
        "patternProperties": {"^x-": {"description": "Ignored; a place for anchors."}},
        "required": ["cases"],
        "additionalProperties": False,
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"lastbit case file, format {FORMAT}",
        "anyOf": [whole, cases, {"$ref": "#/$defs/Case"}],
        "$defs": definitions,
    }
