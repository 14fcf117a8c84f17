import json
import shlex
from pathlib import Path

import jsonschema
import numpy as np
import pytest

DIV = "check div --dtype f32 --mode forward --samples 3000"
KERNELS = """
import numpy as np

def good(a, b):
    return a / b

def reciprocal(a, b):
    return a * (np.float32(1) / b)

def narrow(a, b):
    q = np.asarray(a / b)
    return np.where((a >= 3) & (a < 3.25) & np.isfinite(q), np.nextafter(q, np.float32(np.inf)), q)

def raises(a, b):
    raise ValueError("no [red]luck")
"""


@pytest.fixture(autouse=True)
def kernels(tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)


def read(name):
    return json.loads(Path(name).read_text(), parse_constant=pytest.fail)


def floats(stored):
    return np.array([int(word, 16) for word in stored["bits"].split()], np.uint32).view(np.float32)


def test_a_report_follows_its_schema_and_records_its_run(cli):
    run = cli("check div --dtype f32,c64 --samples 500 --seed 7 --threads 2 --json r.json")
    assert run.status == 0
    assert max(map(len, run.out.splitlines())) <= 80
    assert "\x1b" not in run.out
    assert all(words in run.out for words in ("by component / by norm", "finite differences", "6 passed"))
    report = read("r.json")
    jsonschema.validate(report, read(Path(__file__).parents[2] / "schemas/report.schema.json"))
    environment = report["environment"]
    assert (environment["seed"], environment["threads"]) == (7, 2)
    assert environment["versions"]["numpy"] == np.__version__
    assert cli("report r.json").out == run.out
    assert json.loads(cli("report r.json --json -").out) == report


def test_a_failure_shows_a_command_that_fails_again(cli):
    run = cli(f"{DIV} --inputs typical --impl k.py:reciprocal --save-cases saved.yaml")
    assert run.status == 1
    assert "reciprocal" in run.out.partition("  cause ")[2]
    replay = run.out.partition("  replay   lastbit ")[2].splitlines()[0]
    assert shlex.split(replay)[:2] == ["run", "div"]
    assert cli(replay).status == 1
    assert cli(replay.replace("k.py:reciprocal", "k.py:good")).status == 0
    assert cli("validate saved.yaml --impl k.py:reciprocal").status == 1


def test_implementations_stand_side_by_side_and_one_may_raise(cli):
    run = cli("check div --dtype f32,f64 --mode forward --samples 200 --impl k.py:raises,numpy --impl engine")
    assert run.status == 1
    rows = [line.split() for line in run.out.splitlines()]
    assert ["op", "dtype", "mode", "k.py:raises", "numpy", "engine"] in rows
    assert ["div", "float32", "forward", "-E", "0.50", "0.50"] in rows
    assert run.out.count("ValueError: no [red]luck") == 1


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("div --dtype f32 --impl numpy", 0),
        ("div --dtype f32 --impl numpy --mode forward,vjp", 1),
        ("div --dtype f32,int8 --mode forward", 1),
    ],
)
def test_a_skip_fails_only_where_it_was_named(cli, line, status):
    assert cli(f"check {line} --samples 100").status == status


def test_a_baseline_is_the_same_at_any_thread_count_and_order(cli):
    line = "--mode forward,vjp --samples 70000 --update-baseline"
    assert cli(f"check div add --dtype f32,bf16 {line} --threads 1 --baseline one.json").status == 0
    assert cli(f"check add div --dtype bf16,f32 {line} --threads 3 --baseline two.json").status == 0
    assert Path("one.json").read_text() == Path("two.json").read_text()
    assert Path("one.json").stat().st_size < 8 * 2000
    assert "8 unchanged" in cli("compare one.json two.json").out


def test_one_ulp_on_a_narrow_range_regresses_inside_the_budget(cli):
    line = f"{DIV} --inputs typical --max-ulp 4 --baseline b.json"
    cli(f"{line} --impl k.py:good --update-baseline")
    assert cli(f"{line} --impl k.py:good").status == 0
    run = cli(f"{line} --impl k.py:narrow --json r.json")
    report = read("r.json")
    assert (run.status, report["results"][0]["verdict"]) == (1, "pass")
    change = report["comparison"]["changes"][0]
    assert (change["kind"], change["inputs"]) == ("regressed", "typical")
    assert 3 <= floats(change["witness"]["inputs"]["a"]).item() < 3.25


def test_a_known_failure_stays_visible_and_passes(cli):
    line = f"{DIV} --impl k.py:reciprocal --baseline b.json"
    assert cli(f"{line} --update-baseline").status == 0
    run = cli(line)
    assert (run.status, "KNOWN FAIL div float32 forward" in run.out) == (0, True)


