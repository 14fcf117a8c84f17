"""Reads stored reports. Importing this module costs the start-up of pydantic."""

import gc
import io
import json
import math
import re
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ...core import formats
from ...core.errors import InputError
from ..bench.records import Speed
from ..io.kinds import HEAD, marked_kind, mistaken
from ..results import EDGES, MAP_KEY, Stored, Tally, Witness
from .report import FORMAT, Report

REPORT = TypeAdapter(Report)
WORDS = re.compile(r"[0-9a-fA-F ]*")


def json_schema() -> dict[str, Any]:
    schema = REPORT.json_schema()
    schema["properties"]["format"]["const"] = FORMAT
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def read_report(path: Path) -> Report:
    """The report or baseline in this file. Reading it never runs code."""
    collecting = gc.isenabled()
    gc.disable()  # it would search the growing report again and again, and none of that is garbage
    try:
        return _checked(_parsed(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    finally:
        if collecting:
            gc.enable()


def _parsed(path: Path) -> Report:
    with path.open("rb") as file:
        head = file.read(HEAD)  # a pipe cannot be read twice
        if kind := marked_kind(io.BytesIO(head)) if head else "empty":
            raise InputError(mistaken(kind, "a report in JSON"))
        # A report may have any size, so that each can be read back. Its start must be that of one.
        if len(head) == HEAD and not re.match(rb"[\s\0\xbb\xbf\xef\xfe\xff]*\{", head):
            raise InputError("this is not JSON, or no lastbit report: it does not begin with {")
        try:
            document = json.loads(head + file.read())
        except (ValueError, RecursionError) as error:
            raise InputError(f"this is not JSON: {error}") from None
    if isinstance(document, dict) and "results" not in document:
        for key, other in (("cases", "a case file"), ("calls", "the manifest of an export")):
            if key in document:
                raise InputError(mistaken(other, "a report"))
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise InputError("this is no lastbit report: it has no format number")
    if (found := document["format"]) != FORMAT:
        age = "a newer lastbit wrote it, so upgrade" if found > FORMAT else "no lastbit writes that"
        raise InputError(f"the report has format {found}, and this lastbit reads format {FORMAT}; {age}")
    try:
        return REPORT.validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"this is no accuracy report: {place}: {first['msg']}") from None


def _checked(report: Report) -> Report:
    """What the types do not say."""
    report.options.settings()
    for place, result in enumerate(report.results):
        try:
            result.dtype = formats.find(result.dtype).name
            for tally in (result, *result.classes.values()):
                _check_tally(tally)
        except InputError as error:
            raise InputError(f"results.{place}: {error}") from None
    shard = report.shard
    if shard and not (1 <= shard.number <= shard.total and len(shard.places) == len(report.results)):
        raise InputError("the record of its shard does not fit its results")
    for change in report.comparison.changes if report.comparison else ():
        if change.place is not None and not 0 <= change.place < len(report.results):
            raise InputError("its comparison names a result that it does not hold")
        _check_witness(change.witness)
    if report.speed:
        _check_speed(report.speed, bool(report.results))
    return report


def _check_speed(speed: Speed, checked: bool) -> None:
    names = {*speed.subjects, *speed.peers}
    if not (checked and speed.subjects and all(names <= row.timings.keys() for row in speed.rows)):
        raise InputError("its times do not fit its results and its implementations")


def _check_tally(tally: Tally) -> None:
    counts = [tally.varied, tally.excused, tally.unspecified, tally.unsettled]
    counts += [*tally.faults.values(), *tally.lengths, *tally.sharpness.values()]
    missing = len(EDGES) + 1 - len(tally.histogram)
    if missing < 0 or not all(0 <= n < 2**64 for n in (tally.count, tally.failures, *tally.histogram)):
        raise InputError("its counts are not those of an error histogram")
    if not all(0 <= n < 2**96 for n in (tally.error_sum, tally.excess_sum, *counts)):
        raise InputError("its counts or its sums of errors are out of range")
    tally.histogram += [0] * missing  # a baseline leaves out the empty bins at the end
    if not re.fullmatch(r"[0-9a-f]{16}", tally.digest):
        raise InputError(f"{tally.digest!r} is no digest")
    for witness in (tally.worst, *tally.examples.values()):
        _check_witness(witness)


def _check_witness(witness: Witness | None) -> None:
    for stored in witness.arrays if witness else ():
        _check_array(stored)
    if witness and witness.source and not witness.whole and witness.allowance is None:
        source = witness.source
        if len(witness.origin) != 3 or min(*witness.origin, source.seed, source.samples - 1) < 0:
            raise InputError("the seed and the place of its worst input are none")
    if witness and witness.map:
        even = (
            len(set(map(len, witness.map))) == 1
            and witness.map[0]
            and set("".join(witness.map)) <= set(MAP_KEY)
        )
        if not even or witness.shape is None or not 0 < math.prod(witness.shape) < 2**63:
            raise InputError("its map of the errors is not that of an output")


def _check_array(stored: Stored) -> None:
    fmt = formats.find(stored.dtype)
    bits, count, step = stored.bits, math.prod(stored.shape), fmt.part.bits // 4 + 1
    if stored.excerpt:
        bits = stored.excerpt.head
        count = (len(bits) + 1) // step // (fmt.bits // fmt.part.bits)
    words = count * (fmt.bits // fmt.part.bits)
    sizes_fit = min(stored.shape, default=0) >= 0 and len(stored.shape) <= 64
    spaced = bits.count(" ") == bits[step - 1 :: step].count(" ") == max(words - 1, 0)
    if not (sizes_fit and spaced and len(bits) == max(0, words * step - 1)):
        raise InputError(f"the stored bits are no {fmt} array of shape {stored.shape}")
    if not WORDS.fullmatch(bits):
        raise InputError("the stored bits are not hexadecimal")
