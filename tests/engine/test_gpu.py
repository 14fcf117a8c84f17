"""What only a real GPU can show."""

import lastbit
import numpy as np
import pytest
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.job import Block, Job
from lastbit.checks.plan import plan
from lastbit.checks.run import run_block
from lastbit.checks.settings import Settings
from lastbit.core.targets.select import machine
from lastbit.engine.ops import OPS
from shortcuts import run_check

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


@pytest.mark.parametrize("mode", ["forward", "jvp", "vjp"])
@pytest.mark.parametrize("op", OPS.names)
def test_the_engine_keeps_its_promises(op, mode):
    results = [run_check(Engine("cuda"), check, Settings()) for check in plan([op], modes=[mode])]
    assert [(r.dtype, r.params, r.message, r.worst) for r in results if r.verdict != "pass"] == []


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
def test_tensors_stay_on_the_device(torch, dtype, monkeypatch):
    for crossing in ("upload", "download"):
        monkeypatch.setattr(machine("cuda"), crossing, lambda *_: pytest.fail("a copy through the host"))
    a = torch.arange(1, 101, device="cuda").to(getattr(torch, dtype)).reshape(4, 25)
    out = torch.empty_like(a.T)
    assert lastbit.apply("add", a.T, a.T, out=out, target="cuda") is out
    assert torch.equal(out, 2 * a.T)
    quotient = lastbit.apply("div", a, a, target="cuda")
    if dtype == "bfloat16":
        quotient = quotient.view(np.int16)
    assert torch.equal(torch.as_tensor(quotient, device="cuda").view(a.dtype), torch.ones_like(a))


def test_work_on_another_stream_is_waited_for(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        a = torch.zeros(2**24, device="cuda")
        for _ in range(200):
            a += 1
        total = lastbit.apply("add", a, 1, target="cuda")
    assert (total.copy_to_host() == 201).all()


def test_another_streams_later_work_waits(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        a = torch.zeros(2**26, device="cuda")
        for _ in range(50):
            lastbit.apply("add", a, a.new_ones(()), out=a, target="cuda")
        assert (a == 50).all()


def test_out_may_overlap_an_input(torch):
    x = torch.arange(2**20, device="cuda", dtype=torch.float32)
    want = x[:-1] + x[:-1]
    lastbit.apply("add", x[:-1], x[:-1], out=x[1:], target="cuda")
    assert torch.equal(x[1:], want)


def test_a_device_array_is_refused_on_the_cpu(torch):
    with pytest.raises(lastbit.InputError, match="on the GPU"):
        lastbit.apply("add", torch.ones(3, device="cuda"), 1)


def test_div_approx_is_approximate_and_div_is_not():
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 2**16)).astype(np.float32)
    assert np.array_equal(lastbit.apply("div", a, b, target="cuda"), a / b)
    assert not np.array_equal(lastbit.apply("div_approx", a, b, target="cuda"), a / b)


@pytest.mark.parametrize(
    ("op", "dtype", "mode"), [("div", "bf16", "forward"), ("div", "f16", "vjp"), ("exp", "f32", "jvp")]
)
def test_the_fast_tier_finds_the_same_on_the_device(op, dtype, mode):
    (check,), settings, block = (
        plan([op], [dtype], [mode]),
        Settings(exhaustive=True),
        Block("exhaustive", 31),
    )
    on_device, on_host = (
        run_block(Job(Engine(target), check, settings), block).tallies for target in ("cuda", "cpu")
    )
    assert on_device == on_host
    assert on_device.count > 2**23
