"""A file in KernelBench's form: a module's class, `get_init_inputs` for its arguments, and `get_inputs`.

Its sizes are globals, from which other globals may follow, as in `bias_shape = (channels, 1, 1)`.
"""

import ast
import inspect
import symtable
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from ...core.errors import InputError, unknown
from ...core.foreign import is_tensor
from ...oracles.graph.arguments import is_module, mapped, returned
from ...oracles.graph.fronts.trace import restored
from ...oracles.like.example import Sizes, seeded
from ...oracles.like.modules import Functional, is_module_class
from ..adapters.adapter import blamed
from ..adapters.arrays import library
from ..adapters.source import find, home_of, rules_of
from ..adapters.spec import Spec
from .kernel import Calling, LikeKernel

MOST_BYTES = 2**31  # of a call's arrays; a check's two processes take about four times as much


def _names(statement: ast.AST, context: type) -> set[str]:
    return {x.id for x in ast.walk(statement) if isinstance(x, ast.Name) and isinstance(x.ctx, context)}


def _globals(table: symtable.SymbolTable) -> set[str]:
    own = {x.get_name() for x in table.get_symbols() if x.is_global()}
    return own.union(*map(_globals, table.get_children()))


def _is_size(x: Any) -> bool:
    return type(x) is int or (type(x) in (tuple, list) and {type(n) for n in x} == {int})


class Globals:
    """The sizes of a file that has been run."""

    def __init__(self, file: ModuleType) -> None:
        self.values, self.path = vars(file), file.__file__ or ""
        source = inspect.getsource(file)
        self._assignments = [x for x in ast.parse(source).body if isinstance(x, ast.Assign | ast.AnnAssign)]
        self._reads = {
            table.get_name(): _globals(table)
            for table in symtable.symtable(source, self.path, "exec").get_children()
        }
        for statement in self._assignments:
            for name in _names(statement, ast.Store):
                self._reads[name] = self._reads.get(name, set()) | _names(statement, ast.Load)
        self.sizes = [name for name, x in self.values.items() if name in self._reads and _is_size(x)]

    def behind(self, name: str) -> set[str]:
        """The globals that a function, a class or another global depends on."""
        found, new = set[str](), {name}
        while new:
            found |= new
            new = {other for own in new for other in self._reads.get(own, ())} - found
        return found - {name}

    def resize(self, sizes: Sizes) -> None:
        """A tuple gets the size in each place. Assignments that follow from a size are run again."""
        new = {
            name: n if type(old := self.values[name]) is int else type(old)([n] * len(old))
            for name, n in sizes.items()
        }
        self.values.update(new)
        changed = set(new)
        for statement in self._assignments:
            if changed & _names(statement, ast.Load):
                exec(compile(ast.Module([statement], []), self.path, "exec"), self.values)
                changed |= _names(statement, ast.Store)
                self.values.update(new)

    @contextmanager
    def resized(self, sizes: Sizes) -> Iterator[None]:
        before = dict(self.values)
        try:
            self.resize(sizes)
            yield
        finally:
            self.values.update(before)


@dataclass(frozen=True)
class Blueprint:
    """How the kernel's process builds its module, and what that must then hold."""

    args: tuple[Any, ...]
    sizes: Sizes
    seed: int
    layout: dict[str, str]
    training: bool = True

    def open(self, calling: Calling, spec: Spec) -> LikeKernel:
        library("torch")
        with seeded(self.seed):
            found = find(spec, spec.name)
        if is_module_class(found):
            own = Globals(home_of(spec, spec.name))  # a solution often repeats its problem's sizes
            with blamed(), seeded(self.seed):
                own.resize({name: n for name, n in self.sizes.items() if name in own.sizes})
                found = found(*self.args).to(calling.target).train(self.training)
        if is_module(found):
            (found := Functional(found)).refuse_other(self.layout)
        elif self.layout:
            raise InputError(f"{spec.name} must be a module or its class, as the reference has parameters")
        return LikeKernel(spec.name, calling, found, *rules_of(spec))


