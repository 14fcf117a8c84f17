"""Modules as references and kernels: classes in KernelBench's form, and instances from Python."""

import json
import re
from pathlib import Path

import lastbit
import numpy as np
import pytest

torch = pytest.importorskip("torch")

PROBLEM = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, features, shape):
        super().__init__()
        self.linear = nn.Linear(features, features)
        self.norm = nn.BatchNorm1d(features)
        self.shift = nn.Parameter(torch.zeros(shape))

    def forward(self, x):
        return torch.relu(self.norm(self.linear(x))) + self.shift

batch_size, features = 2**20, 2**12
shift_shape = (1, features)

def get_inputs():
    return [torch.rand(batch_size, features)]

def get_init_inputs():
    return [features, shift_shape]
"""
SOLUTIONS = """
import torch
from problem import Model

class Sound(Model):
    def __init__(self, *args):
        torch.manual_seed(99)  # so that its own parameters are not the reference's
        super().__init__(*args)

class NoShift(Model):  # right on the parameters that it starts with
    def forward(self, x):
        return torch.relu(self.norm(self.linear(x))) + 0 * self.shift

class Frozen(Model):
    def forward(self, x):
        return torch.relu(self.norm(self.linear(x))) + self.shift.detach()

class Other(Model):
    def __init__(self, features, shape):
        super().__init__(features, shape[1:])
        self.gain = torch.nn.Parameter(torch.ones(1))
        del self.linear.bias

def function(x):
    return x
"""
LINE = "check --like problem.py:Model --size batch_size=6 --size features=8"


@pytest.fixture(autouse=True)
def files(cli):
    Path("problem.py").write_text(PROBLEM)
    Path("solution.py").write_text(SOLUTIONS)


def test_a_solution_gets_the_problems_parameters_and_a_failure_replays(cli):
    done = cli(f"{LINE} --impl solution.py:Sound,solution.py:NoShift --inputs typical --json r.json")
    results = json.loads(Path("r.json").read_text())["results"]
    sound = {r["output"]: r["verdict"] for r in results if r["impl"].endswith("Sound")}
    # The bias before the norm has the gradient zero, which is no reason to be inconclusive.
    assert {"out", "self.norm.running_var", "vjp.x", "vjp.self.linear.bias", "vjp.self.shift"} <= set(sound)
    assert set(sound.values()) == {"pass"}
    assert [r["output"] for r in results if r["verdict"] != "pass"] == ["out", "vjp.self.shift"]
    assert max(results[0]["lengths"]) > 1000  # the batch varies, and the features do not
    replay = re.search(r"replay +lastbit (.*)", done.out)[1]
    assert "features=8" in replay
    assert cli(f"{replay} --save-cases saved.yaml").status == 1
    assert (
        cli("validate saved.yaml --like problem.py:Model --size features=8 --impl solution.py:NoShift").status
        == 1
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check --like problem.py:Model --impl solution.py:Sound", ["32.06 GiB", "batch_size = 1048576"]),
        (f"{LINE} --impl solution.py:Sound --size feature=4", ["problem.py", "did you mean 'features'"]),
        (f"{LINE} --impl solution.py:function", ["must be a module"]),
        (
            f"{LINE} --impl solution.py:Other",
            ["lacks self.linear.bias", "self.shift is float32[8], not float32[1, 8]", "also has self.gain"],
        ),
    ],
)
def test_bad_input_names_its_cause(cli, line, words):
    done = cli(line)
    assert done.status == 2
    assert [word for word in words if word not in " ".join(done.err.split())] == []


def test_an_export_holds_the_parameters_and_is_judged(cli):
    Path("line.py").write_text(
        "import torch\nModel = torch.nn.Linear\n"
        "def get_init_inputs(): return [8, 4]\ndef get_inputs(): return [torch.rand(3, 8)]"
    )
    assert cli("export --like line.py:Model --inputs given --out in.npz").status == 0
    given = np.load("in.npz")
    for bias, status in ((given["self.bias"], 0), (0, 1)):
        np.save("out.npy", given["input"] @ given["self.weight"].T + bias)
        assert cli("judge in.npz out.npy --like line.py:Model").status == status


def built(name):
    found = {}
    exec(PROBLEM + SOLUTIONS.replace("from problem import Model", ""), found)
    return found[name](8, (1, 8))


def test_instances_are_checked_with_their_parameters_and_left_as_they_were():
    reference, kernel, x = built("Model"), built("Frozen"), torch.rand(6, 8)
    before = [y.clone() for module in (reference, kernel) for y in module.state_dict().values()]
    results = lastbit.check(impl=kernel, like=reference, args=(x,), inputs="given")
    assert [r.output for r in results if r.verdict != "pass"] == ["vjp.self.shift"]
    after = [y for module in (reference, kernel) for y in module.state_dict().values()]
    assert all(map(torch.equal, before, after))
    assert reference.shift.grad is kernel.shift.grad is None
    with pytest.raises(lastbit.InputError, match=r"also has self\.gain"):
        lastbit.assert_like(built("Other"), reference, (x,))


def test_a_convolution_is_the_same_reference_in_every_trace():
    from lastbit.checks.like.named import identity
    from lastbit.checks.like.subject import oracle_of
    from lastbit.checks.settings import Settings

    args = torch.ones(1, 2, 5), torch.ones(3, 2, 2)
    same, again, other = (oracle_of(torch.conv1d, args, {"stride": n}, Settings()) for n in (1, 1, 2))
    assert identity(same) == identity(again) != identity(other)


def test_a_class_with_dropout_is_checked_in_eval_mode(cli):
    Path("drop.py").write_text(
        "import torch\nModel = torch.nn.Dropout\ndef get_inputs(): return [torch.rand(8)]"
    )
    assert cli("check --like drop.py:Model --impl drop.py:Model --inputs given").status == 0


def test_measuring_a_problem_leaves_nothing_in_its_module(cli):
    Path("lazy.py").write_text(
        "import torch\n"
        "class Model(torch.nn.Module):\n"
        "    table = None\n"
        "    def forward(self, x):\n"
        "        if self.table is None: self.table = torch.arange(8.0, device=x.device)\n"
        "        return x * self.table\n"
        "def get_inputs(): return [torch.rand(8)]"
    )
    done = cli("check --like lazy.py:Model --impl lazy.py:Model --inputs given")
    assert done.status == 0, done.err
