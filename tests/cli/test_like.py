"""`check --like`, with its reports and its baselines."""

import base64
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("fused")
LIKE = "check --like k.py:rms_norm --args k.py:example"
GIVEN = f"{LIKE} --inputs given"


def results(done):
    return json.loads(done.out)["results"]


def test_twins_side_by_side(cli):
    done = cli(f"{LIKE} --impl k.py:fixed,k.py:wrong_eps --json -")
    sound, faulty = results(done)
    assert (done.status, sound["verdict"], faulty["verdict"]) == (1, "pass", "fail")
    assert list(sound["classes"]) == ["given", "typical", "hard"]


@pytest.mark.parametrize(
    ("options", "mended"),
    [
        ("--impl k.py:wrong_tail --seed 3 --size cols=45", ("wrong_tail", "fixed")),
        ("--impl k.py:wrong_eps --param eps=1e-3 --dtype f16", ("wrong_eps", "fixed")),
        ("--impl k.py:fixed --impl-vjp k.py:no_dw --wrt weight", ("no_dw", "fixed_vjp")),
    ],
)
def test_the_replay_fails_until_the_kernel_is_mended(cli, options, mended):
    first = cli(f"{LIKE} {options} --inputs typical --json first.json")
    (line,) = re.findall(r"replay +lastbit (.*)", first.out)
    (again,) = results(cli(f"{line} --json -"))
    small = json.loads(Path("first.json").read_text())["results"][-1]["examples"]["smallest"]
    assert small["recipe"] in again["failed_on"] and again["params"] == small["params"]
    assert cli(line.replace(*mended)).status == 0


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_a_dump_is_matched_by_name(cli, suffix):
    from lastbit.checks.io.arrays import save

    x = np.random.default_rng(0).standard_normal((4, 9), np.float32) / 100
    save(Path(f"dump.{suffix}"), {"out": x, "weight": np.ones(9, np.float32), "x": x})
    line = f"check --like k.py:rms_norm --args dump.{suffix} --param eps=1e-4 --inputs given"
    sound, faulty = results(cli(f"{line} --impl k.py:fixed,k.py:wrong_eps --json -"))
    assert (sound["verdict"], faulty["verdict"], sound["params"]) == ("pass", "fail", {"eps": 1e-4})


def test_a_file_that_imports_torch_gets_tensors(cli):
    pytest.importorskip("torch")
    Path("t.py").write_text(
        "import torch\n"
        "def gate(x, y): return torch.sigmoid(x) * y\n"
        "def severed(x, y): return torch.sigmoid(x) * y.detach() + 0 * y\n"
    )
    np.savez("dump.npz", x=np.float32([1, 2, 3]), y=np.float32([4, 5, 6]))
    line = "--like t.py:gate --impl t.py:severed"
    done = cli(f"check {line} --args dump.npz --wrt x,y --inputs given --json - --save-cases f.yaml")
    assert [r["verdict"] for r in results(done)] == ["pass", "pass", "fail"]
    assert [r["verdict"] for r in results(cli(f"validate f.yaml {line} --json -"))] == ["pass", "fail"]


def test_what_the_reference_prints_is_no_part_of_the_report(cli):
    Path("loud.py").write_text(
        "import numpy as np\nprint('loading')\n"
        "def double(x):\n    print('tracing')\n    return x + x\n"
        "example = (np.random.rand(5),)\n"
    )
    done = cli("check --like loud.py:double --impl loud.py:double --args loud.py:example --json -")
    assert results(done)[0]["verdict"] == "pass" and "loading" in done.err and "tracing" in done.err


BAD = """import numpy as np
def raises(x, weight): raise KeyError("oops")
def exits(x, weight): raise SystemExit(0)
def sorts(x, weight): return np.linalg.svd(x)
def unsent(): return np.ones(3), lambda x: x
def applies(x, f): return f(x)
number = 3
"""


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--size col=3", "unknown size 'col'; the example has rows, cols"),
        ("--size cols=-1", "must be a whole number"),
        ("--wrt bias", "unknown float array 'bias'"),
        ("--param epsilon=1", "no parameter 'epsilon'"),
        ("--param eps=small", "'small' is not a finite number"),
        ("--max-ulp 3", "--max-ulp does not go with --like"),
        ("--shape 3x4", "--size sets"),
        ("--samples 9", "--samples does not go"),
        ("--exhaustive", "--exhaustive does not go"),
        ("--scheduler nowhere", "--shard splits"),
        ("--reference k.py:total", "each of them defines the op"),
        ("div", "the reference is the op"),
        ("--arrays torch", "--arrays goes with a file"),
        ("--target cuda", "stay on their own device"),
        ("--impl numpy", "checks a Python function"),
        ("--impl k.py:absent", "unknown function 'absent'"),
        ("--like none.py:f", "no such file"),
        ("--like rms_norm", "is not FILE.py:NAME"),
        ("--like k.py:rms", "unknown function 'rms'"),
        ("--like broken.py:f", "SyntaxError"),
        ("--like bad.py:raises", "bad.py line 2: KeyError"),
        ("--like bad.py:exits", "called exit(0)"),
        ("--like bad.py:sorts", "bad.py line 4"),
        ("--like bad.py:applies --args bad.py:unsent", "cannot be sent"),
        ("--args bad.py:number", "must be a tuple"),
        ("--args none.npz", "none.npz: there is no such file"),
        ("--args x.npz", "also needs weight"),
    ],
)
def test_refusals(cli, options, words):
    Path("bad.py").write_text(BAD)
    Path("broken.py").write_text("def f(:")
    np.savez("x.npz", x=np.ones(3))
    done = cli(f"{LIKE} {options} {'' if '--impl' in options else '--impl k.py:fixed'}")
    assert done.status == 2 and words in done.err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check --like k.py:rms_norm --impl k.py:fixed", "needs --args"),
        (LIKE, "name the kernel"),
        ("check div --args k.py:example", "name it with --like"),
        ("check div --inputs given", "goes with --like"),
    ],
)
def test_what_is_missing(cli, line, words):
    done = cli(line)
    assert done.status == 2 and words in done.err


