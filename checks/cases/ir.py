"""What a scatter IR file asks to be checked."""

import io
from collections.abc import Sequence
from pathlib import Path

from ...core.call import Call, Check, Mode, Params, Shape
from ...core.errors import InputError
from ...core.formats import Format
from ...core.ops import SIGNATURES
from ...engine.ir import ScatterOpIr
from ..io.arrays import check_shape, naming
from ..io.kinds import marked_kind, mistaken
from ..io.literals import Literal, claimed_format, plain, read_operand
from .given import forward_call

MAX_BYTES = 2**20


def read_ir(
    path: Path, ops: Sequence[str] = (), dtypes: Sequence[str] = (), params: Params | None = None
) -> ScatterOpIr:
    """The IR in a file. The ops, dtypes and params named beside it must agree with it."""
    with path.open("rb") as file, naming(path):
        if kind := marked_kind(io.BytesIO(text := file.read(MAX_BYTES + 1))):
            raise InputError(mistaken(kind, "an IR in JSON"))
        if len(text) > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        ir = ScatterOpIr.from_json(text)
        for name, tensor in ir.inputs.items():
            with naming(f"{name}.shape"):
                check_shape(tensor.shape)
        for op in ops:
            if SIGNATURES[op].name != "scatter":
                raise InputError(f"it describes scatter, not {op}")
        for dtype in dtypes:
            if dtype != ir.tensor.fmt.name:
                raise InputError(f"tensor.dtype: the IR has {ir.tensor.dtype}, the command line {dtype}")
        for name, value in SIGNATURES["scatter"].read_params({**ir.params, **(params or {})}).items():
            if ir.params.get(name, value) != value:
                raise InputError(f"{name}: the IR has {ir.params[name]}, the command line {value}")
    return ir


def check_of(ir: ScatterOpIr, mode: Mode = "forward") -> tuple[Check, tuple[Shape, ...], Format]:
    """The check, the shapes of its inputs and the format of its indices."""
    check = Check("scatter", ir.tensor.fmt, mode, SIGNATURES["scatter"].read_params(ir.params))
    return check, tuple(tensor.shape for tensor in ir.inputs.values()), ir.indices.fmt


def call_of(ir: ScatterOpIr, literals: Sequence[Literal], folder: Path) -> Call:
    """The forward call on this data. A literal takes the IR's dtype; a file must already have it."""
    arrays = []
    for (name, tensor), literal in zip(ir.inputs.items(), literals, strict=True):
        with naming(f"input {name}"):
            own = claimed_format(literal, folder, tensor.fmt)
            arrays.append(plain(read_operand(literal, own or tensor.fmt, folder)))
    ir.check_data(*arrays)
    return forward_call("scatter", ir.tensor.fmt, arrays, ir.params)
