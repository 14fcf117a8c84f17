"""From files and folders to cases. A problem is noted with its place, and spoils no other case."""

import io
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from pydantic import ValidationError

from ... import cases as bundled
from ...core.errors import InputError, unknown
from ...core.ops import SIGNATURES
from ...oracles.bundled import HOMES
from ..io.document import Fields, Flaw, Items, Node, documents, flaw, quoted
from ..io.kinds import marked_kind, mistaken
from . import FORMAT
from .schema import Body, Expect, Generate

BUNDLED = Path(bundled.__file__).parent
MAX_BYTES = 2**25


@dataclass(frozen=True)
class FileProblem:
    path: Path
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.path}{f':{self.line}' if self.line else ''}: {self.message}"


@dataclass(frozen=True)
class Case:
    name: str  # unique among the cases of its op that were loaded together
    path: Path
    line: int
    body: Body
    node: Fields  # as it was written, with its lines
    bundled: bool = False  # whether its op is a bundled reference

    def problem(self, error: InputError) -> FileProblem:
        return FileProblem(self.path, getattr(error, "line", None) or self.line, str(error))


@dataclass
class Suite:
    cases: list[Case] = field(default_factory=list)
    problems: list[FileProblem] = field(default_factory=list)


def load(paths: Sequence[Path] = (), like: str | None = None, reference: str | None = None) -> Suite:
    """The cases in these files, and in the .yaml and .yml files under these folders; with none, our own.

    `like` names a reference. Its signature follows from each case, so `misfits` are left for the run.
    So are those of a bundled reference, unless `like` or the mpmath `reference` has taken its name.
    """
    suite, files = Suite(), dict[str, Path]()
    for path in paths or [BUNDLED]:
        found = sorted(_walk(path, suite.problems)) if path.is_dir() else [path]
        if not found:
            suite.problems.append(FileProblem(path, None, "there are no .yaml or .yml files in this folder"))
        for file in found:
            files.setdefault(os.path.realpath(file), file)
    names, fused = Counter[tuple[str, str]](), HOMES.keys() - {like, reference}
    for file in files.values():
        flaws: list[Flaw] = []
        for number, node in enumerate(_nodes(file, flaws), 1):
            if body := _body(node, flaws, like, fused):
                name = stem = body.name or f"{file.name} case {number}"
                while names[body.op, name]:  # a baseline knows a result by its name
                    names[body.op, stem] += 1
                    name = f"{stem} ({names[body.op, stem]})"
                names[body.op, name] += 1
                suite.cases.append(Case(name, file, node.line, body, cast(Fields, node), body.op in fused))
        suite.problems += dict.fromkeys(FileProblem(file, found.line, str(found)) for found in flaws)
    return suite


def _walk(folder: Path, problems: list[FileProblem]) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        problems.append(FileProblem(Path(error.filename), None, str(error.strerror)))

    for parent, folders, names in os.walk(folder, onerror=unreadable):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, n) for n in names if n.lower().endswith((".yaml", ".yml")) and n[0] != ".")


def _nodes(path: Path, flaws: list[Flaw]) -> Iterator[Node]:
    """The node of each case in a file."""
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        flaws.append(Flaw(str(error.strerror), None))
        return
    try:
        if kind := marked_kind(io.BytesIO(source)):
            raise Flaw(mistaken(kind, "a case file"), None)
        if len(source) > MAX_BYTES:
            raise Flaw(f"it is larger than the limit of {MAX_BYTES:,} bytes; use {{file: ...}}", None)
        empty = True
        for document in documents(source):
            for node in _cases_in(document, flaws):
                empty = False
                yield node
        if empty and not flaws:
            raise Flaw("there are no cases in this file", 1)
    except Flaw as error:
        flaws.append(error)


def _cases_in(document: Node, flaws: list[Flaw]) -> Sequence[Node]:
    """A document is `{format: , cases: }`, a list of cases, or one case."""
    if isinstance(document, Fields) and "op" in document and "cases" not in document:
        return [document]
    cases = document
    if isinstance(document, Fields):
        for key, kind in (("results", "a report or a baseline"), ("calls", "the manifest of an export")):
            if key in document and "cases" not in document:
                flaws.append(flaw(document, mistaken(kind, "a case file")))
                return []
        if (version := document.get("format", str(FORMAT))) != str(FORMAT):
            newer = isinstance(version, str) and version.isdigit() and version.strip("0")
            cause = "needs a newer lastbit" if newer else "is unknown"
            flaws.append(flaw(version, f"format {quoted(version)} {cause}; this one reads format {FORMAT}"))
            return []
        for key in document:
            if key not in ("format", "cases", "$schema") and not key.startswith("x-"):
                flaws.append(flaw(key, unknown("key", str(key), ("format", "cases"))))
        cases = document.get("cases", document)
    inner = (
        {id(found) for case in cases for found in getattr(case, "flaws", ())}
        if isinstance(cases, Items)
        else ()
    )
    flaws += [found for found in getattr(document, "flaws", ()) if id(found) not in inner]
    if not isinstance(cases, Items):
        flaws.append(flaw(cases, "there are no cases here: expected `cases:` and a list of them"))
        return []
    return cases


