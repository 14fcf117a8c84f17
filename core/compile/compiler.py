"""Numba, behind lastbit's cache. Numba itself is imported only when code is first needed."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from types import FunctionType
from typing import Any

from ..errors import InternalError
from . import host
from .cache import cached, sources
from .kernel import Slot
from .lanes import DTYPES, Lanes, fingerprint

# Listeners, each called with the name of a kernel that is about to be compiled.
on_compile: list[Callable[[str], None]] = []

# The files that turn a formula into machine code. They are part of every cache key.
COMPILER = "core/compile/*.py"
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def announce(name: str) -> None:
    for listener in on_compile:
        listener(name)


def folder_sources(function: Callable[..., Any]) -> str:
    """A hash of the files that this Numba function may call into: core/ and its own top folder."""
    return sources("core/**/*.py", f"{function.__module__.split('.')[1]}/**/*.py")


def symbol(stem: str, key: object) -> str:
    return f"{stem}_{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"


@cache
def toolchain() -> tuple[str, str, host.Processor]:
    """What all machine code depends on. Each Numba has its own llvmlite, which is far quicker to import."""
    import llvmlite

    return sources(COMPILER), llvmlite.__version__, host.processor()


def renamed(function: Callable[..., Any], key: object) -> FunctionType:
    """A copy under a name of its own. Closures of one function would share a linker symbol."""
    assert isinstance(function, FunctionType)
    name = symbol(function.__name__, key)
    return FunctionType(
        function.__code__.replace(co_qualname=name), function.__globals__, name, None, function.__closure__
    )


def linked(name: str, key: object, make: Callable[[str], Any]) -> int:
    """The address of the function that `make(symbol)` defines in a parsed and optimised module."""
    entry = symbol("loop", (name, key))

    def build() -> bytes:
        announce(name)
        module = make(entry)
        foreign = [x.name for x in (*module.functions, *module.global_variables) if x.is_declaration]
        needed = " ".join(x for x in foreign if not x.startswith("llvm."))
        return needed.encode() + b"\n" + bytes(host.compiler().emit_object(module))

    with host.LOCK:
        if not host.address_of(entry):
            needed, _, code = cached((name, key, toolchain()), build).partition(b"\n")
            _resolve(needed.decode().split())
            host.load(code)
        return host.address_of(entry)


def _resolve(symbols: Sequence[str]) -> None:
    """LLVM aborts at a symbol that it cannot find. Code that can raise calls into Numba's runtime."""
    if not all(map(host.llvm().address_of_symbol, symbols)):
        import numba

        numba.cfunc("void()")(lambda: None)  # its first compilation makes the runtime known to LLVM
        if missing := [x for x in symbols if not host.llvm().address_of_symbol(x)]:
            raise InternalError(f"compiled code calls {', '.join(missing)}, which this process lacks")


def native(name: str, key: object, make: Callable[[], Callable[..., Any]], arguments: int) -> int:
    """The address of `make()` as a C function of int64 to int64.

    `key` must cover all that the code depends on, apart from the files of `COMPILER`.
    """

    def through_numba(entry: str) -> Any:
        from numba import cfunc, config, int64

        # NUMBA_DISABLE_JIT is for debugging the program's own functions. A task cannot run as Python.
        disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
        try:
            function = cfunc(int64(*(int64,) * arguments), **_OPTIONS)(make())
        finally:
            config.DISABLE_JIT = disabled
        module = host.llvm().parse_assembly(function.inspect_llvm())
        for x in (*module.functions, *module.global_variables):
            if x.name == function.native_name:
                x.name = entry
            elif not x.is_declaration and not x.name.startswith("llvm."):
                x.linkage = "internal"
        # With nothing else exported, these drop the paths for exceptions that are never raised.
        host.run_passes(module, ("ipsccp", "simplify_cfg", "global_dead_code_eliminate"))
        return module

    return linked(name, key, through_numba)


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
    return 64 if host.processor().has("avx512bw") else 32
