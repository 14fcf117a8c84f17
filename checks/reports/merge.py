"""Several reports as one: the shards of a sweep add up, and other reports stand side by side."""

from collections import defaultdict
from dataclasses import replace
from itertools import islice
from math import prod

from ...core.errors import InputError
from ..results import Result, Tally
from .report import Options, Report, keys_of


def merge(reports: dict[str, Report]) -> Report:
    """`reports` are by the name of their file."""
    sweeps: dict[str, dict[str, Report]] = defaultdict(dict)
    for name, report in reports.items():
        sweeps[report.shard.sweep if report.shard else name][name] = report
    split = [next(iter(files)) for files in sweeps.values() if next(iter(files.values())).shard]
    try:
        wholes = {next(iter(files)): _whole(files) for files in sweeps.values()}
    except InputError as error:
        if len(split) > 1:
            error.add_note(
                f"{split[0]} and {split[1]} are shards of different sweeps: options or code differ"
            )
        raise
    return _joined(wholes) if len(wholes) > 1 else next(iter(wholes.values()))


def _whole(files: dict[str, Report]) -> Report:
    first = next(iter(files.values()))
    if first.shard is None:
        return first
    total, names = first.shard.total, dict[int, str]()
    parts: dict[int, list[Result]] = defaultdict(list)
    for name, report in sorted(files.items(), key=lambda item: item[1].shard.number if item[1].shard else 0):
        assert report.shard
        if report.shard.total != total:
            raise InputError(f"{name} is one of {report.shard.total} shards, and the others are of {total}")
        if (other := names.setdefault(report.shard.number, name)) != name:
            raise InputError(f"{other} and {name} are both shard {report.shard.number}/{total}")
        for place, result in zip(report.shard.places, report.results, strict=True):
            parts[place].append(result)
    if lacking := total - len(names):
        missing = ", ".join(islice((f"{n}/{total}" for n in range(1, total + 1) if n not in names), 10))
        what = f"shard {missing} is" if lacking == 1 else f"shards {missing}{', ...' * (lacking > 10)} are"
        raise InputError(f"{what} missing, so there is no verdict on the whole sweep")
    results = [_added(parts[place], first.options) for place in sorted(parts)]
    return replace(first, shard=None, results=results)


def _added(parts: list[Result], options: Options) -> Result:
    """One check's result from those of its shards."""
    if len(parts) == 1:
        return parts[0]
    classes: dict[str, Tally] = {
        name: Tally() for name in options.inputs if any(name in p.classes for p in parts)
    }
    for part in parts:
        for name, tally in part.classes.items():
            classes.setdefault(name, Tally()).merge(tally)
    total = _sum(classes)
    # A result's own witnesses are those of its classes, shrunk. The shard that met each has shrunk it.
    worst, examples = total.worst, dict(total.examples)
    for part in parts:
        met = _sum(part.classes)
        total.worst = part.worst if met.worst == worst else total.worst
        total.examples |= {k: x for k, x in part.examples.items() if met.examples.get(k) == examples.get(k)}
    # A shard that held only zeros is inconclusive, and is so no longer beside one that decides.
    # The same goes for one that could not test its rounding for bias.
    others = [x for x in parts if not (x.bias and x.bias.untested)]
    stopped = any(x.verdict == "inconclusive" and (x.decisive or not x.classes) for x in others)
    stopped |= bool(total.bias and total.bias.untested)
    decided = not (total.unsettled or stopped) and (total.decisive or not total.nonzero)
    order = ["error", "fail", *(["pass", "inconclusive"] if decided else ["inconclusive", "pass"]), "skipped"]
    leader = min(parts, key=lambda part: (order.index(part.verdict), part.message is None))
    causes = list(dict.fromkeys(cause for part in parts for cause in part.causes))
    if leader.measure == "allowance" and (failed := [part for part in parts if part.failures]):
        # Each shard has explained its own failures. A cause and its words must come from one.
        told = max(failed, key=lambda part: (bool(part.explanations), part.failures))
        agreed = all(part.passes_with == told.passes_with for part in failed)
        leader = replace(
            leader,
            explanations=told.explanations,
            where=total.worst.where if total.worst else None,
            passes_with=told.passes_with * agreed,
        )
        causes = told.causes
        if small := [part.examples["smallest"] for part in failed if "smallest" in part.examples]:
            total.examples["smallest"] = min(
                small, key=lambda x: prod(x.recipe.sizes.values() if x.recipe else ())
            )
    return replace(
        leader,
        **vars(total),
        classes=classes,
        causes=causes,
        consistency=next((part.consistency for part in parts if part.consistency), None),
        seconds=sum(part.seconds for part in parts),
    )


def _sum(classes: dict[str, Tally]) -> Tally:
    total = Tally()
    for tally in classes.values():
        total.merge(tally)
    return total


def _joined(reports: dict[str, Report]) -> Report:
    (first_name, first), *_ = reports.items()
    homes: dict[object, str] = {}
    for name, report in reports.items():
        if report.environment.generator != first.environment.generator:
            raise InputError(f"{first_name} and {name} come from different versions of the input generator")
        if report.comparison:
            raise InputError(
                f"{name} was held to a baseline, so it renders alone; `compare` takes a joined one"
            )
        if report.speed:
            raise InputError(
                f"{name} holds times, which mean nothing beside another run's, so it renders alone"
            )
        for key, result in zip(keys_of(report.results), report.results, strict=True):
            if (other := homes.setdefault((key, result.impl), name)) != name:
                about = f"{result.op} {result.dtype} {result.mode} of {result.impl}"
                raise InputError(f"{other} and {name} both hold {about}; `lastbit compare` tells them apart")
    every = reports.values()
    return replace(
        first,
        named=list(dict.fromkeys(key for report in every for key in report.named)),
        implementations={k: v for report in every for k, v in report.implementations.items()},
        problems=[problem for report in every for problem in report.problems],
        results=[result for report in every for result in report.results],
    )
