"""YAML as strings, lists and dicts that know their line. Nothing is resolved, so a number keeps its text.

The nodes are composed here, from libyaml's events: its own composer recurses without a limit, and
lets duplicate keys and unbounded aliases through.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import yaml

from ...core.errors import InputError

MAX_DEPTH = 80
MAX_VALUES = 5_000_000  # with aliases expanded; a long string counts once for each 64 characters

_TAGS = {None, "!", *(f"tag:yaml.org,2002:{t}" for t in ("str", "int", "float", "bool", "seq", "map"))}
_DECIMAL_COMMA = "write numbers with a decimal point and no thousands separator, and ', ' between them"


class Flaw(InputError):
    """Bad input, with its line where it has one."""

    def __init__(self, message: str, line: int | None) -> None:
        super().__init__(message)
        self.line = line


class Text(str):
    __slots__ = ("line",)
    line: int


class Items(list[Any]):
    __slots__ = ("flaws", "line")
    line: int
    flaws: tuple[Flaw, ...]  # here or further in; they spoil this node and leave its siblings alone


class Fields(dict[str, Any]):
    __slots__ = ("flaws", "line")
    line: int
    flaws: tuple[Flaw, ...]


Node: TypeAlias = Text | Items | Fields


def flaw(node: object, message: object) -> Flaw:
    """An error at `node`, unless the message is one that has a line of its own."""
    return Flaw(str(message), getattr(message, "line", None) or getattr(node, "line", None))


def quoted(text: object) -> str:
    return repr(text if len(text := str(text)) <= 40 else f"{text[:37]}...")


def documents(source: bytes) -> Iterator[Node]:
    """Each document that is not empty. A syntax error or a limit raises `Flaw` and ends the stream."""
    parser = yaml.CBaseLoader(source)
    composer = _Composer(parser)
    try:
        while event := parser.get_event():
            if isinstance(event, yaml.NodeEvent) and (node := composer.compose(event, 0)) != "":
                yield node
    except yaml.MarkedYAMLError as error:
        since = error.context_mark
        context = f" ({error.context} on line {since.line + 1})" if since else ""
        line = error.problem_mark.line + 1 if error.problem_mark else None
        if "cannot start any token" in str(error.problem):
            context = "; indent with spaces and not tabs, and quote text that starts with ` @ or %"
        elif "\N{NO-BREAK SPACE}".encode() in source:
            context += "; it holds no-break spaces, which YAML takes for letters"
        raise Flaw(f"broken YAML: {error.problem}{context}", line) from None
    except yaml.reader.ReaderError as error:
        line = source.count(b"\n", 0, error.position) + 1
        raise Flaw(f"{error.reason}; save it as UTF-8, or as UTF-16 with a byte-order mark", line) from None


@dataclass
class _Anchor:
    node: Node
    values: int
    height: int


class _Composer:
    def __init__(self, parser: Any) -> None:
        self.next = parser.get_event
        self.anchors: dict[str, _Anchor] = {}
        self.values = 0
        self.deepest = 0

    def compose(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        kind = type(event)
        if kind is yaml.AliasEvent:
            if (anchor := self.anchors.get(event.anchor)) is None:
                raise Flaw(f"*{event.anchor} names no anchor that ends above it", line)
            self.count(anchor.values, depth + anchor.height, line)
            return anchor.node
        if event.tag not in _TAGS:
            raise Flaw(f"the tag {quoted(event.tag)} is not supported", line)
        values, deepest, self.deepest = self.values, self.deepest, depth
        node: Node
        if kind is yaml.ScalarEvent:
            node = Text(event.value)
            self.count(1 + len(node) // 64, depth, line)
        else:
            self.count(1, depth, line)
            node = self.items(depth + 1) if kind is yaml.SequenceStartEvent else self.fields(depth + 1)
        node.line = line
        if event.anchor:
            self.anchors[event.anchor] = _Anchor(node, self.values - values, self.deepest - depth)
        if deepest > self.deepest:
            self.deepest = deepest
        return node

    def count(self, values: int, depth: int, line: int) -> None:
        self.values += values
        if self.values > MAX_VALUES:
            raise Flaw(f"more than {MAX_VALUES:,} values, with aliases expanded; use {{file: ...}}", line)
        if depth > self.deepest:
            self.deepest = depth
        if depth > MAX_DEPTH:
            raise Flaw(f"nested more than {MAX_DEPTH} deep", line)

    def items(self, depth: int) -> Items:
        node, flaws = Items(), list[Flaw]()
        tight: list[bool] = []  # for each comma between two numbers on one line, whether no space follows
        end = None
        while type(event := self.next()) is not yaml.SequenceEndEvent:
            item = self.compose(event, depth)
            if not isinstance(item, Text):
                flaws += item.flaws
            elif end and end.line == event.start_mark.line and item[-1:].isdigit():
                tight.append(event.start_mark.column == end.column + 1)
                if tight[-1] and not (item[0].isdigit() and "." not in item and _whole(node[-1])):
                    tight.append(True)  # surely a separator, so this list uses bare commas
            node.append(item)
            end = event.end_mark
        if any(tight) and not all(tight) and not any(a and b for a, b in pairwise(tight)):
            flaws.append(flaw(node[0], f"some commas in this list may be decimal commas; {_DECIMAL_COMMA}"))
        node.flaws = tuple(flaws)
        return node

    def fields(self, depth: int) -> Fields:
        node, flaws = Fields(), list[Flaw]()
        while type(event := self.next()) is not yaml.MappingEndEvent:
            key, value = self.compose(event, depth), self.compose(self.next(), depth)
            flaws += getattr(value, "flaws", ())
            if not isinstance(key, Text):
                flaws.append(flaw(key, "a key must be a plain name"))
            elif value == "" and key[:1].isdigit():
                flaws.append(flaw(key, f"a comma cuts {quoted(key)} off the value before; {_DECIMAL_COMMA}"))
            elif value == "" and ":" in key:
                flaws.append(flaw(key, f"put a space after the colon in {quoted(key)}"))
            elif key in node:
                flaws.append(flaw(key, f"duplicate key {quoted(key)}"))
            else:
                node[key] = value
        if (merged := node.pop("<<", None)) is not None:
            for other in merged if isinstance(merged, Items) else [merged]:
                if isinstance(other, Fields):
                    node.update({key: value for key, value in other.items() if key not in node})
                else:
                    flaws.append(flaw(merged, "<< merges only mappings"))
        node.flaws = tuple(flaws)
        return node


def _whole(node: Node) -> bool:
    return isinstance(node, Text) and node.lstrip("+-").isdigit()