def _body(node: Node, flaws: list[Flaw], like: str | None, fused: Collection[str]) -> Body | None:
    if not isinstance(node, Fields):
        flaws.append(flaw(node, "a case is a mapping, with op, dtype and inputs"))
        return None
    if node.flaws:
        flaws += node.flaws
        return None
    try:
        body = Body.model_validate(node, context=like)
    except ValidationError as errors:
        flaws += [_worded(node, error) for error in errors.errors(include_url=False, include_input=False)]
        return None
    found = list(_contradictions(body, node))
    if body.op != like:
        found += [flaw(key, f"{key} goes with --like") for key in node if key in ("arrays", "wrt")]
        if body.op not in fused and not body.is_operator and (body.inputs is None) != (body.generate is None):
            found += misfits(body, node)
    flaws += found
    return None if found else body


def _worded(node: Any, error: Any) -> Flaw:
    """One of pydantic's errors, at the line of the key that it is about."""
    *parents, last = place = error["loc"]
    if error["type"] == "missing":
        return flaw(node, f"the case has no {last}")
    for name in parents:
        node = node[name]
    key = next(key for key in node if key == last)
    if error["type"] == "extra_forbidden":
        model = Body if not parents else Expect if parents == ["expect"] else Generate
        return flaw(key, unknown("key", str(key), model.model_fields))
    cause = error.get("ctx", {}).get("error", "expected a mapping, as in {name: value}")
    return Flaw(f"{'.'.join(place)}: {cause}", getattr(cause, "line", None) or key.line)


def _contradictions(body: Body, node: Fields) -> Iterator[Flaw]:
    keys = {key: key for key in node}  # these know their lines
    if (body.inputs is None) == (body.generate is None):
        yield flaw(node, "a case has either inputs or generate")
        return
    for key, others in (("generate", "tangents grad expect raises"), ("raises", "tangents grad expect")):
        for other in others.split():
            if key in node and other in node:
                yield flaw(keys[other], f"{other} does not go with {key}")


def misfits(body: Body, node: Fields) -> Iterator[Flaw]:
    """Where a case does not fit the signature of its op."""
    op, expect, keys = SIGNATURES[body.op], body.expect, {key: key for key in node}
    if body.inputs is None:
        return
    outputs: Sequence[tuple[str, Any, Sequence[str]]] = (
        ("grad", node.get("grad"), op.grad_names),
        ("expect.out", node.get("expect", {}).get("out"), op.returned("forward")),
        ("expect.jvp", node.get("expect", {}).get("jvp"), op.grad_names),
    )
    by_name = [one for one in outputs if op.outputs[1:] and one[1] is not None]
    for what, given, names in by_name:
        if not isinstance(given, Fields) or not given:
            yield flaw(
                given, f"{what}: {op.name} has several outputs, so name them, as in {{{names[0]}: ...}}"
            )
            return
    for what, given, names in (
        ("input", node["inputs"], op.input_names),
        ("tangent", node.get("tangents", ()), op.tangent_names),
        ("gradient", node.get("expect", {}).get("vjp", ()), op.tangent_names),
        *(("output", given, names) for _, given, names in by_name),
    ):
        yield from (flaw(k, unknown(f"{what} of {op.name}", str(k), names)) for k in given if k not in names)
    if missing := [name for name in op.input_names if name not in body.inputs]:
        yield flaw(keys["inputs"], f"inputs: {op.name} also needs {', '.join(missing)}")
    if body.tangents == {}:
        yield flaw(keys["tangents"], "tangents: give at least one")
    expected = {"forward": expect.out, "jvp": expect.jvp, "vjp": expect.vjp or None} if expect else {}
    for mode, key in (("forward", "inputs"), ("jvp", "tangents"), ("vjp", "grad")):
        if key not in node and (mode in body.mode or expected.get(mode) is not None):
            yield flaw(keys.get("expect", node), f"the {mode} needs {key}")
        elif body.mode and mode not in body.mode and expected.get(mode) is not None:
            yield flaw(keys["expect"], f"expect: mode leaves out {mode}, so this would go unchecked")
