import base64
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import junitparser
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

SCHEMAS = Path(__file__).parents[2] / "schemas"
FAILING = {"verdict": "fail", "typical": {"failures": 2, "profile": {"-3": 0.5, "4": 1e300}}}
NASTY = "<script>x</script>|[red]a[/]`*_:smile:$\\frac$&amp;\x1b[2J\x00\n```\u202e\ud800"
SHOWN = r"<script>x</script>|[red]a[/]`*_:smile:$\frac$&amp;\x1b[2J\x00\n```\u202e\ud800"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def junit_cases(path):
    return {case.name: case.result for suite in junitparser.JUnitXml.fromfile(path) for case in suite}


def test_users_text_stays_text_in_every_format(cli, stored, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    stored("r.json", FAILING | {"name": NASTY, "impl": NASTY, "message": NASTY, "causes": [NASTY]})
    run = cli("report r.json --junit r.xml --markdown r.md --html r.html --json again.json --histogram")
    assert run.status == 1
    assert f"FAIL {SHOWN} (div" in run.out
    assert not re.search("[\x00\x1b\u202e]", run.out)
    assert list(junit_cases("r.xml")) == [f"{SHOWN} (div float32 forward)"]
    markdown = MarkdownIt("commonmark").enable("table").render(Path("r.md").read_text())
    for page in (Page(markdown), Page(Path("r.html").read_text())):
        assert SHOWN in page.texts
        assert "script" not in page.tags
    assert Page(markdown).tags.count("pre") == 1
    assert json.loads(Path("again.json").read_text())["results"][0]["name"] == NASTY


def test_junit_has_each_verdict(cli, stored):
    stored(
        "r.json",
        {},
        FAILING | {"dtype": "float64"},
        {"op": "add", "verdict": "error", "message": "Traceback\nValueError: no"},
        {"mode": "jvp", "verdict": "skipped", "message": "no rule"},
        {"mode": "vjp", "verdict": "inconclusive"},
        problems=["cases.yaml:3: unknown key"],
    )
    assert cli("report r.json --junit r.xml").status == 2
    assert {
        name: [type(mark).__name__ for mark in marks] for name, marks in junit_cases("r.xml").items()
    } == {
        "div float32 forward": [],
        "div float64 forward": ["Failure"],
        "add float32 forward": ["Error"],
        "div float32 jvp": ["Skipped"],
        "div float32 vjp": ["Failure"],
        "problem 1": ["Error"],
    }
    whole = junitparser.JUnitXml.fromfile("r.xml")
    assert (whole.tests, whole.failures, whole.errors, whole.skipped) == (6, 2, 2, 1)


def test_junit_of_a_comparison_fails_where_the_gate_does(cli, stored):
    stored("old.json", FAILING, {"op": "add"}, {"op": "mul", "typical": {"max_ulp": 1.0}})
    stored("new.json", FAILING, {"op": "mul"})
    cli("compare old.json new.json --junit r.xml")
    assert {name.split()[0]: type(marks[0]).__name__ for name, marks in junit_cases("r.xml").items()} == {
        "div": "Skipped",
        "add": "Failure",
        "mul": "Failure",
    }


def test_html_is_one_offline_file_with_both_charts(cli, stored):
    stored("r.json", FAILING, {"impl": "$\\bad{$"})
    page = Page(cli("report r.json --html -").out)
    assert len(page.links) == 2
    for link in page.links:
        assert ElementTree.fromstring(base64.b64decode(link.split("base64,")[1])).tag.endswith("svg")
    assert "lastbit run div 1 3" in "".join(page.texts)
    assert "Checking throughput" in page.texts


def test_a_large_report_fits_the_screen_and_a_comment(cli, stored):
    dtypes = ["e4m3", "e5m2", "bf16", "f16", "f32", "f64", "c64", "c128", "i8"]
    about = [{"op": "div_approx", "dtype": d, "mode": m} for d in dtypes for m in ("forward", "jvp", "vjp")]
    stored(
        "r.json",
        *(
            FAILING | a | {"name": f"n{n}", "op": "reciprocal", "max_ulp": 1e300}
            for a in about
            for n in range(20)
        ),
    )
    table = cli("report r.json").out.partition("FAIL")[0].splitlines()
    assert len(table) < 10
    assert max(map(len, table)) <= 80
    assert table[3].split() == ["reciprocal", "forward", *[">1e4!"] * 9]
    markdown = cli("report r.json --markdown -").out
    assert len(markdown) < 65_536
    assert "did not fit" in markdown
    assert "| reciprocal | forward |" in markdown


def test_the_histogram_shows_the_counts(cli, stored):
    stored("r.json", {})
    rows = re.findall(r"<= (\S+) +█+ +(\d+)", cli("report r.json --histogram").out)
    assert rows == [("0.5", "90"), ("1", "8"), ("2", "2")]


@pytest.mark.parametrize(
    ("named", "skipped", "status"),
    [
        ([], [{"mode": "jvp"}], 0),
        (["dtype"], [{"mode": "jvp"}], 0),
        (["mode"], [{"mode": "jvp"}], 1),
        (["dtype"], [{"dtype": "float16"}], 1),
        (["dtype"], [{"op": "add"}], 0),
        (["op", "dtype"], [{"op": "add"}], 1),
        (["dtype"], [{"impl": "jax"}], 1),
    ],
)
def test_to_skip_what_was_named_fails(cli, stored, named, skipped, status):
    stored("r.json", {}, *({"verdict": "skipped"} | fields for fields in skipped), named=named)
    assert cli("report r.json").status == status


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"format": 2, "anything": 1}', "format 2, and this lastbit reads format 1"),
        ("", "it is empty"),
        ("[" * 100_000, "not JSON"),
        ("[]", "no format number"),
        ('{"format": 1, "environment": {"generator": 1}, "results": [{}]}', "results.0.op"),
    ],
    ids=range(5),
)
def test_what_is_no_report_is_refused(cli, text, words):
    Path("r.json").write_text(text)
    run = cli("report r.json")
    assert (run.status, words in run.err, "r.json" in run.err) == (2, True, True)


