"""`lastbit.audit`. tests/test_audit_twins.py has the planted faults."""

import threading
import weakref

import lastbit
import numpy as np
import pytest

torch = pytest.importorskip("torch")
from planted_model import Planted, aten, built  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402


def audited(function, *args, **options):
    with lastbit.audit(**options) as run:
        function(*args)
    return {(r.name, r.op, r.mode): r for r in run.results}


def test_a_training_step_passes_whole_and_keeps_its_bits():
    def step(model, args):
        optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
        (loss := model(*args)).backward()
        optimizer.step()
        return [
            loss,
            *model.state_dict().values(),
            *(x.grad for x in model.parameters()),
            torch.get_rng_state(),
        ]

    plain, model = step(*built()), built()
    with lastbit.audit() as run:
        watched = step(*model)
    assert all(map(torch.equal, plain, watched))
    assert {(r.verdict, r.audit.calls - r.audit.judged) for r in run.results} == {("pass", 0)}
    found = {(r.name, r.op, r.mode): r.audit for r in run.results}
    own = found["layers.1.up", "addmm", "forward"]
    assert (own.calls, own.module, own.dtypes, own.shapes) == (
        1,
        "Linear",
        ["float32"],
        [[[24], [1000, 16], [16, 24]]],
    )
    assert "planted_model.py:" in own.source and found["layers.1.up", "mm", "vjp"].source == own.source
    assert ("(no module)", "_foreach_addcdiv_", "forward") in found


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def chain(*functions):
    return nn.Sequential(*map(Step, functions))


def test_losses_are_ranked_and_only_the_first_nan_is_named():
    x = torch.linspace(1, 2, 64, dtype=torch.float16)
    model = chain(
        lambda x: (x + 512, x * 2.0**-20)[0],
        lambda x: x - 512,  # exact, and 1 to 2 beside 513 to 514: 8.4 bits
        lambda x: x * 40000,  # from 1.75 up, as the steps are now halves
        lambda x: x - x,
        torch.tanh,
    )
    with lastbit.audit() as run:
        model(x)
    assert [(r.name, r.op, r.audit.losses) for r in run.results if r.audit.losses] == [
        ("3", "sub", {"nan": 16}),
        ("2", "mul", {"overflow": 16}),
        ("1", "sub", {"cancellation": pytest.approx(8.4, abs=0.2)}),
        ("0", "mul", {"underflow": pytest.approx(1, abs=0.1)}),
    ]
    assert run.report() == 0


def test_a_mask_is_no_overflow():
    found = audited(lambda x: x.masked_fill(x < 0, -torch.inf).softmax(-1), torch.linspace(-1, 1, 64))
    assert [r.audit.losses for r in found.values()] == [{}] * 3


class Hidden(nn.Module):
    """As with Triton, no operator writes its results."""

    def __init__(self, way="empty", forward=1.0, backward=1.0):
        super().__init__()
        self.weight, self.way, self.factors = nn.Parameter(torch.linspace(1, 2, 8)), way, (forward, backward)

    def forward(self, x):
        return Scale.apply(x, self.weight, self.way, *self.factors)


def launched(way, like, values):
    if way == "numpy":
        return torch.from_numpy(values)
    out = {"empty": torch.empty_like, "zeros": torch.zeros_like}[way](like)
    np.from_dlpack(out)[...] = values
    return out


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, way, factor, backward):
        ctx.kept = x.detach().numpy(), w.detach().numpy(), way, backward
        return launched(way, x, ctx.kept[0] * ctx.kept[1] * factor)

    @staticmethod
    def backward(ctx, g):
        x, w, way, factor = ctx.kept
        dw = (g.numpy() * x).sum(0) * factor
        return launched(way, g, g.numpy() * w), torch.from_numpy(dw), None, None, None


def trained(model):
    model(torch.arange(48.0).sin().view(6, 8)).square().sum().backward()