class Problem:
    """`model` is a module, or what makes one. Raises `Raised` where the user's code fails."""

    def __init__(self, model: Any, file: ModuleType, sizes: Sizes, seed: int, device: str = "cpu") -> None:
        self.globals, self.device = Globals(file), device
        for name in (name for name in sizes if name not in self.globals.sizes):
            raise InputError(f"{Path(self.globals.path).name}: {unknown('size', name, self.globals.sizes)}")
        self._maker = getattr(model, "__name__", type(model).__name__)
        with blamed(), seeded(seed):
            self.globals.resize(sizes)
            args = tuple(self.globals.values.get("get_init_inputs", tuple)())
        with blamed(), seeded(seed):
            self.module = model if is_module(model) else model(*args)
        if not is_module(self.module):
            raise InputError(f"{self._maker}() gives a {type(self.module).__name__}, and no torch.nn.Module")
        with blamed():
            self.module.to(device)
        self.blueprint = Blueprint(args, sizes, seed, Functional(self.module).layout)

    def without_dropout(self) -> "Problem":
        """No two runs of a dropout agree, so a model with one is checked in eval mode."""
        dropout = library("torch").torch.nn.modules.dropout
        if any(type(x).__module__ == dropout.__name__ and x.training and x.p for x in self.module.modules()):
            self.module.eval()
            self.blueprint = replace(self.blueprint, training=False)
        return self

    @cached_property
    def free(self) -> dict[str, int]:
        """The sizes of the inputs that the module does not depend on, so that a check may vary them."""
        own = self.globals
        fixed = own.behind("get_init_inputs") | own.behind(self._maker)
        sizes = {
            name: own.values[name]
            for name in own.sizes
            if name in own.behind("get_inputs") - fixed and not own.behind(name) & set(own.sizes)
        }
        sizes = {name: x if type(x) is int else len(x) == 1 and x[0] for name, x in sizes.items()}
        return {name: n for name, n in sizes.items() if n > 0}

    def inputs(self, sizes: Mapping[str, int], trained: bool = False) -> Any:
        """With `trained`, floats require a gradient."""

        def placed(name: str, x: Any) -> Any:
            if not is_tensor(x):
                return x
            x = x.to(self.device)
            return x.requires_grad_() if trained and x.is_floating_point() else x

        with self.globals.resized(sizes):
            found = self.globals.values["get_inputs"]()
        return mapped([found] if is_tensor(found) else found, placed)

    def example(self) -> Callable[..., Any]:
        """As `args` of a check. Where parameters are trained, the layer before needs its gradient too."""
        trained = any(x.requires_grad for x in self.module.parameters())
        self.refuse_inputs(MOST_BYTES // 2 if trained else MOST_BYTES, whole=True)  # each has a gradient too

        def get_inputs(**sizes: int) -> Any:
            return self.inputs(sizes, trained)

        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [inspect.Parameter(name, keyword, default=n) for name, n in self.free.items()]
        vars(get_inputs)["__signature__"] = inspect.Signature(parameters)
        return get_inputs

    def refuse_inputs(self, most: int, whole: bool = False) -> None:
        """If there are none, or they take more bytes. With `whole`, the state and the outputs count too."""
        if not callable(self.globals.values.get("get_inputs")):
            raise InputError(f"{Path(self.globals.path).name} has no function get_inputs()")
        arrays: list[Any] = []
        # Tensors on this device take no memory. A function that fails there fails, or works, later.
        with suppress(Exception), library("torch").torch.device("meta"):
            arrays.append(args := self.globals.values["get_inputs"]())
            if whole:
                module = Functional(self.module)
                arrays.append(state := {name: x.to("meta") for name, x in module.state.items()})
                with restored([self.module]):  # a table that it builds and keeps would have no values
                    arrays.append(module(*args, **state))
        if (size := sum(x.nbytes for x in returned(arrays).values() if is_tensor(x))) > most:
            sizes = ", ".join(f"{k} = {self.globals.values[k]}" for k in self.globals.sizes)
            raise InputError(
                f"the arrays take {size / 2**30:.2f} GiB, and the limit is {most / 2**30:g} GiB; "
                f"--size NAME=N makes them smaller: {sizes}"
            )