def test_a_nan_cannot_slip_through_the_gate(cli, stored):
    stored("old.json", {})
    stored("new.json", {"typical": {"max_ulp": float("nan")}})
    assert cli("compare old.json new.json").status == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_as_a_windows_shell_saves_it(cli, stored, encoding):
    stored("r.json", {})
    Path("r.json").write_text(Path("r.json").read_text(), encoding)
    assert cli("report r.json").status == 0


def leaves(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from leaves(value)


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 10**6), st.sampled_from([None, -1, 0, 10**400, 1e308, "", "zz", [], [-1], {}, True]))
def test_a_damaged_report_is_read_or_refused(cli, stored, place, value):
    stored("good.json", FAILING, shard=None, options={"range": "0:1", "shapes": [[2]]})
    document = json.loads(Path("good.json").read_text())
    every = list(leaves(document))
    node, key = every[place % len(every)]
    node[key] = value
    Path("r.json").write_text(json.dumps(document))
    assert cli("report r.json --histogram --junit r.xml --markdown r.md").status in (0, 1, 2)
    assert cli("compare good.json r.json").status in (0, 1, 2)


def test_reports_of_other_ops_stand_side_by_side(cli, stored):
    stored("a.json", {})
    stored("b.json", FAILING | {"op": "add"})
    run = cli("report a.json b.json --json -")
    assert (run.status, [result["op"] for result in json.loads(run.out)["results"]]) == (1, ["div", "add"])
    stored("b.json", {})
    assert "both hold div float32 forward" in cli("report a.json b.json").err


@pytest.mark.parametrize(("decisive", "verdict"), [(0, "inconclusive"), (5, "pass")])
def test_only_the_merged_shards_decide_an_open_check(cli, stored, decisive, verdict):
    for number, count in ((1, 0), (2, decisive)):
        part = {"typical": {"nonzero": 5, "decisive": count}, "verdict": "pass" if count else "inconclusive"}
        stored(f"{number}.json", part, shard={"number": number, "total": 2, "sweep": "s", "places": [0]})
    (whole,) = json.loads(cli("report 1.json 2.json --json -").out)["results"]
    assert (whole["verdict"], whole["count"]) == (verdict, 200)


@pytest.mark.parametrize("kind", ["report", "cases"])
def test_the_committed_schemas_are_current(cli, kind):
    path = SCHEMAS / f"{kind}.schema.json"
    schema = json.loads(path.read_text())
    assert json.loads(cli(f"schema {kind}").out) == schema, f"run: lastbit schema {kind} > {path}"
    jsonschema.Draft202012Validator.check_schema(schema)
