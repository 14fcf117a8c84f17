"""Finds the user's functions. For a kernel, all of this runs in the child process."""

import os
import sys
import sysconfig
from functools import cache
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from ...core.errors import InputError, unknown
from .adapter import blamed
from .arrays import Function, library
from .spec import Spec
from .user import UserFunction


def open_user(spec: Spec) -> UserFunction:
    """Raises `InputError` where a name leads nowhere, and `Raised` where the user's code fails."""
    if spec.target != "cpu" and (spec.is_c or spec.arrays == "numpy"):
        hint = "a C function runs on the CPU" if spec.is_c else "add --arrays torch or --arrays jax"
        raise InputError(f"{spec.name} cannot take arrays on {spec.target}: {hint}")
    jvp, vjp = rules_of(spec)
    if spec.is_c:
        from .c import CFunction

        return CFunction(spec, jvp, vjp)
    forward = find(spec, spec.name)
    return UserFunction(spec.name, library(spec.arrays).ARRAYS(spec.target), forward, jvp, vjp)


def rules_of(spec: Spec) -> tuple[Function | None, Function | None]:
    """The user's jvp and vjp."""
    jvp, vjp = (find(spec, text) if text else None for text in (spec.jvp, spec.vjp))
    return jvp, vjp


def find(spec: Spec, text: str) -> Function:
    if not callable(found := look_up(spec, text)):
        raise InputError(f"{text} is a {type(found).__name__}, which cannot be called")
    return found  # type: ignore[no-any-return]


def home_of(spec: Spec, text: str) -> ModuleType:
    home, _ = spec.locate(text)
    _keep_no_bytecode_of_users()
    return _file(home) if isinstance(home, Path) else _module(home)


def look_up(spec: Spec, text: str) -> Any:
    found: Any = home_of(spec, text)
    for part in spec.locate(text)[1].split("."):
        with blamed():
            owner, found = found, getattr(found, part, None)
        if found is None:
            names = [key for key, value in vars(owner).items() if callable(value) and key[0] != "_"]
            raise InputError(f"{text}: {unknown('function', part, names[:1000])}")
    return found


@cache
def _keep_no_bytecode_of_users() -> None:
    """Python takes bytecode for fresh if size and second agree, so a quick edit could go unseen.

    Installed libraries keep theirs: without it, PyTorch takes seconds longer to import.
    """
    write, library = SourceFileLoader.set_data, sysconfig.get_path("stdlib")

    def set_data(loader: SourceFileLoader, *args: Any, **kwargs: Any) -> None:
        source = Path(loader.path)
        installed = {"site-packages", "dist-packages"}.intersection(source.parts)
        if installed or source.is_relative_to(library) or loader.name.startswith("lastbit."):
            write(loader, *args, **kwargs)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign,assignment]


@cache
def _file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    sys.path.insert(0, str(path.parent))  # as when it is run, it may import its neighbours
    name = path.stem
    if name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name = f"{name}_{len(sys.modules)}"
    loader = SourceFileLoader(name, str(path))
    about = spec_from_loader(name, loader)
    assert about
    sys.modules[name] = module = module_from_spec(about)
    with blamed():
        exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    return module


def _module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    with blamed():
        try:
            return import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(
                f"{error.name}."
            ):  # the module is there, and one that it imports is not
                raise
    raise InputError(f"there is no module {name!r}; a file is named with its ending, as in {name}.py:NAME")
