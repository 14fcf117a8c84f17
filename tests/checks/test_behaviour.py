"""Faults that are no wrong number, each beside its sound twin."""

import subprocess
import sys
from pathlib import Path

import behaving
import lastbit
import numpy as np
import pytest
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.adapters.load import wrap
from lastbit.checks.plan import plan
from lastbit.checks.settings import Settings
from lastbit.cli.main import main
from shortcuts import run_check

FILE = Path(behaving.__file__)
FEW = {"dtype": "f32", "inputs": "typical", "samples": 500}


@pytest.fixture(params=["here", "child"])
def named(request):
    return lambda name: getattr(behaving, name) if request.param == "here" else f"{FILE}:{name}"


def forward(op, impl, **options):
    (result,) = lastbit.check(op, impl, mode="forward", **FEW | options)
    return result


@pytest.mark.parametrize(
    "name",
    [
        "add_into_a_buffer_for_each_shape",
        "add_into_two_buffers",
        "add_buffers_only_long_results",
        "add_into_an_arena",
        "add_into_a_ring",
        "torch_add_into_a_buffer",
    ],
)
def test_an_overwritten_result_fails(named, name):
    arrays = pytest.importorskip("torch").__name__ if "torch" in name else "numpy"
    result = forward("add", named(name), arrays=arrays)
    assert (result.verdict, result.causes, result.failures) == ("fail", ["overwritten-result"], 0)


@pytest.mark.parametrize("shape", [(), (4096,), (2**19,)])
def test_one_static_buffer_fails_at_any_size(named, shape):
    result = forward("add", named("add_into_a_buffer_for_each_shape"), shape=shape)
    assert result.causes == ["overwritten-result"]


def test_a_copy_a_view_of_the_input_and_an_allocators_reuse_pass(named):
    assert forward("add", named("add_copies_out")).verdict == "pass"
    assert forward("cast", named("cast_gives_its_input"), to="f32").verdict == "pass"
    pytest.importorskip("torch")
    assert forward("add", named("torch_add"), arrays="torch").verdict == "pass"


def test_the_engines_pool_overwrites_nothing():
    assert forward("add", lambda a, b: lastbit.apply("add", a, b), shape=[2**20]).verdict == "pass"


@pytest.mark.parametrize(("rule", "status"), [("negated", 0), ("negated_into_a_buffer", 1)])
def test_a_rule_may_not_overwrite_either(rule, status, capfd):
    (here,) = lastbit.check("sub", np.subtract, vjp=getattr(behaving, rule), mode="vjp", shape=[9], **FEW)
    assert here.causes == ["overwritten-result"] * status
    line = f"check sub --impl {FILE}:subtract --impl-vjp {FILE}:{rule} --dtype f32 --mode vjp --shape 9"
    assert (main(line.split()), "changed a result" in capfd.readouterr().out) == (status, bool(status))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_sum_may_vary_and_is_counted_once(named):
    steady, varying = (forward("sum", named(x), axes=-1) for x in ("sum_in_order", "sum_by_atomics"))
    assert (steady.verdict, steady.varied, varying.verdict) == ("pass", 0, "pass")
    assert varying.varied == varying.classes["typical"].varied > 0
    assert (varying.count, varying.digest) == (steady.count, steady.digest)
    for name, causes in (("sum_in_order", []), ("sum_by_atomics", ["nondeterministic"])):
        assert forward("sum", named(name), axes=-1, deterministic=True).causes == causes
    long = forward("sum", named("sum_by_atomics"), axes=-1, deterministic=True, shape=[64, 2**13])
    assert long.causes == ["nondeterministic"]


@pytest.mark.parametrize("name", ["sum_wrong_in_its_first_run", "sum_wrong_in_its_second_run"])
def test_each_run_of_a_sum_is_judged(named, name):
    result = forward("sum", named(name), axes=-1, shape=[3, 5])
    assert (result.verdict, result.failures > 0, result.varied > 0) == ("fail", True, True)


def test_what_has_no_sum_may_not_vary():
    assert forward("add", behaving.wrong_every_second_time(np.add, 0)).causes == ["nondeterministic"]

    def backward(primals, grad, out, both):
        return grad * (1 + both * behaving.RANDOM.random(dtype="f") / 1e6), behaving.sum_by_atomics(grad.T)

    for both, causes in ((0, []), (1, ["nondeterministic"])):
        rule = lambda primals, grad, out, both=both: backward(primals, grad, out, both)  # noqa: E731
        (result,) = lastbit.check("add", np.add, vjp=rule, mode="vjp", shape=[(99, 4), (4,)], **FEW)
        assert (result.causes, result.varied > 0) == (causes, not both)


def test_the_engine_may_never_vary():
    class Racing(Engine):
        def __call__(self, call):
            return (behaving.sum_by_atomics(*call.inputs),)

    (check,) = plan(["sum"], ["f32"], ["forward"], {"axes": -1})
    settings = Settings(("typical",), shapes=((20, 99),))
    assert run_check(Racing(), check, settings).causes == ["nondeterministic"]
    assert run_check(wrap(behaving.sum_by_atomics), check, settings).verdict == "pass"


def test_the_commands_say_that_bits_varied_and_a_saved_case_stays_strict(tmp_path, capfd):
    impl, saved = f"--impl {FILE}:sum_by_atomics", tmp_path / "saved.yaml"
    np.save(tmp_path / "x.npy", behaving.RANDOM.random((20, 99), "f"))
    for line in (f"run sum {tmp_path}/x.npy", "check sum --dtype f32 --mode forward --shape 20x99"):
        words = f"{line} --param axes=-1 {impl}".split()
        assert (main(words), "the bits varied" in capfd.readouterr().out) == (0, True)
        assert (main([*words, "--deterministic"]), "differs between" in capfd.readouterr().out) == (1, True)
    main([*words, "--deterministic", "--save-cases", str(saved)])
    assert main(f"validate {saved} {impl}".split()) == 1
    saved.write_text(saved.read_text().replace("deterministic: true", "deterministic: false"))
    assert [main(f"validate {saved} {impl} {more}".split()) for more in ("", "--deterministic")] == [0, 1]


def test_wrong_numbers_before_an_error_are_diagnosed():
    def divide(a, b):
        if not a.size:
            raise ValueError("empty")
        return a * (1 / b)

    result = forward("div", divide, inputs="typical,edges")
    assert (result.verdict, result.causes) == ("error", ["reciprocal"])


FLUSHING = """
import torch
torch.set_flush_denormal(True)
import lastbit
from lastbit.core.threads import set_threads
set_threads(2)
torch.set_num_threads(2)
{}
for dtype in ("f32", "f64"):
    (result,) = lastbit.check("mul", dtype=dtype, mode="forward")
    print(result.verdict, "set_flush_denormal" in (result.message or ""))
"""


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ("", "error True"),
        ("lastbit.check('mul', dtype='f32,f64'); torch.set_flush_denormal(False)", "pass False"),
        (
            "x = torch.ones(2**22).numpy(); lastbit.apply('mul', x, x); torch.set_flush_denormal(False)",
            "pass False",
        ),
    ],
    ids=["on", "off again", "on while the pool started"],
)
def test_a_process_that_flushes_gives_no_verdict(then, expected):
    pytest.importorskip("torch")
    done = subprocess.run([sys.executable, "-c", FLUSHING.format(then)], capture_output=True, text=True)
    assert done.stdout.splitlines() == [expected] * 2, done.stderr
