"""What the gate must see and what it must let through, in pairs."""

import json
from pathlib import Path

import pytest

DIV = "check div --dtype f32 --mode forward --samples 2000 --impl k.py:f"
GATE = f"{DIV} --baseline b.json"


def kernel(body, args="a, b"):
    Path("k.py").write_text(f"import numpy as np\ndef f({args}):\n    {body}\n")


def edit(name, **fields):
    report = json.loads(Path(name).read_text())
    for result in report["results"]:
        result |= fields
    Path(name).write_text(json.dumps(report))


BROKEN = {
    "raises": "raise ValueError('no')",
    "misbehaves": "return (a / b).astype('f8')",
    "stops half way": "assert np.isfinite(a).all(); return a / b",
}


@pytest.mark.parametrize("body", BROKEN.values(), ids=BROKEN)
def test_a_check_that_stopped_is_no_known_failure(cli, body):
    kernel(body)
    done = cli(f"{GATE} --update-baseline")
    assert (done.status, Path("b.json").exists(), "would not cover 1 check" in done.err) == (1, False, True)
    cli(f"{DIV} --json b.json")
    kernel(body.replace("/", "*"))
    done = cli(f"{GATE} --junit r.xml")
    assert done.status == 1 and "NOT COVERED div" in done.out and "Mend the kernel" in done.out
    assert "KNOWN" not in done.out and "--update-baseline" not in done.out
    assert "not covered" in Path("r.xml").read_text()
    kernel("return a * b")
    assert cli(GATE).status == 1
    kernel("return a / b")
    assert cli(GATE).status == 0


def test_a_good_baseline_is_not_replaced_by_a_broken_run(cli):
    kernel("return a / b")
    cli(f"{GATE} --update-baseline")
    before = Path("b.json").read_text()
    kernel(BROKEN["raises"])
    assert (cli(f"{GATE} --update-baseline").status, Path("b.json").read_text()) == (1, before)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"count": 0, "classes": {}, "message": "no element could be judged"}, 1),
        ({"message": "a result of all zeros would pass"}, 1),
        ({"typical": {"unsettled": 1}, "message": "1 elements are still open"}, 0),
    ],
)
def test_an_inconclusive_check_is_known_only_with_figures(cli, stored, fields, status):
    stored("r.json", {"verdict": "inconclusive"} | fields)
    assert cli("compare r.json r.json").status == status


def test_a_kernel_that_takes_a_bad_index_is_still_compared(cli):
    line = (
        "check gather --dtype f32 --mode forward --param dim=0 --samples 200 --impl k.py:f --baseline b.json"
    )
    take = "np.take_along_axis(x[(slice(None), *map(slice, i.shape[1:]))], i.astype(int) % max(len(x), 1), 0)"
    kernel(f"return {take}", "x, i, dim")
    assert cli(f"{line} --update-baseline").status == 0
    done = cli(f"{line} -v")
    assert (done.status, "KNOWN FAIL" in done.out, "must raise" in done.out) == (0, True, True)
    kernel(f"return -{take}", "x, i, dim")
    assert cli(line).status == 1


def sums(mean=0.3, excess=0, **more):
    return {"typical": {"mean_ulp": mean, "excess_sum": excess} | more}


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        (sums(), sums(0.31), 1),
        (sums(), sums(0.3001), 0),
        ({}, sums(0.9), 0),
        (sums(), {}, 0),
        (sums(0.1, histogram=[50]), sums(0.25, histogram=[100]), 0),
    ],
)
def test_the_mean_is_compared_where_both_have_one(cli, stored, old, new, status):
    stored("old.json", old)
    stored("new.json", new)
    done = cli("compare old.json new.json")
    assert (done.status, "mean error 0.3 -> 0.31 ulp" in done.out) == (status, bool(status))


def test_growth_among_huge_errors_is_seen(cli):
    line = f"{GATE} --inputs typical"
    # The first element of each call holds the largest error, which does not change.
    body = "q = np.array(a / b * np.float32({})); q.flat[:1] = 1e30; return q"
    kernel(body.format(1.01))
    cli(f"{line} --update-baseline")
    assert cli(line).status == 0
    kernel(body.format(1.02))
    done = cli(line)
    assert (done.status, "largest error" in done.out, "typical error above 1,024" in done.out) == (
        1,
        False,
        True,
    )


