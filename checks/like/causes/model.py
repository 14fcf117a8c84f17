"""A model of a fault: which steps of the reference's graph it replaces, and how it is put in words."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ....core.call import Array
from ....core.ops import SIGNATURES
from ....oracles.graph.boxes import reduced_axes
from ....oracles.graph.nodes import Node
from .evidence import Hook, Key, Trial

Step = Callable[..., Array]
TILES = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_NOUNS = {"add": "addition", "sub": "subtraction", "mul": "product", "div": "division", "neg": "negation"}
_NOUNS |= {"where": "mask", "maximum": "clamp", "max": "maximum", "cumsum": "running sum"}
# Operations that are one step, whose name would add nothing.
_OPERATORS = (
    "",
    "add",
    "sub",
    "mul",
    "div",
    "pow",
    "to",
    "float",
    "astype",
    "multiply",
    "subtract",
    "divide",
)


class Model(NamedTuple):
    cause: str
    text: str
    keys: Sequence[Key]
    hook: Callable[[Node], Hook]
    least: float = 0.9  # the share of the wrong elements that it must give

    def hooks(self, trial: Trial) -> Mapping[Node, Hook]:
        return {node: self.hook(node) for key in self.keys if (node := trial.nodes.get(key))}


def line_of(node: Node) -> str:
    return f"line {node.origin.line}: " if node.origin.line else ""


def shown(x: float) -> str:
    return f"{x:.6g}".replace("e-0", "e-").replace("e+0", "e")


def noun(node: Node) -> str:
    """What the user would call the step."""
    name, own = node.origin.name.strip("_"), _NOUNS.get(node.op, node.op)
    if node.origin.backward:
        return f"the {own} in the gradient of {name}" if name not in _OPERATORS else f"the gradient's {own}"
    if name in ("mean", "variance", "sum", "matmul") and node.op in ("sum", "matmul"):
        return f"the {name}"
    return f"the {own}" if name in (node.op, *_OPERATORS) else f"the {own} in {name}"


def same_hook(hook: Hook) -> Callable[[Node], Hook]:
    return lambda node: hook


def name_of(node: Node, trial: Trial) -> str:
    names = SIGNATURES[trial.call.op].input_names
    return names[node.detail] if node.detail < len(names) else "the incoming gradient"


def reductions(trial: Trial, *ops: str) -> Iterator[tuple[list[Key], Node]]:
    """Each alone; and those of one length together, since one loop often makes several."""
    groups: dict[tuple[int, bool], list[Key]] = {}
    for key, node in trial.nodes.items():
        if node.op in ops and node.fmt.floating:
            groups.setdefault((length_of(node), node.origin.backward), []).append(key)
            yield [key], node
    for keys in (keys for keys in groups.values() if keys[1:]):
        yield keys, min(map(trial.nodes.__getitem__, keys), key=lambda node: node.op == "max")


def length_of(node: Node) -> int:
    return int(np.prod([node.args[0].shape[i] for i in reduced_axes(node)]))