def test_other_inputs_never_pass_and_the_worst_input_is_replayed(cli):
    cli(f"{DIV} --inputs typical --impl numpy --baseline b.json --update-baseline")
    a = floats(read("b.json")["results"][0]["worst"]["inputs"]["a"]).item()
    Path("one.py").write_text(f"import numpy as np\ndef f(a, b): return np.where(a == {a!r}, a, a / b)")
    line = f"{DIV} --inputs typical --seed 1 --baseline b.json --json r.json"
    run = cli(f"{line} --impl one.py:f")
    assert (run.status, "seed 0 -> 1" in run.out, read("r.json")["results"][0]["verdict"]) == (
        1,
        True,
        "pass",
    )
    changes = [(change["kind"], change["inputs"]) for change in read("r.json")["comparison"]["changes"]]
    assert changes == [("not comparable", "typical"), ("regressed", "replay")]


def test_validate_meets_a_baseline_and_a_broken_run_does_not_rewrite_it(cli):
    case = "cases:\n- {name: five sixths, op: div, dtype: f32, inputs: {a: 5, b: 6}}\n"
    Path("c.yaml").write_text(case)
    cli("validate c.yaml --baseline b.json --update-baseline")
    before = Path("b.json").read_text()
    assert cli("validate c.yaml --baseline b.json --impl k.py:good").status == 0
    assert "REGRESSED five sixths" in cli("validate c.yaml --baseline b.json --impl k.py:reciprocal").out
    Path("c.yaml").write_text(case.replace("6", "7") + "- {name: broken, op: dvi}\n")
    assert cli("validate c.yaml --baseline b.json --update-baseline").status == 2
    assert Path("b.json").read_text() == before


def test_ops_shows_budgets(cli):
    assert (
        max(map(len, (cli("ops").out + cli("ops div").out + cli("ops --conventions").out).splitlines())) <= 80
    )
    (div,) = json.loads(cli("ops DIV --json -").out)["ops"]
    budgets = {row["mode"]: row["budget"]["ulps"] for row in div["standards"] if row["dtype"] == "float32"}
    assert (div["inputs"], budgets) == (["a", "b"], {"forward": 0.5, "jvp": 6, "vjp": 6})


def test_an_input_that_a_search_found_stays_in_the_gate(cli):
    line = "check sqrt --dtype f32 --mode forward --inputs typical --samples 10 --baseline b.json"
    cli(f"{line} --impl numpy --search 0.3 --update-baseline")
    (x,) = read("b.json")["results"][0]["worst"]["inputs"].values()
    wrong = f"np.where(x == {floats(x).item()!r}, np.float32(-1), np.sqrt(x))"
    Path("one.py").write_text(f"import numpy as np\ndef f(x): return {wrong}")
    assert cli(f"{line} --impl numpy").status == 0
    assert "REGRESSED" in cli(f"{line} --impl one.py:f").out


def test_an_ir_file_fixes_the_op_its_params_and_its_shapes(cli):
    def tensor(number, dims, dtype, status="ReadOnly"):
        return {"id": {"value": number}, "shape": {"dims": dims}, "status": status, "dtype": dtype}

    ir = {"tensor": tensor(0, [2, 4], "F32"), "indices": tensor(1, [2, 3], "I64"), "dim": 1, "update": "Add"}
    ir |= {"value": tensor(2, [2, 3], "F32"), "out": tensor(3, [2, 4], "F32", "NotInit")}
    Path("ir.json").write_text(json.dumps(ir))
    run = cli("check scatter --ir ir.json --mode forward --samples 50 --json -")
    report = json.loads(run.out)
    (result,) = report["results"]
    assert (run.status, result["dtype"], result["params"]) == (0, "float32", {"dim": 1, "update": "add"})
    assert report["options"]["shapes"] == [[2, 4], [2, 3], [2, 3]]
    assert result["count"] % 8 == 0
    assert cli("check div --ir ir.json").status == 2


def test_several_processes_find_what_one_does(cli):
    line = "check add exp --dtype bf16,f32,f64 --samples 500 --json -"
    one, two = (json.loads(cli(f"{line} --threads {n}").out)["results"] for n in (1, 2))
    assert len(one) == 18 and [x | {"seconds": 0} for x in one] == [x | {"seconds": 0} for x in two]


def test_the_report_says_what_was_covered(cli):
    assert "Covered ranks 0 to 5; " in cli("check exp --dtype f32").out
    assert "Covered rank 2; lengths 4, 8." in cli("check exp --dtype f32 --shape 4x8").out