@pytest.mark.parametrize(
    ("tight", "loose", "words"),
    [
        ("--max-ulp 1", "--max-ulp 2", "--max-ulp 1 -> 2"),
        ("", "--max-ulp 2", "--max-ulp 2 is new"),
        ("", "--allow flush-subnormals", "--allow flush-subnormals is new"),
    ],
)
def test_a_looser_standard_fails_and_a_tighter_one_is_told(cli, tight, loose, words):
    kernel("return a / b")
    line = f"{GATE} --dtype f64 --inputs typical"
    cli(f"{line} {tight} --update-baseline")
    done = cli(f"{line} {loose} --slack 500")
    assert (done.status, done.out.count("LOOSENED"), words in done.out) == (1, 1, True)
    assert cli(f"{line} {loose} --update-baseline").status == cli(f"{line} {loose}").status == 0
    done = cli(f"{line} {tight}")
    assert (done.status, "TIGHTENED" in done.out) == (0, True)


@pytest.mark.parametrize(
    ("new", "options", "status", "words"),
    [
        ({"budget": 6}, {}, 1, "lastbit changed the budget: 4 -> 6"),
        ({"budget": 2}, {}, 0, "lastbit changed the budget: 4 -> 2"),
        ({"conventions": ["saturate"]}, {}, 1, "the convention saturate is newly declared"),
        ({}, {"out_dtype": "float64"}, 1, "--out-dtype float64 is new"),
        ({}, {"out_dtype": "float32"}, 0, "1 unchanged"),
    ],
)
def test_other_changes_of_standard(cli, stored, new, options, status, words):
    stored("old.json", {})
    stored("new.json", new, options=options)
    done = cli("compare old.json new.json --json both.json")
    assert (done.status, words in done.out, cli("report both.json").status) == (status, True, status)


def test_a_slack_lets_errors_grow_that_far(cli, stored):
    stored("old.json", sums(max_ulp=1.9, histogram=[50, 30, 20]))
    stored("new.json", sums(0.32, max_ulp=2.05, histogram=[47, 32, 20, 1]))
    assert [cli(f"compare old.json new.json --slack {x}").status for x in (0, 5, 10, -1)] == [1, 1, 0, 2]
    assert "slack of 10%" in cli("compare old.json new.json --slack 10").out
    assert cli(f"{DIV} --slack 10").status == 2


@pytest.mark.parametrize("varied", [0, 1])
@pytest.mark.parametrize("known", [False, True])
def test_nothing_excuses_a_new_failure(cli, stored, varied, known):
    failing = {"verdict": "fail", "varied": varied}
    stored("old.json", failing | {"typical": {"failures": 9}} if known else {})
    stored(
        "new.json", failing | {"typical": {"failures": 9, "faults": {"nan": 1}} if known else {"failures": 1}}
    )
    assert cli("compare old.json new.json --slack 1000").status == 1


SHUFFLED = """
import numpy as np

def f(x, axes=None):
    axes = np.array(range(x.ndim) if axes is None else axes, int) % max(x.ndim, 1)
    shape = x.sum(tuple(axes)).shape
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(np.prod(shape, dtype=int), -1) if x.size else x
    if not x.size:
        return np.zeros(shape, x.dtype)
    rows = np.random.default_rng({seed}).permuted(rows, axis=1)
    return np.cumsum({terms}, 1)[:, -1].astype(x.dtype).reshape(shape)
"""


def test_the_noise_of_a_sum_in_any_order_is_allowed(cli):
    def run(seed, terms="rows"):
        """One order for each run, so that the test is repeatable."""
        Path("k.py").write_text(SHUFFLED.format(seed=seed, terms=terms))
        cli(f"check sum --dtype f32 --mode forward --samples 2000 --impl k.py:f --json {seed}.json")
        return f"{seed}.json"

    old, *others = map(run, range(3))
    assert [cli(f"compare {old} {new}").status for new in others] == [1, 1]
    edit(old, varied=1)
    cli(f"compare {old} {old} --update-baseline")
    assert [cli(f"compare {old} {new}").status for new in others] == [0, 0]
    assert cli(f"compare {old} {run(3, 'rows.astype(np.float16)')}").status == 1


def test_a_worst_input_is_replayed_along_its_own_axis(cli, stored):
    x = {"dtype": "float32", "shape": [2, 2], "bits": "3f800000 40000000 40400000 40800000"}
    line = (
        "check sum --dtype f32 --mode forward --inputs edges --param axes=0 --impl k.py:f --baseline b.json"
    )
    kernel("return x.astype('f8').sum(axes).astype('f4')", "x, axes=None")
    cli(f"{line} --update-baseline")
    (result,) = json.loads(Path("b.json").read_text())["results"]
    value = {"text": "3", "bits": "40400000"}
    worst = {"output": "out", "index": [0], "inputs": {"x": x}, "got": value, "exact": value, "ulp": 0}
    edit("b.json", worst=worst | {"failed": False, "params": result["params"] | {"axes": [1]}})
    done = cli(line)
    assert (done.status, "1 worst input replayed" in done.out) == (0, True)
    kernel("return x.astype('f8').sum(0).astype('f4')", "x, axes=None")
    done = cli(line)
    assert (done.status, "replayed largest error" in done.out) == (1, True)
