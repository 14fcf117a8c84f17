"""The CUDA programs that a call would launch, found without a GPU."""

from collections.abc import Sequence
from ctypes import memset

from ...core.call import Call
from ...core.targets.cuda import Cuda
from ...core.targets.grid import Program
from ...engine.ops import OPS


class _Recorder(Cuda):
    """A device with no memory: it notes each launch, and reads as zeros."""

    def __init__(self) -> None:
        self.programs: dict[Program, None] = {}

    def describe(self) -> str:
        return "no device"

    def allocate(self, size: int, zeroed: bool) -> tuple[int, object]:
        return 0, None

    def upload(self, to: int, source: int, size: int) -> None:
        pass

    def download(self, to: int, source: int, size: int) -> None:
        memset(to, 0, size)

    def launch(self, program: Program, count: int, words: Sequence[int]) -> None:
        self.programs[program] = None


def programs_of(call: Call) -> list[Program]:
    on, op = _Recorder(), OPS[call.op]
    inputs = [on.put(x) for x in call.inputs]
    if call.mode == "vjp":
        op.vjp(
            on,
            call.fmt,
            call.params,
            inputs,
            on.put(call.grad),
            [x.differentiable for x in op.signature.inputs],
        )
    elif call.mode == "jvp":
        op.jvp(on, call.fmt, call.params, inputs, [None if t is None else on.put(t) for t in call.tangents])
    else:
        shape = op.out_shape([x.shape for x in inputs], call.params)
        op.forward(
            on, call.fmt, call.params, inputs, on.empty(shape, op.out_format(call.fmt, call.params).dtype)
        )
    return list(on.programs)
