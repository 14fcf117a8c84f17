"""Output fits any terminal: only a command runs past its edge, and no number is split."""

import io
import os
import re
import sys
from contextlib import redirect_stdout

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lastbit.cli.main import COMMANDS, main
from lastbit.cli.render.layout.grid import laid_out
from lastbit.cli.render.layout.page import Page
from lastbit.cli.render.sheet import Sheet
from rich.cells import cell_len

WIDTHS = (40, 47, 58, 69, 80, 120)
NUMBER = re.compile(r"(?<![\w.])(?:0x[0-9a-f]+|\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)")
COMMAND = re.compile(r" +(?:replay +)?lastbit |To renew the baseline: |Then: ")
LONG = "a case from a model, layers.17.self_attn.q_proj, 全角の名前, which goes on for a very long time"
PARAMS = {"normalized_shape_0": 4096, "eps": 1.25e-05, "overload": "quaternion/scalar"}
TRACEBACK = f'Traceback:\n  File "/{"some_folder/" * 9}kernel.py", line 1234, in f\nValueError: {LONG}'
WRONG = {"failures": 1_234_567, "count": 98_765_432, "max_ulp": 12345.6, "faults": {"nan": 1216, "tie": 10}}
FAILING = {"verdict": "fail", "typical": WRONG, "budget": 0.501, "measure": "terms", "causes": ["reciprocal"]}
DTYPES = ["e4m3", "e5m2", "bf16", "f16", "f32", "f64", "c64", "c128", "i8"]
REPORTS = {
    "params": [
        FAILING | {"params": {"update": u}, "dtype": d} for u in ("assign", "add") for d in DTYPES[:3]
    ],
    "cases": [FAILING | {"name": LONG}, {"params": PARAMS}, {"verdict": "error", "message": TRACEBACK}],
    "like": [{"measure": "allowance", "max_share": 0.37, "mode": "vjp", "output": f"vjp.{'block.' * 7}bias"}],
    "impls": [{"impl": f"kernels/attempt_{k}/division.py:divide", "max_ulp": 10.25 + k} for k in range(4)],
    "summed": [{"dtype": d, "name": f"n{k}", "max_ulp": 2.25 + len(d)} for d in DTYPES for k in range(7)],
}


def fits(cli, monkeypatch, line, spare=()):
    """Holds the output at each width to that on a terminal so wide that nothing wraps."""

    def at(width):
        monkeypatch.setenv("COLUMNS", str(width))
        return cli(line).out

    whole = at(1000)
    numbers, commands = set(NUMBER.findall(whole)), list(filter(COMMAND.match, whole.splitlines()))
    assert whole
    for width in WIDTHS:
        lines = (out := at(width)).splitlines()
        assert [x for x in lines if cell_len(x) > width and not COMMAND.match(x)] == []
        assert list(filter(COMMAND.match, lines)) == commands
        left_out = set(spare) if "a wider terminal" in out else set()
        assert numbers - left_out <= set(NUMBER.findall(out)) <= numbers, width
        assert width < 80 or not left_out


@pytest.mark.parametrize("name", REPORTS)
def test_a_report(cli, stored, monkeypatch, name):
    stored("r.json", *REPORTS[name])
    fits(cli, monkeypatch, "report r.json --histogram", spare=("98.8", "100"))


def test_a_comparison(cli, stored, monkeypatch):
    stored("old.json", {"name": LONG}, {"params": PARAMS})
    stored("new.json", {"name": LONG, "verdict": "fail", "typical": WRONG})
    fits(cli, monkeypatch, "compare old.json new.json")


@pytest.mark.parametrize(
    "line",
    [
        "run div [1e-300,-2.5] [3,7e300] --dtype f64 --bits",
        "run div 1e-150+2j 3e150-7j --dtype c128 --bits",
        "ops div_approx",
        "ops --conventions",
        "export div_approx --dtype bf16 --inputs edges --out in.npz",
        "--help",
        *(f"{name} --help" for name in COMMANDS),
    ],
)
def test_other_commands(cli, monkeypatch, line):
    fits(cli, monkeypatch, line)


def test_params_stand_whole_above_their_rows(cli, stored):
    stored("r.json", *REPORTS["params"], {"params": {"overload": "quaternion/scalar"}})
    lines = cli("report r.json").out.splitlines()
    assert [line for line in lines[3:13] if not line.startswith("  ")] == [
        "div update=assign",
        "div update=add",
        "div overload=quaternion/scalar",
    ]


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_an_encoding_that_lacks_characters(cli, stored, encoding):
    stored("r.json", *REPORTS["cases"])
    with redirect_stdout(io.TextIOWrapper(data := io.BytesIO(), encoding)):
        assert main(["report", "r.json", "--histogram"]) == 1
        text = data.getvalue().decode(encoding)
    assert r"\u5168" in text and "-----" in text
    assert [x for x in text.splitlines() if len(x) > 80 and not COMMAND.match(x)] == []


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_an_error_wraps_on_a_terminal_and_not_in_a_log(cli, monkeypatch):
    import termios

    logged = cli("run div 1").err
    assert logged.count("\n") == 1 and len(logged) > 60
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 40))
    with open(terminal, "w") as stream, open(screen, "rb", 0) as reader, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        main(["run", "div", "1"])
        print("end", file=stream, flush=True)
        shown = [line.decode().rstrip() for line in iter(reader.readline, b"end\r\n")]
    assert max(map(len, shown)) <= 40 and " ".join(shown).split() == logged.split()


numbers = st.one_of(st.floats(allow_nan=False).map(repr), st.integers(0, 10**15).map("{:,}".format))
phrases = st.lists(numbers | st.text("abc_/=全", min_size=1, max_size=50), min_size=1, max_size=6).map(
    " ".join
)


@given(
    st.lists(numbers, min_size=1, max_size=9), st.sampled_from([", ", " ", "/x=", "j+"]), st.integers(30, 90)
)
def test_wrapping_loses_nothing_and_splits_no_number(figures, joint, width):
    lines = Page(width).wrap(joint.join(figures), "  label    ", 11)
    assert max(map(len, lines)) <= width
    assert "".join("".join(lines).split()) == "label" + "".join(joint.join(figures).split())
    assert all(any(figure in line for line in lines) for figure in figures)


@given(st.lists(st.tuples(phrases, phrases, numbers, numbers), min_size=1, max_size=3), st.integers(30, 120))
def test_any_table_fits_with_all_its_numbers(rows, width):
    sheet = Sheet("", ["name", "why"], ["a heading that is far longer than its cells", "b"], prose=("why",))
    for row in rows:
        sheet.add(*row)
    lines = ["".join(cell.text for cell in line) for line in laid_out(sheet, Page(width), "-")[0]]
    assert max(map(cell_len, lines)) <= width
    assert {*NUMBER.findall(" ".join(map(" ".join, rows)))} == {*NUMBER.findall("\n".join(lines))}
