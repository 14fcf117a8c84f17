"""Failing calls that their results do not hold: large ones, and those of a reference while it is an op."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ...core import formats
from ...core.call import Array, Call, Check, Outputs, Recipe
from ...core.ops import SIGNATURES
from ..io.stored import call_of
from ..job import Block, Job
from ..plan import draw
from ..results import Result, Witness
from ..settings import Settings
from ..witness import recalled

if TYPE_CHECKING:
    from ...oracles.like.oracle import Like


class Draft(NamedTuple):
    """A case to save. Without arrays, only the whole sweep shows the failure."""

    result: Result
    witness: Witness | None
    settings: Settings
    keys: dict[str, Any]  # params, arrays and wrt
    # Under "inputs", "tangents" and "grad", by name. The gradient of an only output is named "".
    arrays: dict[str, dict[str, Array]]


def arrays_of(call: Call) -> dict[str, dict[str, Array]]:
    op = SIGNATURES[call.op]
    groups: list[tuple[str, Sequence[str], Outputs]] = [
        ("inputs", op.input_names, call.inputs),
        ("tangents", op.input_names, call.tangents),
        ("grad", [y.name for y in op.outputs] if op.outputs[1:] else [""], call.grads),
    ]
    return {
        key: {name: x for name, x in zip(names, own, strict=True) if x is not None}
        for key, names, own in groups
        if own
    }


def draft_of(result: Result, witness: Witness, settings: Settings, call: Call) -> Draft:
    params = {key: value for key, value in call.params.items() if value is not None}
    return Draft(result, witness, settings, {"params": params} if params else {}, arrays_of(call))


def large_drafts(job: Job, results: Iterable[Result]) -> Iterator[Draft]:
    """For each of a job's results, its worst failure of which it holds only excerpts."""
    for result in results:
        failed = (x for x in (result.worst, *result.examples.values()) if x and x.failed and x.inputs)
        if (witness := next((x for x in failed if not x.whole), None)) and (call := recalled(job, witness)):
            yield draft_of(result, witness, job.settings, call)


def _call(result: Result, witness: Witness | None, oracle: Like, settings: Settings) -> Call | None:
    from ...oracles.inputs.around import GIVEN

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
        arrays = arrays_of(call) if call else {}
        yield Draft(result, witness, settings, {key: x for key, x in keys.items() if x}, arrays)
