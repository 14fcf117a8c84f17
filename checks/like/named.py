"""A reference and its example as a command line names them. Both are loaded in this process."""

import ast
import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ...core.call import Array, Call, Params, Target
from ...core.errors import InputError
from ...core.params import param_like
from ...oracles.graph.arguments import is_module
from ...oracles.graph.nodes import Node, ordered
from ...oracles.like.example import Example, seeded
from ...oracles.like.modules import Functional, is_module_class
from ...oracles.like.oracle import Like, name_of
from ..adapters.arrays import library
from ..adapters.isolated import Isolated
from ..adapters.source import find, home_of, look_up
from ..adapters.spec import Spec
from ..implementation import Implementation, Raised
from ..io.arrays import NAMED, naming, own_format
from ..io.tensors import load
from ..settings import Settings
from .kernel import LikeKernel, open_kernel
from .problem import Problem
from .subject import calling_of, example_call, oracle_of

_IMPORTS = r"^\s*(import\s+([\w. ]+,\s*)*|from\s+){}\b"


@dataclass(frozen=True)
class Reference:
    bundled = False

    like: str  # FILE.py:NAME or MODULE:NAME
    args: str | None = None  # likewise, or a file of named arrays
    sizes: Mapping[str, int] = field(default_factory=dict)
    wrt: tuple[str, ...] = ()
    # The library and the device of arrays that come from a file or a literal.
    arrays: str | None = None
    target: Target = "cpu"
    seed: int = 0
    _kernels: dict[object, Isolated] = field(default_factory=dict, repr=False)

    def _load(self, flag: str, text: str, how: Any) -> Any:
        with naming(flag):
            if (":" not in text and not text.endswith(".py")) or (spec := Spec(text)).is_c:
                files = ", or a .npz or .safetensors file" * (flag == "--args")
                raise InputError(f"{text!r} is not FILE.py:NAME or MODULE:NAME{files}")
            if _imports(text, "torch"):
                library("torch")  # first, so that the seed reaches tensors that the file makes as it loads
            try:
                with seeded(self.seed):
                    return how(spec, text)
            except Raised as error:
                raise InputError(f"{text} does not load:\n{error}") from None

    @cached_property
    def _named(self) -> Any:
        found = self._load("--like", self.like, find)
        if isinstance(found, type) and not is_module_class(found):
            raise InputError(f"--like: {self.like} is a class, but no torch.nn.Module; name a function")
        return found

    @cached_property
    def _problem(self) -> Problem | None:
        """For a module or its class. With --args, the sizes are those of that example."""
        if not (is_module(self._named) or is_module_class(self._named)):
            return None
        sizes = {} if self.args and not self.args_file else self.sizes
        found: Problem = self._load(
            "--like",
            self.like,
            lambda spec, text: Problem(self._named, home_of(spec, text), sizes, self.seed, self.target),
        )
        return found.without_dropout() if is_module_class(self._named) else found

    @cached_property
    def function(self) -> Any:
        return Functional(self._problem.module) if self._problem else self._named

    @property
    def _state(self) -> dict[str, Any]:
        return self.function.state if self._problem else {}

    @property
    def _example_sizes(self) -> Mapping[str, int]:
        return {} if self._problem and self._problem.blueprint.sizes else self.sizes

    @property
    def name(self) -> str:
        return name_of(self.function)

    @cached_property
    def library(self) -> str:
        imported = (name for name in ("torch", "jax") if _imports(self.like, name))
        return self.arrays or ("torch" if self._problem else next(imported, "numpy"))

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(getattr(self.function, "forward", self.function)).parameters
        except (TypeError, ValueError):  # a compiled function may have no signature
            return {}

    @property
    def names(self) -> list[str]:
        """Of the parameters that may be given by position."""
        return [x.name for x in self._parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]

    @property
    def takes_any(self) -> bool:
        """Whether it may take more arguments by position than it has `names`."""
        return not self._parameters or any(x.kind is x.VAR_POSITIONAL for x in self._parameters.values())

    def is_plain(self, name: str) -> bool:
        """Whether this parameter's default is a number or a string, so that it takes no array."""
        return name in self._parameters and type(self._parameters[name].default) in (bool, int, float, str)

    @property
    def args_file(self) -> Path | None:
        return Path(self.args) if self.args and self.args.lower().endswith(NAMED) else None

    def _value(self, name: str, text: Any) -> Any:
        """Of a keyword. Its text is a Python literal, or else a string."""
        if not isinstance(value := text, str):
            return value
        default = self._parameters[name].default if name in self._parameters else None
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        if type(default) is str:
            return text
        if type(default) is float is not type(value) and type(value) in (int, str):
            with naming(f"param {name}"):
                return param_like(default).read(text)
        return value

    def _native(self, array: Array) -> Any:
        if self.library == "torch":
            return library("torch").tensor_of(array, self.target)
        if self.library == "jax":
            return library("jax").array_of(array, self.target)
        if self.target != "cpu":
            raise InputError(f"NumPy arrays cannot lie on {self.target}: add --arrays torch")
        return array

    def _bound(self, arrays: Mapping[str, Any], params: Params) -> tuple[list[Any], dict[str, Any]]:
        """By position up to the last array or required parameter, since a kernel may use other names."""
        given = {name: self._value(name, text) for name, text in params.items()} | dict(arrays)
        parameters = self._parameters
        for name in parameters.keys() - given.keys():  # the items of a tuple are name_0, name_1 and so on
            items: list[Any] = []
            while (key := f"{name}_{len(items)}") in given and key not in parameters:
                items.append(given.pop(key))
            given |= {name: tuple(items)} if items else {}
        required = [
            name
            for name, x in parameters.items()
            if x.default is x.empty and x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)
        ]
        if missing := [name for name in required if name not in given]:
            raise InputError(
                f"{self.name} also needs {', '.join(missing)}, and got {', '.join(given) or 'nothing'}; "
                "--param gives a plain value, and --args FILE.py:NAME any arguments"
            )
        names = [*self.names, *(name for name in arrays if re.fullmatch(r"arg\d+", name))]
        names = list(dict.fromkeys(names))
        count = max((k + 1 for k, name in enumerate(names) if name in arrays or name in required), default=0)
        args = []
        for name in names[:count]:
            if name not in given:
                break
            args.append(given.pop(name))
        return args, self._keywords(given)

    def _keywords(self, given: dict[str, Any]) -> dict[str, Any]:
        taken = self._parameters
        free = not taken or any(x.kind is x.VAR_KEYWORD for x in taken.values())
        if not free and (extra := [name for name in given if name not in (*taken, *self._state)]):
            raise InputError(f"{self.name} has no parameter {extra[0]!r}; it takes {', '.join(taken)}")
        return self._state | given

    def oracle_on(
        self,
        arrays: Mapping[str, Array],
        params: Params,
        settings: Settings,
        derived: bool = False,
        leaves: tuple[str, ...] = (),
    ) -> Like:
        """With these arrays as the example. `leaves` names the tensors that require a gradient."""
        native = {name: self._native(x) for name, x in arrays.items()}
        for name in leaves if self.library == "torch" else ():
            if name in native and native[name].is_floating_point():
                native[name].requires_grad_()
        args, kwargs = self._bound(native, params)
        return oracle_of(
            self.function, args, kwargs, settings, sizes=self._example_sizes, wrt=self.wrt, derived=derived
        )

    @cached_property
    def _example(self) -> Any:
        if self.args:
            return self._load("--args", self.args, look_up)
        assert self._problem
        return self._problem.example()

    def oracle(self, params: Params, settings: Settings, derived: bool = False) -> tuple[Like, Params]:
        """With the example of --args; and those of the `params` that replace values in that example."""
        function = self.function
        if self.args is None and not self._problem:
            raise InputError(
                "--like needs --args: FILE.py:NAME for a tuple of arguments or a function that makes one, "
                "or a .npz or .safetensors file"
            )
        if path := self.args_file:
            with naming(path):
                found, known, arrays = load(path), {*self._parameters, *self._state}, {}
                for name in found.headers:  # a dump may hold more, such as the outputs
                    if known.intersection((name, re.sub(r"_\d+$", "", name))):
                        with found.tensor(name) as tensor:
                            arrays[name] = tensor.read(own_format(tensor.dtype))
                if not arrays:
                    held, taken = ", ".join(list(found.headers)[:8]), ", ".join(self.names)
                    raise InputError(f"it holds {held or 'no array'}, and {self.name} takes {taken}")
            return self.oracle_on(arrays, params, settings, derived), {}
        if self.arrays:
            raise InputError("--arrays goes with a file of arrays; those of FILE.py:NAME keep their library")
        sizes = self._example_sizes
        own = Example(function, self._example, None, sizes, settings.seed).given.params if params else {}
        kwargs = self._keywords({k: self._value(k, text) for k, text in params.items() if k not in own})
        oracle = oracle_of(
            function, self._example, kwargs, settings, sizes=sizes, wrt=self.wrt, derived=derived
        )
        return oracle, {name: text for name, text in params.items() if name in own}

    def varies(self, oracle: Like) -> bool:
        """Whether the example differs each time that it is made, as with a generator that has no seed."""
        if not callable((example := oracle.example).args):
            return False
        again = Example(example.reference, example.args, example.kwargs, example.sizes, example.seed)
        return _digest(again.given.arrays) != _digest(example.given.arrays)

    def opener(self, spec: Spec, oracle: Like) -> Callable[[Spec], LikeKernel]:
        """What a child process calls to get the kernel."""
        if spec.built_in or spec.is_c:
            raise InputError(
                f"--like checks a Python function, as in --impl FILE.py:NAME, and not {spec.name}"
            )
        calling = calling_of(oracle)
        if self.target not in ("cpu", calling.target):
            raise InputError(f"--target {self.target}: the tensors of {self.args} stay on their own device")
        return partial(self._problem.blueprint.open if self._problem else open_kernel, calling)

    def kernel(self, spec: Spec, oracle: Like) -> Implementation:
        """In a child process, which examples that are called alike share."""
        make = self.opener(spec, oracle)
        try:
            key = spec, pickle.dumps(make)
        except Exception as error:  # an object's own way to pickle itself may raise anything
            raise InputError(f"--args: an argument cannot be sent to the kernel's process: {error}") from None
        if key not in self._kernels:
            self._kernels[key] = Isolated(replace(spec, target=calling_of(oracle).target), make)
        return self._kernels[key]

    def words(self, params: Params) -> list[str]:
        """The options that name it again, but for the sizes that a check varies."""
        flags = {"--like": self.like, "--args": self.args, "--wrt": ",".join(self.wrt)}
        pairs = [*flags.items(), *(("--param", f"{name}={text}") for name, text in params.items())]
        return [word for flag, text in pairs if text for word in (flag, text)] + self.size_words

    @property
    def size_words(self) -> list[str]:
        """The options for the sizes that a module is built with."""
        problem = self._problem
        sizes = {k: n for k, n in problem.blueprint.sizes.items() if k not in problem.free} if problem else {}
        return [word for name, n in sizes.items() for word in ("--size", f"{name}={n}")]


