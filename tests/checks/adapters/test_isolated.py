import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lastbit.checks.adapters.load import load
from lastbit.checks.adapters.spec import Spec
from lastbit.checks.guard import run_guarded
from lastbit.checks.implementation import Misbehaved, Raised
from lastbit.checks.isolation.channel import Channel
from lastbit.checks.job import Job
from lastbit.checks.settings import Settings
from lastbit.cli.main import main
from lastbit.core.call import Call, Check
from lastbit.core.errors import InputError
from lastbit.core.formats import F32, F64, FORMATS

KERNELS = """
import ctypes, os, sys
import numpy as np
from neighbour import ONE

def helper():
    raise ValueError("my own words")

def moody(a, b, mood):
    if mood == "hang":
        while True:
            pass
    if mood == "crash":
        ctypes.string_at(0)
    if mood == "leave":
        os._exit(0)
    if mood == "exit":
        sys.exit(0)
    if mood == "raise":
        helper()
    if mood == "print":
        print("from Python")
        os.write(1, b"from C")
    if mood == "change":
        a[...] = 7
    if mood == "layout":
        return np.array([*a.strides, a.ctypes.data % 64])
    return {"nothing": None, "pair": (a, b), "text": "1", "same": a}.get(mood, ONE * a.astype("D").real / b)
"""


def call(mood, a=None):
    return Call(
        "div", F64, "forward", (np.array([1.0, 3.0]) if a is None else a, np.array(2.0)), {"mood": mood}
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels")
    (path / "kernel.py").write_text(KERNELS)
    (path / "neighbour.py").write_text("ONE = 1")
    return path


@pytest.fixture(scope="module")
def moody(folder):
    return load(Spec(f"{folder}/kernel.py:moody"))


@pytest.mark.parametrize(
    ("mood", "words"),
    [
        ("crash", r"(?s)kernel.py.*in moody.*crashed the interpreter: Segmentation fault"),
        ("leave", "ended the interpreter with exit status 0"),
        ("exit", "SystemExit: 0"),
        (
            "raise",
            r'^Traceback.*\n  File ".*kernel.py.*in moody(?s:.*)in helper(?s:.*)ValueError: my own words$',
        ),
        ("nothing", "returned None"),
        ("text", "returned a str"),
    ],
)
def test_a_failure_is_told_truly_and_the_next_call_runs(moody, mood, words):
    with pytest.raises(Raised, match=words):
        moody(call(mood))
    assert moody(call("well"))[0].tolist() == [0.5, 1.5]


def test_a_tuple_is_no_array(moody):
    with pytest.raises(Misbehaved, match="it gave a tuple of 2, and must give one array"):
        run_guarded(Job(moody, call("pair").check, Settings()), call("pair"))


def test_a_hang_is_stopped_and_its_line_is_named(folder):
    impl = load(Spec(f"{folder}/kernel.py:moody", timeout=0.3))
    with pytest.raises(Raised, match=r"(?s)kernel.py\", line 1[12] in moody.*no answer in 0.3 s"):
        impl(call("hang"))


def test_an_interrupt_just_after_a_request_leaves_no_answer_for_the_next(moody, monkeypatch):
    send = Channel.send

    def interrupted(channel, message):
        send(channel, message)
        raise KeyboardInterrupt

    moody(call("well"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Channel, "send", interrupted)
        moody(call("raise"))
    assert moody(call("well"))[0].tolist() == [0.5, 1.5]


def test_a_changed_input_is_reported_and_ours_is_kept(moody):
    given = call("change", np.arange(6.0)[::-2])
    with pytest.raises(Misbehaved, match="it changed input"):
        moody(given)
    assert given.inputs[0].tolist() == [5, 3, 1]


def test_a_long_array_travels_whole_both_ways(moody):
    a = np.arange(2.0**20 + 3)
    assert np.array_equal(moody(call("same", a))[0], np.arange(2**20 + 3))
    with pytest.raises(Misbehaved):
        moody(call("change", a))


def test_an_output_outlives_the_next_call(moody):
    first = moody(call("well"))
    moody(call("same", np.zeros(100_000)))
    assert first[0].tolist() == [0.5, 1.5]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from(FORMATS), st.lists(st.sampled_from([1, 2, -1, -3]), min_size=3, max_size=3), st.booleans()
)
def test_bits_strides_and_alignment_reach_the_kernel(moody, fmt, steps, broadcast):
    a = (
        (np.arange(120) % 100)
        .astype(fmt.dtype)
        .reshape(4, 5, 6)[tuple(slice(None, None, s) for s in steps)]
        .T[1:]
    )
    a = np.broadcast_to(a, (2, *a.shape)) if broadcast else a
    assert moody(call("layout", a))[0].tolist() == [*a.strides, a.ctypes.data % 64]
    (back,) = moody(call("same", a))
    assert (back.dtype, back.tobytes()) == (a.dtype, a.tobytes())


def test_what_a_kernel_prints_goes_to_standard_error(folder):
    script = (
        "import numpy as np; from lastbit.checks.adapters import load, spec;"
        "from lastbit.core import call, formats;"
        "load.load(spec.Spec('kernel:moody'))(call.Call('div', formats.F64, 'forward', (np.ones(1),) * 2,"
        "{'mood': 'print'}))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, check=True
    )
    assert (done.stdout, done.stderr) == ("", "from Python\nfrom C")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("{}/kernel.py:mody", "did you mean 'moody'"),
        ("{}/kernel.py:ONE", "cannot be called"),
        ("{}/absent.py:f", "no such file"),
        ("no_such_module:f", "no module 'no_such_module'"),
    ],
)
def test_a_name_that_leads_nowhere_is_bad_input(folder, name, words):
    with pytest.raises(InputError, match=words):
        load(Spec(name.format(folder)))


