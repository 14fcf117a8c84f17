"""The calls on which a kernel failed against a reference, gathered while that reference is an op."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ...core import formats
from ...core.call import Array, Call, Check, Outputs, Recipe
from ...oracles.inputs.around import GIVEN
from ...oracles.like.oracle import Like
from ..io.stored import call_of
from ..job import Block
from ..plan import draw
from ..results import Result, Witness
from ..settings import Settings


class Draft(NamedTuple):
    """A case to save. Without arrays, only the whole sweep shows the failure."""

    result: Result
    witness: Witness | None
    settings: Settings
    keys: dict[str, Any]  # params, arrays and wrt
    # Under "inputs", "tangents" and "grad", by name. The gradient of an only output is named "".
    arrays: dict[str, dict[str, Array]]


def _call(result: Result, witness: Witness | None, oracle: Like, settings: Settings) -> Call | None:
    if witness and witness.inputs:
        return call_of(witness, result.op, result.dtype, result.mode)
    recipe = witness and witness.recipe
    if not witness and settings.inputs[0] == "given" and not result.classes:  # it stopped at the example
        recipe = Recipe("given", GIVEN.text, dict(oracle.sizes))
    check = Check(result.op, formats.find(result.dtype), result.mode, result.params)
    return oracle.remade(draw(check, settings, Block(recipe.inputs, 0)), recipe) if recipe else None


def drafts_of(
    results: Iterable[Result], oracle: Like, settings: Settings, given: Sequence[Call] = ()
) -> Iterator[Draft]:
    """`given` are the calls of a job that generated none."""
    op, forms = oracle.signature, oracle.template.forms
    for result in (result for result in results if result.verdict in ("fail", "error")):
        witness = result.examples.get("smallest", result.worst) if result.failures else None
        if given:
            call: Call | None = given[witness.origin[0] if witness else 0]
        else:
            call = _call(result, witness, oracle, settings)
        leaves = [form.name for form in forms if form.requires_grad]
        keys = {
            "params": dict(call.params if call else result.params),
            "arrays": call and oracle.template.library,
            "wrt": leaves if result.mode == "forward" else op.tangent_names,
        }
        if oracle.bundled:  # the other two are options of the kernel
            keys = {"params": keys["params"]}
        outputs = [y.name for y in op.outputs] if op.outputs[1:] else [""]
        groups: list[tuple[str, Sequence[str], Outputs]] = (
            [
                ("inputs", op.input_names, call.inputs),
                ("tangents", op.input_names, call.tangents),
                ("grad", outputs, call.grads),
            ]
            if call
            else []
        )
        arrays = {
            key: {name: x for name, x in zip(names, own, strict=True) if x is not None}
            for key, names, own in groups
            if own
        }
        yield Draft(result, witness, settings, {key: x for key, x in keys.items() if x}, arrays)
