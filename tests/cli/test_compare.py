import json
from pathlib import Path

import pytest

FAILING = {"verdict": "fail", "typical": {"failures": 2}}
RAISED = {"verdict": "error", "message": 'File "/a/kernel.py"\nValueError: no'}
SKIPPED = {"verdict": "skipped", "message": "numpy has no div", "classes": {}}


def typical(**fields):
    return {"typical": fields}


@pytest.mark.parametrize(
    ("old", "new", "kind", "words"),
    [
        ({}, typical(max_ulp=1.2500001), "regressed", "largest error 1.25 -> 1.2500001 ulp"),
        ({}, typical(histogram=[89, 9, 2]), "regressed", "errors above 0.5 ulp 10 -> 11"),
        ({}, typical(histogram=[95, 2, 3]), "regressed", "errors above 1 ulp 2 -> 3"),
        ({}, typical(excused=1), "regressed", "failed or excused 0 -> 1"),
        ({}, typical(unspecified=1, count=99), "regressed", "not judged 0 -> 1"),
        (
            {"verdict": "fail", **typical(failures=2, faults={"nan": 2})},
            {"verdict": "fail", **typical(failures=2, faults={"nan": 1, "flushed": 1})},
            "regressed",
            "flushed subnormals 0 -> 1",
        ),
        (FAILING, FAILING | typical(failures=3), "regressed", "failures 2 -> 3"),
        (FAILING, FAILING | {"message": "it changed input a"}, "regressed", "it changed input a"),
        ({}, {"verdict": "inconclusive"}, "regressed", "pass -> inconclusive"),
        (FAILING, RAISED, "regressed", "fail -> error"),
        (RAISED, RAISED | {"message": "KeyError: 1"}, "regressed", "KeyError: 1"),
        ({}, SKIPPED, "vanished", "now skipped"),
        ({}, {"dtype": "float64"}, "vanished", "not checked"),
        ({}, {"params": {"dim": 1}}, "vanished", "not checked"),
        ({}, {"classes": {"wide": {"count": 5}}}, "vanished", "typical"),
        ({}, typical(digest="f" * 16, max_ulp=0.0), "not comparable", "the inputs differ"),
        ({}, {"measure": "norm"}, "not comparable", "flat -> norm"),
        (SKIPPED, FAILING, "appeared", "its verdict is fail"),
        (RAISED, FAILING, "appeared", "its verdict is fail"),
    ],
)
def test_what_fails_the_gate(cli, stored, old, new, kind, words):
    stored("old.json", old)
    stored("new.json", new)
    run = cli("compare old.json new.json --json both.json")
    assert run.status == 1
    assert f"{kind.upper()} div float32 forward" in run.out
    assert words in " ".join(run.out.split())
    changes = json.loads(Path("both.json").read_text())["comparison"]["changes"]
    assert [change["kind"] for change in changes if change["fails"]] == [kind]
    assert cli("report both.json").status == 1


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ([{}], [{"impl": "torch", "seconds": 50.0}], "1 unchanged"),
        ([{}], [typical(max_ulp=1.0, histogram=[90, 10])], "largest error 1.25 -> 1 ulp"),
        ([{}], [{}, {"op": "add"}], "APPEARED add"),
        ([{}, SKIPPED | {"op": "add"}], [{}], "1 unchanged"),
        ([FAILING], [FAILING], "KNOWN FAIL div float32 forward"),
        ([FAILING], [FAILING | typical(failures=1)], "1 known failure"),
        ([FAILING], [{}], "IMPROVED"),
        ([RAISED], [typical(digest="f" * 16)], "IMPROVED"),
    ],
)
def test_what_passes_the_gate(cli, stored, old, new, words):
    stored("old.json", *old)
    stored("new.json", *new)
    run = cli("compare old.json new.json")
    assert (run.status, words in run.out) == (0, True), run.out


def test_a_regression_names_its_input_and_the_replay(cli, stored):
    stored("old.json", typical(max_ulp=0.5))
    stored("new.json", {})
    assert "lastbit run div 1 3 --dtype float32 --impl numpy" in cli("compare old.json new.json").out


def test_a_rise_under_the_maximum_is_placed_by_magnitude(cli, stored):
    stored("old.json", typical(profile={"0": 1.25, "3": 0.5}))
    stored("new.json", typical(profile={"0": 1.25, "3": 1.0}, histogram=[89, 9, 2]))
    assert "near 2^3" in cli("compare old.json new.json").out


def test_several_implementations_meet_their_own_past(cli, stored):
    good, bad = typical(max_ulp=0.5), typical(max_ulp=1.25)
    stored("old.json", good, bad | {"impl": "jax"})
    stored("same.json", bad | {"impl": "jax"}, good)
    stored("swapped.json", bad, good | {"impl": "jax"})
    assert cli("compare old.json same.json").status == 0
    assert "REGRESSED div float32 forward, numpy" in cli("compare old.json swapped.json").out


def test_cases_of_one_name_are_told_apart(cli, stored):
    stored("old.json", {"name": "x"}, {"name": "x"})
    stored("new.json", {"name": "x"})
    assert cli("compare old.json new.json").status == 1


def test_the_printed_command_renews_the_baseline(cli, stored):
    stored("old.json", {})
    stored("new.json", typical(digest="f" * 16), environment={"generator": 2})
    run = cli("compare old.json new.json")
    assert "generator version 1 -> 2" in run.out
    assert cli(run.out.split("To renew the baseline: lastbit ")[1]).status == 0
    assert "seconds" not in Path("old.json").read_text()
    assert cli("compare old.json new.json").status == 0


def test_throughput_gates_only_on_request(cli, stored):
    stored("old.json", {})
    stored("new.json", {"seconds": 2.0})
    run = cli("compare old.json new.json")
    assert (run.status, "-50%" in run.out) == (0, True)
    assert cli("compare old.json new.json --max-slowdown 51").status == 0
    assert cli("compare old.json new.json --max-slowdown 49").status == 1
    stored("old.json", {"seconds": 0})
    assert cli("compare old.json new.json --max-slowdown 49").status == 2


def test_two_empty_reports_do_not_pass(cli, stored):
    stored("empty.json")
    assert cli("compare empty.json empty.json").status == 2