@pytest.mark.parametrize("way", ["empty", "zeros", "numpy"])
def test_a_kernel_that_pytorch_does_not_see_is_listed(way):
    found = audited(trained, nn.Sequential(nn.Linear(8, 8), Hidden(way), nn.Tanh()))
    left = {key for key, r in found.items() if r.verdict != "pass"}
    assert left == {("1", "unseen kernel", "forward"), ("1", "unseen kernel", "vjp")}


@pytest.mark.parametrize(
    ("factors", "wrong"), [((1, 1), []), ((1.001, 1), ["forward"]), ((1, 1.001), ["vjp"])]
)
def test_a_module_with_a_reference_is_checked_whole(factors, wrong):
    model = nn.Sequential(nn.Linear(8, 8), Hidden("empty", *factors), nn.Tanh())
    found = audited(trained, model, like={Hidden: lambda module, x: x * module.weight})
    assert {("1", "Hidden", "forward"), ("1", "Hidden", "vjp")} <= set(found)
    assert [key for key, r in found.items() if r.verdict != "pass"] == [
        ("1", "Hidden", mode) for mode in wrong
    ]


def test_a_reference_that_cannot_serve_is_an_error():
    with pytest.raises(lastbit.InputError, match="no module of the class Hidden"):
        audited(trained, nn.Linear(8, 8), like={Hidden: torch.neg})
    with pytest.raises(lastbit.InputError, match=r"reference for 0: .*fft"):
        audited(trained, nn.Sequential(Hidden()), like={Hidden: lambda x: torch.fft.fft(x)})


def test_what_cannot_be_judged_is_listed_with_its_share(capsys):
    x = torch.linspace(1, 2, 8)
    with lastbit.audit() as run:
        chain(torch.special.bessel_j0, torch.rand_like, torch.exp, torch.neg)(x)
    assert run.report() == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "rand_like it is random; in 1 1 25%" in said and "Judged 2 of 4" in said


def test_the_same_operators_are_seen_however_the_model_is_called():
    model, x = (
        nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.LayerNorm(8))),
        torch.randn(4, 8, requires_grad=True),
    )
    usual = set(audited(model, x))
    assert usual == {("0", "addmm", "forward"), ("1.0", "native_layer_norm", "forward")}
    assert set(audited(torch.inference_mode()(model), x)) == usual == set(audited(model.forward, x))
    found = audited(lambda: checkpoint(model, x, use_reentrant=False).backward(x))
    assert found["0", "addmm", "forward"].audit.calls == 2 and ("0", "mm", "vjp") in found
    assert audited(torch.autocast("cpu")(model), x)["0", "addmm", "forward"].dtype == "bfloat16"


def test_it_keeps_no_tensor_and_changes_none():
    seen = []
    model = chain(torch.exp, lambda x: seen.append(weakref.ref(x.untyped_storage())) or x * 2)
    with lastbit.audit() as run:
        y = model(torch.ones(4))
        assert seen[0]() is None
        other = threading.Thread(target=chain(torch.sin), args=[y])
        other.start()
        other.join()
    assert y.resize_(100).shape == (100,)
    assert [r.op for r in run.results] == ["ones", "exp", "mul"]


def test_a_model_that_raises_leaves_no_hook():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"), lastbit.audit() as run:
        nn.Sequential(nn.Tanh(), nn.Linear(3, 3))(torch.ones(2, 2))
    nn.Tanh()(torch.ones(2).exp())
    assert [r.op for r in run.results if r.name == "0"] == [
        "tanh"
    ] and not nn.modules.module._global_forward_hooks


def test_a_very_large_call_is_sampled_to_its_last_row(monkeypatch, capsys):
    monkeypatch.setattr("lastbit.checks.models.calls.MOST_JUDGED", 2**18)
    x = torch.ones(1024, 1024)
    with (
        Planted(aten.neg, 0, lambda f, x: f(x).index_fill(0, torch.tensor([1023]), 0)),
        lastbit.audit() as run,
    ):
        x.neg()
    assert (run.report(), run.results[0].count) == (1, 2**18)
    assert "only a sample of the rows" in capsys.readouterr().out
