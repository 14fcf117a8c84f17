"""Planning: from the names that a user gives to checks, from a check to blocks, and from a block to calls."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod

from ..core import formats
from ..core.call import MODES, Call, Check, Params, Shape, Target
from ..core.errors import InputError, unknown
from ..core.formats import Format
from ..core.ops import SIGNATURES
from ..core.shapes import check_rank
from ..core.signature import Signature
from ..core.targets.select import machine
from ..oracles.elementwise import Elementwise
from ..oracles.inputs import exhaustive
from ..oracles.inputs.draw import Draw
from ..oracles.ops import ORACLES
from .job import Block, Job
from .settings import Settings

BLOCK = 2**21  # samples
MOST_IN_A_SHAPE = 2**26
MOST_IN_A_ROW = 2**23  # that is judged in one piece, with some hundred bytes for each element


def _variants(op: Signature, fmt: Format, params: Params) -> list[Params]:
    """The op's param sets, with the user's values laid over them."""
    own = {name: value for name, value in params.items() if name in op.params}
    found = [op.read_params({**variant, **own}) for variant in ORACLES[op.name].variants(fmt)]
    return [variant for i, variant in enumerate(found) if variant not in found[:i]]


def _axis_is_free(op: Signature, fmt: Format, variant: Params, given: Params) -> bool:
    """Where the user names no axis, the checks along an op's first choice also try all the others."""
    oracle = ORACLES[op.name]
    if (name := oracle.axis_param) is None or name in given:
        return False
    return bool(variant[name] == op.read_params(oracle.variants(fmt)[0])[name])


def plan(
    ops: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    modes: Sequence[str] = (),
    params: Params | None = None,
    jvp_rule: bool = False,
) -> list[Check]:
    """Each op in each dtype, mode and param set. An empty list means all that the op has.

    Few fused kernels have a jvp, so that of a reference must be named, or have a rule.
    """
    chosen = list(dict.fromkeys(SIGNATURES[name] for name in ops or SIGNATURES.names))
    fmts = list(dict.fromkeys(map(formats.find, dtypes)))
    named = [name.strip().lower() for name in modes]
    for name in named:
        if name not in MODES:
            raise unknown("mode", name, MODES)
    known = sorted({name for op in chosen for name in op.params})
    for name in params or {}:
        if name not in known:
            raise (
                unknown("param", name, known)
                if known
                else InputError(f"unknown param {name!r}; {', '.join(op.name for op in chosen)} takes none")
            )
    checks = [
        Check(op.name, fmt, mode, variant, _axis_is_free(op, fmt, variant, params or {}))
        for op in chosen
        for fmt in fmts or [x for x in op.formats if x not in op.on_request]
        for variant in (_variants(op, fmt, params or {}) if fmt in op.formats else [op.read_params({})])
        for mode in MODES
        if (mode in named if named else mode in op.modes(fmt))
        and (named or jvp_rule or mode != "jvp" or not ORACLES[op.name].traced)
        # What an op lacks is reported only where the user asked for just that.
        and (fmt in op.formats or ops)
        and (mode in op.modes(fmt) or dtypes)
    ]
    if not checks:
        raise InputError("nothing to check: no op has these dtypes and modes")
    return checks


def _check_shapes(check: Check, shapes: Sequence[Shape]) -> None:
    op, row = SIGNATURES[check.op], 0
    if len(shapes) == len(op.inputs):
        with suppress(InputError):  # the op's generator says why shapes do not fit
            outputs, row = op.out_shapes(shapes, check.params), ORACLES[check.op].longest_row(check, shapes)
            shapes = [*shapes, *outputs]
    for shape in shapes:
        check_rank(shape)
        if prod(size or 1 for size in shape) > MOST_IN_A_SHAPE:
            raise InputError(f"an array of shape {shape} is beyond a check's limit of 2^26 elements")
    if row > MOST_IN_A_ROW:
        raise InputError(
            f"in these shapes, {check.op} {check.mode} has a sum of {row:,} terms, and the limit is 2^23"
        )


def generated_blocks(check: Check, settings: Settings) -> list[Block]:
    _check_shapes(check, settings.shapes)
    if settings.exhaustive:
        oracle = ORACLES[check.op]
        obstacle = exhaustive.obstacle(oracle, check.op, check.fmt, settings.range, oracle.affords.exhaustive)
        if obstacle:
            raise InputError(f"--exhaustive: {obstacle}")
        assert isinstance(oracle, Elementwise)
        count = exhaustive.block_count(oracle, check.fmt, settings.range)
        return [Block("exhaustive", i) for i in range(count)]
    for name in settings.inputs:
        if name not in ORACLES[check.op].classes:
            raise unknown("input class", name, ORACLES[check.op].classes)
    count = -(-settings.samples // BLOCK)
    return [
        Block(name, i)
        for name in dict.fromkeys(settings.inputs)
        for i in range(1 if name in ("edges", "given") else count)
    ]


def blocks(job: Job) -> list[Block]:
    """A job that is skipped has none."""
    if job.skipped():
        return []
    given = [Block(one.inputs, number) for number, one in enumerate(job.given)]
    return given or generated_blocks(job.check, job.settings)


def draw(check: Check, settings: Settings, block: Block) -> Draw:
    return Draw(
        check.op,
        check.fmt,
        check.mode,
        check.params,
        SIGNATURES[check.op].out_formats(check.fmt, check.params, settings.out_format),
        block.inputs,
        min(max(settings.samples - block.number * BLOCK, 0) or settings.samples, BLOCK),
        settings.seed,
        block.number,
        settings.shapes,
        settings.range,
        settings.index_format,
        settings.allow,
        check.every_axis,
    )


def _within_rank(call: Call) -> Call:
    """An op may add axes to the user's shape, for the components of a vector."""
    for shape in SIGNATURES[call.op].out_shapes([x.shape for x in call.inputs], call.params):
        check_rank(shape, f"the output of {call.op}")
    return call


def generated_calls(check: Check, settings: Settings, block: Block, target: Target = "cpu") -> Iterator[Call]:
    """An exhaustive block's long arrays are made on `target`, and all others on the host."""
    oracle, drawn = ORACLES[check.op], draw(check, settings, block)
    if block.inputs != "exhaustive":
        return map(_within_rank, oracle.generate(drawn)) if settings.shapes else oracle.generate(drawn)
    assert isinstance(oracle, Elementwise)
    return exhaustive.calls(oracle, drawn, machine(target))


def calls(job: Job, block: Block, target: Target = "cpu") -> Iterator[Call]:
    if job.given:
        return iter([job.given[block.number].call])
    check, allow = job.check, job.allow
    if check.every_axis and not job.impl.takes(str(ORACLES[check.op].axis_param)):
        check = replace(check, every_axis=False)
    if job.impl.target == "cuda":  # a GPU cannot raise: a bad index there stops the device, or goes unseen
        allow |= {"unchecked-indices"}
    return generated_calls(check, replace(job.settings, allow=allow), block, target)