def _imports(text: str, package: str) -> bool:
    home, _ = Spec(text).locate(text)
    if isinstance(home, str):
        if home.partition(".")[0] == package:
            return True
        home = Path(getattr(sys.modules.get(home), "__file__", None) or "")
    return home.is_file() and bool(re.search(_IMPORTS.format(package).encode(), home.read_bytes(), re.M))


def _digest(parts: Any) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return total.hexdigest()[:32]


def steps_digest(oracle: Like, call: Call) -> str:
    """Of what the reference computes in this call. Its names, comments and line numbers do not count."""
    found = {node: k for k, node in enumerate(ordered(oracle.graph(call).outputs.values()))}

    def detail(node: Node) -> Any:
        """Formulas of gradients follow from the steps, and their text holds an address."""
        return node.detail[0] if node.op == "rule" and node.detail[0] == "pullbacks" else node.detail

    return _digest(
        part
        for node in found
        for part in (node.op, node.shape, node.fmt.name, [found[x] for x in node.args], detail(node))
    )


def identity(oracle: Like) -> str:
    """Of the reference and its example, also where they come from files that no option names."""
    call = example_call(oracle)
    return _digest(
        [steps_digest(oracle, call), oracle.sizes, oracle.wrt, oracle.template.forms, *call.inputs]
    )
