"""Numba, behind lastbit's cache. Numba itself is imported only when code is first needed."""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from threading import RLock
from types import FunctionType
from typing import Any

from ..threads import around_fork
from .cache import cached, sources
from .kernel import Slot
from .lanes import DTYPES, Lanes, fingerprint

# Listeners, each called with the name of a kernel that is about to be compiled.
on_compile: list[Callable[[str], None]] = []

# The files that turn a formula into machine code. They are part of every cache key.
COMPILER = "core/compile/*.py"
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_loaded: list[Any] = []  # keeps the libraries alive, since freeing one frees its machine code


def announce(name: str) -> None:
    for listener in on_compile:
        listener(name)


def folder_sources(function: Callable[..., Any]) -> str:
    """A hash of the files that this Numba function may call into: core/ and its own top folder."""
    return sources("core/**/*.py", f"{function.__module__.split('.')[1]}/**/*.py")


def symbol(stem: str, key: object) -> str:
    return f"{stem}_{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"


# Numba's modules import each other in circles, so two threads must not both be the first to import it.
_LOCK = RLock()
_held_for_fork: list[ExitStack] = []


@contextmanager
def compiling() -> Iterator[None]:
    """Around every use of Numba's compiler or of LLVM, their imports included."""
    with _LOCK:
        from numba.core.compiler_lock import global_compiler_lock

        with global_compiler_lock:
            yield


def _before_fork() -> None:
    """A lock that another thread holds at a fork stays held in the child for ever."""
    (held := ExitStack()).enter_context(_LOCK)
    _held_for_fork.append(held)
    if "numba" in sys.modules:
        held.enter_context(compiling())


def _after_fork() -> None:
    _held_for_fork.pop().close()


around_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


@cache
@compiling()
def toolchain() -> tuple[str, str, tuple[str, str, str]]:
    """What all machine code depends on. The last is the target: its triple, CPU and features."""
    import numba
    from numba.core.registry import cpu_target

    return sources(COMPILER), numba.__version__, cpu_target.target_context.codegen().magic_tuple()


def renamed(function: Callable[..., Any], key: object) -> FunctionType:
    """A copy under a name of its own. Closures of one function would share a linker symbol."""
    assert isinstance(function, FunctionType)
    name = symbol(function.__name__, key)
    return FunctionType(
        function.__code__.replace(co_qualname=name), function.__globals__, name, None, function.__closure__
    )


@compiling()
def _library(name: str, key: object, build: Callable[[], Any]) -> Any:
    from numba.core.compiler import CompileResult
    from numba.core.registry import cpu_target
    from numba.core.serialize import dumps

    fresh = []

    def serialized() -> bytes:
        announce(name)
        fresh.append(build())
        return bytes(dumps(fresh[0]._reduce()))

    data = cached((name, key, toolchain()), serialized)
    # This skips Numba's loading of its typing rules, which takes longer than all the rest of a start.
    result = fresh[0] if fresh else CompileResult._rebuild(cpu_target.target_context, *pickle.loads(data))
    _loaded.append(result)
    return result


def native(name: str, key: object, make: Callable[[], Callable[..., Any]], arguments: int) -> int:
    """The address of `make()` as a C function of int64 to int64.

    `key` must cover all that the code depends on, apart from the files of `COMPILER`.
    """

    def build() -> Any:
        from numba import int64
        from numba.core.ccallback import CFunc

        function = CFunc(renamed(make(), (name, key)), ((int64,) * arguments, int64), {}, dict(_OPTIONS))
        result = function._compile_uncached()
        result.library._ensure_finalized()
        return result

    result = _library(name, key, build)
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name))


class Scalar:
    """A formula over lanes as a function that Numba code calls, on the CPU or on CUDA.

    An argument is a number of the given type, or a tuple for a `Slot`. The formula returns one value, a
    tuple of one type, or a list of stores to carry out.
    """

    def __init__(self, formula: Callable[..., Lanes | Sequence[Lanes]], *types: str | Slot) -> None:
        self.types = types
        self.arguments = [
            (t if isinstance(t, Slot) else Slot(t)).placeholders(i) for i, t in enumerate(types)
        ]
        result = formula(
            *(x if isinstance(t, Slot) else x[0] for t, x in zip(types, self.arguments, strict=True))
        )
        self.single = isinstance(result, Lanes)
        self.roots = [result] if isinstance(result, Lanes) else list(result)
        self.key = (types, fingerprint(self.roots))

    @cached_property
    def _evaluate(self) -> Callable[[dict[int, Any]], list[Any]]:
        from .evaluate import evaluator

        return evaluator(self.roots, (id(node) for nodes in self.arguments for node in nodes))

    def __call__(self, *args: Any) -> Any:
        """Run it in plain Python, for the CUDA simulator."""
        values = {
            id(node): DTYPES[node.type].type(value)
            for type, nodes, arg in zip(self.types, self.arguments, args, strict=True)
            for node, value in zip(nodes, arg if isinstance(type, Slot) else [arg], strict=True)
        }
        results = self._evaluate(values)
        return results[0] if self.single else tuple(results)

    def intrinsic(self, extending: Any, types: Any, lowering: Any) -> Any:
        """This function as an intrinsic. Numba's CPU and CUDA compilers each bring their own modules."""

        def numba_type(type: str | Slot) -> Any:
            if isinstance(type, Slot):
                return types.UniTuple(numba_type(type.type), type.fields)
            return getattr(types, "boolean" if type == "bool" else DTYPES[type].name)

        first = self.roots[0].type
        returns = (
            types.none
            if first == "void"
            else numba_type(first if self.single else Slot(first, len(self.roots)))
        )
        inputs = [numba_type(type) for type in self.types]

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            emitter = lowering(builder)
            for i, (type, nodes) in enumerate(zip(self.types, self.arguments, strict=True)):
                arg = context.cast(
                    builder, builder.extract_value(args[0], i), signature.args[0][i], inputs[i]
                )
                for j, node in enumerate(nodes):
                    emitter.values[id(node)] = (
                        builder.extract_value(arg, j) if isinstance(type, Slot) else arg
                    )
            results = emitter.emit(self.roots)
            if first == "void":
                return context.get_dummy_value()
            return results[0] if self.single else context.make_tuple(builder, returns, results)

        def traced(context: Any, *args: Any) -> Any:
            return returns(types.StarArgTuple.from_types(args)), codegen

        return extending.intrinsic(traced)

    def on_cpu(self) -> Any:
        from numba import extending, types

        from .lowering import Lowering

        return self.intrinsic(extending, types, Lowering)


def vector_bytes() -> int:
    return 64 if "+avx512bw" in toolchain()[-1][2] else 32
