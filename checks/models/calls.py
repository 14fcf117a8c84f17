"""One call of an operator, held to the operator's own definition as a graph."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import log, sqrt
from typing import Any, NamedTuple

import numpy as np
import torch

from ...core.call import Array
from ...core.errors import InputError
from ...core.foreign import on_host
from ...core.formats import of
from ...oracles.graph.allowance.examiner import Examiner
from ...oracles.graph.arguments import Arguments, returned
from ...oracles.graph.boxes import Box
from ...oracles.graph.nodes import Graph
from ...oracles.like.operators import ANCHOR, Operator
from ...oracles.like.scalars import traced
from ..adapters.torch import tensor_of
from ..isolation.layout import duplicate
from ..like.confirm import Suspect
from ..like.tally import tally_of
from ..results import Tally
from . import losses
from .ranking import worse
from .tensors import tensors_in

MOST_JUDGED = 2**26  # elements of one output
_MOST_GRAPHS = 4096  # an optimizer's numbers change with every step
_CHANCE = 1e-12  # that sound random bits fail


@dataclass
class Judgement:
    tally: Tally = field(default_factory=Tally)
    losses: dict[str, float] = field(default_factory=dict)
    sampled: bool = False
    suspects: list[Suspect] = field(default_factory=list)  # each output's worst element


@dataclass(frozen=True, eq=False)
class _Definition:
    graph: Graph

    @cached_property
    def probe(self) -> Box | None:
        return losses.probe_of(next(iter(self.graph.outputs.values())))


class Definitions:
    """The layers of a model repeat, so each kind of call is traced once."""

    def __init__(self) -> None:
        self._known: dict[object, _Definition | str] = {}

    def of(self, operator: Operator, arguments: Arguments) -> _Definition:
        layout = [(x.shape, x.dtype) for x in arguments.arrays]
        key = operator, repr((arguments.template.kwargs, arguments.params)), *layout
        if (found := self._known.get(key)) is None:
            try:
                found = _Definition(traced(operator, arguments))
            except InputError as error:
                found = str(error).removeprefix("the reference: ")
            if len(self._known) >= _MOST_GRAPHS:
                self._known.clear()
            if isinstance(found, str) or not found.graph.specialised:
                self._known[key] = found
        if isinstance(found, str):
            raise InputError(found)
        return found


class Pending(NamedTuple):
    """A call that is about to run. It holds copies of the inputs that the operator will change."""

    operator: Operator
    arguments: Arguments
    definition: _Definition
    written: list[Any]  # the inputs in which it leaves outputs that it does not return

    @staticmethod
    def of(
        operator: Operator, named: Mapping[str, Any], changed: Sequence[Any], definitions: Definitions
    ) -> "Pending":
        """Raises `InputError` if it cannot be judged."""
        if not tensors_in(named):  # the tracer knows its library by an array
            named = {**named, ANCHOR: torch.empty(0)}
        arguments = Arguments.of(None, (), named)
        definition = definitions.of(operator, arguments)
        tensors = list({id(x): x for x in tensors_in(named)}.values())
        # A batch norm changes its running statistics, though its schema does not say so.
        written = [tensors[k] for k in definition.graph.written.values()]
        if storages := {x.untyped_storage() for x in (*changed, *written)}:
            pairs = zip(tensors, arguments.arrays, strict=True)
            arrays = (duplicate(array) if x.untyped_storage() in storages else array for x, array in pairs)
            arguments = replace(arguments, arrays=tuple(arrays))
        return Pending(operator, arguments, definition, written)

    def outputs(self, result: Any) -> dict[str, Array]:
        graph = self.definition.graph
        found = returned(self.operator.outputs(result)) | dict(zip(graph.written, self.written, strict=True))
        arrays = {name: on_host(x) for name, x in found.items() if torch.is_tensor(x) and x.numel()}
        for name, x in arrays.items():
            root = graph.outputs.get(name)
            if not root or (root.shape, root.fmt) != (x.shape, of(x.dtype)):
                defined = f"{root.fmt}{list(root.shape)}" if root else "none"
                raise InputError(
                    f"its output {name} is {x.dtype}{list(x.shape)}, and its definition's {defined}"
                )
        return arrays

    def blanks(self) -> dict[str, Array]:
        return {name: np.zeros(y.shape, y.fmt.dtype) for name, y in self.definition.graph.outputs.items()}

    def judge(self, outputs: Mapping[str, Array], allow: Collection[str], probing: bool = False) -> Judgement:
        roots, inputs = [self.definition.graph.outputs[name] for name in outputs], self.arguments.arrays
        examiner, own = Examiner(roots, inputs, allow), Judgement()
        examiner.maps = False
        for k, (root, got) in enumerate(zip(roots, outputs.values(), strict=True)):
            found = examiner.judge(k, got, most=MOST_JUDGED)
            own.tally.merge(tally_of(found))
            own.sampled |= found.count + found.unspecified < got.size
            if found.worst:
                own.suspects.append(Suspect(self.operator.__name__, inputs, root, examiner, found.worst))
            if root.fmt.floating:
                lost = losses.of_range(root, got, found, examiner, inputs)
                # A wider output, as attention's logsumexp, need be no better than the first.
                lost |= losses.of_rounding(root, found) if root.fmt.bits <= roots[0].fmt.bits else {}
                own.losses = worse(own.losses, lost)
        if probing and (probe := self.definition.probe):
            own.losses |= losses.of_cancellation(
                next(iter(self.definition.graph.outputs.values())), probe, inputs
            )
        return own

    def as_it_was(self) -> dict[str, Any]:
        """The arguments by name, with new tensors."""
        template, arrays, params = self.arguments.template, self.arguments.arrays, self.arguments.params
        tensors = [
            tensor_of(duplicate(x), form.device) for x, form in zip(arrays, template.forms, strict=True)
        ]
        return template.fill(tensors, params)[1]


def judge_bernoulli(got: Array, p: float) -> Judgement:
    """A dropout's mask has only zeros and ones, and by Hoeffding's bound about as many ones as it should."""
    ones = np.count_nonzero(got == 1)
    others = got.size - ones - np.count_nonzero(got == 0)
    share = abs(ones - p * got.size) / sqrt(got.size * log(2 / _CHANCE) / 2)
    tally = Tally(
        got.size, int(others or (share > 1) * round(abs(ones - p * got.size))), max_share=float(share)
    )
    return Judgement(tally)
