"""A scalar C function of floats or of doubles, called from a compiled, parallel loop."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from ...core.call import Array, Call, Check
from ...core.compile.cache import sources
from ...core.errors import InputError
from ...core.formats import F32, F64, Format
from ...core.targets.cpu import Task, compile_task, parts_for, run_task
from .arrays import Arrays, Function, Run
from .spec import Spec
from .user import UserFunction

# An op with one of these params, or with one of these names, does not map numbers to a number.
NOT_SCALAR_PARAMS = frozenset({"dim", "axes", "axis", "to"})
NOT_SCALAR_OPS = frozenset({"matmul"})
CALL_COST = 100  # in the lane operations that `parts_for` counts


class CFunction(UserFunction):
    def __init__(self, spec: Spec, jvp: Function | None, vjp: Function | None) -> None:
        library, self._symbol = spec.locate(spec.name)
        try:
            self._library = ctypes.CDLL(str(library))
            symbol = ctypes.cast(self._library[self._symbol], ctypes.c_void_p)
        except (OSError, AttributeError) as error:
            raise InputError(f"{spec.name}: {error}") from None
        self._address = np.array([symbol.value], np.int64)
        self._format = precision_of(self._address.item())
        super().__init__(spec.name, Arrays("cpu"), self._apply, jvp, vjp)

    def lacks_on(self, check: Check, trial: Call | None) -> str | None:
        op, params = check.op, check.params
        compound = params.get("overload", "scalar/scalar") != "scalar/scalar"
        if compound or op in NOT_SCALAR_OPS or params.keys() & NOT_SCALAR_PARAMS:
            return f"this {op} is no function of scalars"
        if check.fmt is not self._format:
            return f"{self._symbol} takes {self._format}"
        return super().lacks_on(check, trial)

    def stage_into(self, call: Call, out: Any) -> Run | None:
        return lambda: (self._apply(*call.inputs, out=out),)

    def _apply(self, *inputs: Array, out: Array | None = None) -> Array:
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        if any(x.dtype != self._format.dtype for x in inputs):
            raise TypeError(f"{self._symbol} takes only {self._format}")
        if out is None:
            out = np.empty(shape, self._format.dtype)
        flat = (np.ascontiguousarray(np.broadcast_to(x, shape)) for x in inputs)
        operands = (self._address, out.reshape(-1), *flat)
        run_task(_loop(self._format, len(inputs)), operands, parts_for(out.size * CALL_COST))
        return out


def precision_of(address: int) -> Format:
    """Whether the function takes floats or doubles, which a shared library does not record.

    A float travels in the low half of a double's register. So a function of floats gives, in the low
    half of its result, something that depends on the low halves of its arguments and on nothing else.
    """
    function = ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(address)
    random = np.random.default_rng(0)
    lows = random.uniform(1, 2, (1, 16, 3)).astype(np.float32).view(np.uint32)
    highs = random.uniform(0.1, 8, (4, 16, 3)).view(np.uint64) >> 32 << 32
    results = np.array([function(*arguments) for arguments in (highs | lows).view(np.float64).reshape(-1, 3)])
    found = results.view(np.uint64).astype(np.uint32).reshape(4, 16)
    return F32 if (found == found[0]).all() and len(set(found[0])) > 1 else F64


@cache
def _loop(fmt: Format, arity: int) -> int:
    def make() -> Task:
        from llvmlite import ir
        from numba import types
        from numba.extending import intrinsic

        from ...core.compile.memory import data, pointer, shape, words

        number = getattr(types, fmt.name)

        @intrinsic  # type: ignore[untyped-decorator]
        def call(context: Any, function: Any, a: Any, b: Any, c: Any) -> Any:
            def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
                kind = ir.FunctionType(args[1].type, [args[1].type] * arity)
                return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1 : 1 + arity])

            return number(types.int64, number, number, number), codegen

        def task(arrays: int, part: int, parts: int) -> int:
            function, count = words(data(arrays, 0))[0], shape(arrays, 1)[0]
            out, a = pointer(data(arrays, 1), number), pointer(data(arrays, 2), number)
            b, c = pointer(data(arrays, 1 + min(arity, 2)), number), pointer(data(arrays, 1 + arity), number)
            for i in range(count * part // parts, count * (part + 1) // parts):
                out[i] = call(function, a[i], b[i], c[i])
            return 0

        return task

    if arity > 3:
        raise TypeError("a C function may take at most three arguments")
    return compile_task(
        "loop over a C function", (sources("core/*/*.py", "checks/adapters/c.py"), fmt, arity), make
    )
