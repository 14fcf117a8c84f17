import json
import shlex

import numpy as np
from lastbit.checks.io.stored import store
from lastbit.checks.results import Result, Value, Witness
from lastbit.checks.settings import Settings
from lastbit.cli.render.replay import replay_command

ABOUT = {"op": "div", "dtype": "float32", "params": {}, "impl": "engine", "target": "cpu", "conventions": []}


def command(mode, a, b, settings=None, **more):
    result = Result(**ABOUT, mode=mode, verdict="fail", measure="flat", budget=0.5)
    inputs = {"a": store(a), "b": store(b)}
    witness = Witness("out", [], inputs, Value("", ""), Value("", ""), 1.0, True, **more)
    return replay_command(result, witness, ["--impl", "engine"], settings)


def test_a_small_witness_is_run_again_bit_for_bit(cli):
    a, b = np.float32([-1, 0, np.nan])[::-2], np.array(-3, np.float32)
    a.view(np.uint32)[0] = 0xFFC00001
    line = command("vjp", a, b, Settings(max_ulp=0.1), grad=store(np.float32([1, -1])))
    assert "{bits: 0xffc00001}" in line and "strides: [-2]" in line
    done = cli(f"{line.removeprefix('lastbit')} --json -")
    outputs = {o["name"]: [e["got"]["text"] for e in o["elements"]] for o in json.loads(done.out)["outputs"]}
    assert (done.status, outputs["out"], outputs["vjp.a"][1]) == (1, ["nan", "0.33333334"], "0.33333334")


def test_a_large_witness_goes_by_way_of_a_case_file(cli):
    ones = np.ones(1000, np.float32)
    line = command("forward", ones, ones, Settings(("typical",), 50, 7, range=(-2.0, 2.0), max_ulp=0.25))
    check, validate = (shlex.split(part) for part in line.split("; "))
    assert (check[1], validate[1], "--seed 7" in line) == ("check", "validate", True)
    assert [cli(shlex.join(words[1:])).status for words in (check, validate)] == [1, 1]