def test_a_file_that_does_not_load_is_every_calls_error(tmp_path):
    (tmp_path / "broken.py").write_text("def f(:")
    impl = load(Spec(f"{tmp_path}/broken.py:f"))
    assert impl.lacks(Check("div", F32, "forward", {})) is None
    with pytest.raises(Raised, match="SyntaxError"):
        impl(call("well"))


def test_an_edit_that_keeps_size_and_time_is_seen(tmp_path):
    path = tmp_path / "quick.py"
    for sign, expected in (("/", [0.5, 1.5]), ("*", [2, 6])):
        path.write_text(f"def f(a, b): return a {sign} b")
        os.utime(path, (1e9, 1e9))
        assert load(Spec(f"{path}:f"))(call("well"))[0].tolist() == expected


C_SOURCE = """
float quotient(float a, float b) { return a / b; }
double belief(double a, double b, double c) { return a * b + c; }
double narrow(double x) { return (float)x + 1.0f; }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_functions_are_called_in_their_own_precision_whatever_their_names(tmp_path):
    (tmp_path / "k.c").write_text(C_SOURCE)
    subprocess.run(["cc", "-shared", "-fPIC", "k.c", "-o", "k.so"], cwd=tmp_path, check=True)
    quotient, belief, narrow = (
        load(Spec(f"c:{tmp_path}/k.so:{name}")) for name in ("quotient", "belief", "narrow")
    )
    assert quotient.lacks(Check("div", F64, "forward", {})) == "quotient takes float32"
    assert belief.lacks(Check("fma", F32, "forward", {})) == "belief takes float64"
    assert narrow.lacks(Check("exp", F64, "forward", {})) is None
    assert "no vjp was supplied" in quotient.lacks(Check("div", F32, "vjp", {}))
    assert "no function of scalars" in quotient.lacks(Check("sum", F32, "forward", {"axes": None}))
    a, b = np.arange(30_003, dtype="f").reshape(3, -1)[:, ::-1], np.array([[3], [5], [7]], "f")
    assert np.array_equal(quotient(Call("div", F32, "forward", (a, b)))[0], a / b)
    assert belief(Call("fma", F64, "forward", tuple(map(np.array, (2.0, 3.0, 4.0)))))[0].tolist() == 10
    with pytest.raises(InputError, match="absent"):
        load(Spec(f"c:{tmp_path}/k.so:absent"))


def test_a_check_goes_on_past_a_crash_and_a_hang_and_its_json_stays_whole(tmp_path, capfd):
    (tmp_path / "k.py").write_text(
        "import os, time\n"
        "def f(a, b):\n"
        "    print('{')\n"
        "    if a.itemsize == 2: os.abort()\n"
        "    if a.itemsize == 4: time.sleep(1000)\n"
        "    return a / b\n"
    )
    line = f"check div --impl {tmp_path}/k.py:f --dtype f16,f32,f64 --mode forward --inputs edges --timeout 2"
    assert main([*line.split(), "--json", "-"]) == 1
    crashed, hung, passed = json.loads(capfd.readouterr().out)["results"]
    assert [x["verdict"] for x in (crashed, hung, passed)] == ["error", "error", "pass"]
    assert "crashed the interpreter: Abort" in crashed["message"]
    assert "no answer in 2 s" in hung["message"]
