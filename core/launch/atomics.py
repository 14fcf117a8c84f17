"""What compiled threads need of the processor. Every access is sequentially consistent."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from ..compile.memory import intrinsic

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_ARCHITECTURE = binding.get_process_triple().partition("-")[0]
_X86, _ARM = _ARCHITECTURE == "x86_64", _ARCHITECTURE in ("aarch64", "arm64")


def _word(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _I64.as_pointer())


def _instruction(builder: Any, name: str, *args: Any, result: Any = None) -> Any:
    signature = ir.FunctionType(result or ir.VoidType(), [x.type for x in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), args)


@intrinsic
def read(context: Any, address: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_word(builder, args[0]), "seq_cst", 8)

    return types.int64(types.int64), codegen


def _update(op: str) -> Any:
    def typing(context: Any, address: Any, value: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.atomic_rmw(op, _word(builder, args[0]), args[1], "seq_cst")

        return types.int64(types.int64, types.int64), codegen

    typing.__name__ = op
    return intrinsic(typing)


# Each gives the word as it was before.
exchange, fetch_add, fetch_or = _update("xchg"), _update("add"), _update("or")


@intrinsic
def replace(context: Any, address: Any, old: Any, new: Any) -> Any:
    """Whether the word held `old`, and so now holds `new`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(_word(builder, args[0]), *args[1:], "seq_cst"), 1)

    return types.boolean(*[types.int64] * 3), codegen


@intrinsic
def pause(context: Any) -> Any:
    """Idle for some tens of cycles, inside a loop that waits for another thread."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if _X86:
            _instruction(builder, "x86.sse2.pause")
        elif _ARM:
            _instruction(builder, "aarch64.isb", _I32(15))
        return context.get_dummy_value()

    return types.none(), codegen


@intrinsic
def float_mode(context: Any) -> Any:
    """This thread's floating-point control register: how it rounds, and whether it flushes subnormals."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if _ARM:
            return _instruction(builder, "aarch64.get.fpcr", result=_I64)
        if not _X86:
            return _I64(0)
        _instruction(builder, "x86.sse.stmxcsr", cell := cgutils.alloca_once(builder, _I32))
        return builder.zext(builder.load(cell), _I64)

    return types.int64(), codegen


@intrinsic
def set_float_mode(context: Any, mode: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if _ARM:
            _instruction(builder, "aarch64.set.fpcr", args[0])
        elif _X86:
            cell = cgutils.alloca_once_value(builder, builder.trunc(args[0], _I32))
            _instruction(builder, "x86.sse.ldmxcsr", cell)
        return context.get_dummy_value()

    return types.none(types.int64), codegen
