"""Checks each KernelBench problem against itself, against zeros, and every tenth against torch.compile.

python scripts/kernelbench.py FOLDER [PATTERN]    FOLDER holds level1/ and level2/
"""

import copy
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import lastbit
import torch
from lastbit.checks.adapters.source import home_of
from lastbit.checks.adapters.spec import Spec
from lastbit.checks.implementation import Raised
from lastbit.checks.like.problem import Globals, Problem

STRUCTURE = ("kernel", "stride", "pad", "dilation")  # sizes that say what the op is


def small_sizes(own: Globals, length: int, apart: bool) -> dict[str, int]:
    """A batch of 4, at most 4 groups, 8 or 16 channels, and other axes of about this length."""
    values = {name: x if type(x := own.values[name]) is int else x[0] for name in own.sizes}
    large = {
        name: n
        for name, n in values.items()
        if n > 4 and not own.behind(name) & set(values) and not any(word in name for word in STRUCTURE)
    }
    sizes, fixed = {}, own.behind("get_init_inputs")
    for name, n in large.items():
        alike = sorted(
            {m for other, m in large.items() if (other in fixed) == (name in fixed) and "batch" not in other}
        )
        if "batch" in name or "group" in name:
            sizes[name] = 4
        elif n > 8:
            sizes[name] = min(n, 8 << (n == alike[-1]) if name in fixed else length + alike.index(n) * apart)
    return sizes


def opened(path: Path) -> tuple[Problem, dict[str, int]]:
    file = home_of(Spec(text := f"{path}:Model"), text)
    own = Globals(file)
    # Axes that differ in length tell more, but some problems need one to match a number of channels.
    choices = [(n, True) for n in (10, 16, 24, 48)] + [(n, False) for n in (*range(8, 20), 4)]
    for sizes in [small_sizes(own, *choice) for choice in choices]:
        try:
            problem = Problem(file.Model, file, sizes, 0).without_dropout()
            copy.deepcopy(problem.module)(*problem.inputs({}))
            return problem, sizes
        except (Raised, RuntimeError, ValueError):
            continue
    raise SystemExit(f"{path}: no small sizes fit")


def verdict(kernel: Any, problem: Problem, args: Any) -> str:
    results = lastbit.check(impl=kernel, like=problem.module, args=args)
    bad = [f"{r.verdict} {r.output} ({r.max_share or 0:.3g})" for r in results if r.verdict != "pass"]
    return ", ".join(bad) or "pass"


def zeros(problem: Problem) -> str:
    """On the example alone, where it is hardest to tell."""
    args = problem.example()()
    with torch.no_grad():
        true = copy.deepcopy(problem.module).double()(
            *(x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in args)
        )
        blank = copy.deepcopy(problem.module)(*args).zero_()
    (result,) = lastbit.check(
        impl=lambda *_: blank.clone(), like=problem.module, args=args, inputs="given", mode="forward"
    )
    return result.verdict if true.abs().max() > 2**-40 else "true"


def main(folder: str, pattern: str = "*") -> None:
    counts = Counter[str]()
    paths = sorted(
        Path(folder).glob(f"level[12]/{pattern}.py"), key=lambda p: (p.parent, int(p.name.split("_")[0]))
    )
    for path in paths:
        problem, sizes = opened(path)
        try:
            found = {
                "itself": verdict(copy.deepcopy(problem.module), problem, problem.example()),
                "zeros": zeros(problem),
            }
            if int(path.name.split("_")[0]) % 10 == 7:
                compiled = torch.compile(
                    copy.deepcopy(problem.module)
                )  # at one size, so that it compiles once
                found["compiled"] = verdict(compiled, problem, problem.example()())
        except lastbit.InputError as error:
            found = {"refused": str(error)}
        counts.update(f"{key}: {text.split()[0] * (key != 'refused')}" for key, text in found.items())
        print(f"{path.parent.name}/{path.stem}", found, sizes, flush=True)
    print(f"{len(paths)} problems:", dict(sorted(counts.items())))


if __name__ == "__main__":
    main(*sys.argv[1:])