def test_shards_merge_without_the_reference(cli):
    line = f"{LIKE} --impl k.py:wrong_eps"
    (whole,) = results(cli(f"{line} --json -"))
    for k in (1, 2):
        cli(f"{line} --shard {k}/2 --json {k}.json")
    cli(f"{line} --shard 2/2 --size rows=7 --json other.json")
    Path("k.py").unlink()
    (merged,) = results(cli("report 1.json 2.json --json -"))
    for key in ("verdict", "count", "failures", "max_share", "digest", "causes", "explanations"):
        assert merged[key] == whole[key]
    assert "smallest" in merged["examples"] and "replay" in cli("report 1.json 2.json").out
    assert cli("report 1.json other.json").status == 2


def test_a_checkpoint_knows_its_reference_and_example(cli):
    np.savez("a.npz", x=np.ones((2, 3), np.float32), weight=np.ones(3, np.float32))
    line = "check --like k.py:rms_norm --impl k.py:fixed --inputs given --shard 1/1 --json -"
    options = ["--args k.py:example"] * 2 + ["--args k.py:example --size rows=2", "--args a.npz"]
    names = [json.loads(cli(f"{line} {more}").out)["shard"]["sweep"] for more in options]
    np.savez("a.npz", x=np.ones((2, 3), np.float32), weight=np.zeros(3, np.float32))
    names.append(json.loads(cli(f"{line} --args a.npz").out)["shard"]["sweep"])
    assert names[0] == names[1] and len(set(names)) == 4


def test_the_gate(cli, tmp_path):
    line = f"{LIKE} --inputs given,typical --baseline b.json"
    assert cli(f"{line} --impl k.py:fixed --update-baseline").status == 0
    text = Path("b.json").read_text()
    assert len(text) < 3000 and str(tmp_path) not in text and "map" not in text
    assert cli(f"{line} --impl k.py:fixed").status == 0
    worse = cli(f"{line} --impl k.py:rougher")
    assert worse.status == 1 and "1 passed" in worse.out and "largest share of the allowance" in worse.out
    assert "it now raises at the sizes" in cli(f"{line} --impl k.py:even_only").out


def test_the_share_alone_turns_the_gate_red(cli):
    cli(f"{GIVEN} --impl k.py:fixed --json old.json")
    report = json.loads(Path("old.json").read_text())
    report["results"][0]["classes"]["given"]["max_share"] *= 1.1
    Path("new.json").write_text(json.dumps(report))
    assert [cli(f"compare {pair}").status for pair in ("old.json new.json", "new.json old.json")] == [1, 0]


@pytest.mark.parametrize(("sizes", "replayed"), [("--size cols=4", True), ("--size cols=5000", False)])
def test_only_a_worst_input_that_is_kept_is_replayed(cli, sizes, replayed):
    cli(f"{GIVEN} {sizes} --impl k.py:fixed --baseline b.json --update-baseline")
    done = cli(f"{GIVEN} --size cols=8 --impl k.py:wrong_tail --baseline b.json")
    assert done.status == 1 and ("it fails, and did not" in done.out or "replayed" in done.out) == replayed


def test_elements_that_cancel_do_not_make_a_varying_kernel_flaky(cli):
    line = "check --like k.py:total --args k.py:cancelling --impl k.py:shuffled --inputs given"
    (result,) = results(cli(f"{line} --json -"))
    assert result["varied"] and result["max_ulp"] > 1e4
    report = json.loads(cli(f"{line} --json -").out)
    report["results"][0]["classes"]["given"]["max_ulp"] /= 1000  # as after a lucky run
    Path("b.json").write_text(json.dumps(report))
    assert [cli(f"{line} --baseline b.json").status for _ in range(3)] == [0] * 3


def test_the_reports_of_several_outputs(cli):
    line = "check --like k.py:cross_entropy --args k.py:batch --impl k.py:off_by_one --inputs given,typical"
    done = cli(f"{line} --junit r.xml --markdown r.md")
    assert re.search(r"cross_entropy +float32 +forward.out_0 .* fail\n", done.out)
    assert re.search(r"\n +float32 +forward.out_1 .* pass\n", done.out)
    (failure,) = ElementTree.parse("r.xml").iter("failure")
    assert "times the allowance" in failure.get("message") and r"forward.out\_1" in Path("r.md").read_text()


def test_the_page_maps_the_error(cli):
    pytest.importorskip("jinja2")
    image = pytest.importorskip("matplotlib.image")
    cli(f"{GIVEN} --size cols=44 --impl k.py:fixed,k.py:wrong_tail --json r.json --html r.html")
    page = Path("r.html").read_text()
    assert "<script" not in page and "://" not in page
    red = []
    for svg in re.findall(r'alt="Error map[^"]*" src="[^,]*,([^"]*)"', page):
        png = re.search(r"image/png;base64,([^\"]*)", base64.b64decode(svg).decode())[1]
        Path("map.png").write_bytes(base64.b64decode(png))
        cells = image.imread("map.png")
        red.append(np.flatnonzero((cells[..., 0] > cells[..., 2]).any(0)).tolist())
    assert red == [[40, 41, 42, 43], []]
    Path("r.json").write_text(Path("r.json").read_text().replace('"map": ["', '"map": ["?'))
    assert cli("report r.json --html r.html").status == 2
