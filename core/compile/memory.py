"""Raw memory for hand-written CPU tasks. Addresses are int64.

A task is given the `id` of a tuple of NumPy arrays and reads their headers itself, as a C extension
would. So one compiled task serves every rank and layout, and a call costs no dispatch on types.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])


def inlined(function: F) -> F:
    register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function)
    return function


def helper(function: F) -> F:
    register_jitable(error_model="numpy", _nrt=False)(function)
    return function


def intrinsic(typing: Callable[..., Any]) -> Any:
    return extending.intrinsic(prefer_literal=True)(typing)


ITEMS = tuple.__basicsize__
OBJECT = (
    object.__basicsize__
)  # NumPy's ABI fixes what follows: data, nd, dimensions, strides, base, dtype, flags
_I8, _I64 = ir.IntType(8), ir.IntType(64)


@intrinsic
def pointer(context: Any, address: Any, dtype: Any) -> Any:
    """`pointer(address, np.float32)[i]` reads or writes, unchecked."""
    result = types.CPointer(dtype.instance_type)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, dtype), codegen


@intrinsic
def scratch(context: Any, size: Any) -> Any:
    """The address of `size` bytes of stack, aligned to a cache line. The size is a constant."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        space = cgutils.alloca_once(builder, _I8, size.literal_value)
        space.align = 64
        return builder.ptrtoint(space, _I64)

    return types.int64(size), codegen


@intrinsic
def copy_bytes(context: Any, to: Any, source: Any, count: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        to, source = (builder.inttoptr(address, _I8.as_pointer()) for address in args[:2])
        cgutils.raw_memcpy(builder, to, source, args[2], 1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), codegen


@intrinsic
def fence(context: Any) -> Any:
    """Wait until other threads can see this one's stores, including those that bypass the cache."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.none(), codegen


@intrinsic
def call(context: Any, function: Any, *arguments: Any) -> Any:
    """Call the C function at the address `function`, such as a task or a kernel, with int64 arguments."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = zip(cgutils.unpack_tuple(builder, args[1]), signature.args[1], strict=True)
        values = [context.cast(builder, x, type, types.int64) for x, type in given]
        kind = ir.FunctionType(_I64, [_I64] * len(values))
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.int64(types.int64, types.StarArgTuple.from_types(arguments)), codegen


@inlined
def words(address: int) -> Any:
    """The memory at `address`, as an unchecked array of int64."""
    return pointer(address, types.int64)


@inlined
def item(items: int, k: int) -> int:
    """The address of object `k` in a tuple."""
    found: int = words(items + ITEMS)[k]
    return found


@inlined
def _field(arrays: int, k: int, field: int) -> int:
    value: int = words(item(arrays, k) + OBJECT)[field]
    return value


@inlined
def data(arrays: int, k: int) -> int:
    """The address of the first element of array `k`."""
    return int(_field(arrays, k, 0))


@inlined
def rank(arrays: int, k: int) -> int:
    return int(pointer(item(arrays, k) + OBJECT + 8, types.int32)[0])


@inlined
def shape(arrays: int, k: int) -> Any:
    return words(_field(arrays, k, 2))


@inlined
def strides(arrays: int, k: int) -> Any:
    return words(_field(arrays, k, 3))


@inlined
def dtype_and_flags(arrays: int, k: int) -> tuple[int, int]:
    """Only a true array has these, and not one of the headers that a repeated call gives its tasks."""
    return _field(arrays, k, 5), int(pointer(item(arrays, k) + OBJECT + 48, types.int32)[0])


@inlined
def element_size(arrays: int, k: int) -> int:
    """Of a true array. NumPy 2's ABI has it in the dtype's fourth word."""
    size: int = words(_field(arrays, k, 5) + OBJECT)[3]
    return size
