"""Other libraries' arrays in the engine. A stand-in for the device logs what the streams are told."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from lastbit import InputError, apply, jvp, vjp
from lastbit.core.targets.cuda import Simulator
from lastbit.core.targets.machine import DeviceArray, restride
from lastbit.core.targets.select import machine
from lastbit.engine import api
from ml_dtypes import bfloat16

NARROW = ["float32", "bfloat16", "float16", "float8_e4m3fn", "complex64"]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jnp():
    return pytest.importorskip("jax.numpy")


@pytest.fixture
def inputs_seen(monkeypatch):
    found, bind = [], api.bind
    monkeypatch.setattr(api, "bind", lambda op, on, xs, given: found.extend(xs) or bind(op, on, xs, given))
    return found


@pytest.mark.parametrize("dtype", NARROW)
def test_a_cpu_tensor_is_read_and_written_in_place(torch, dtype, inputs_seen):
    x = torch.arange(6.0).reshape(2, 3).to(getattr(torch, dtype)).T
    out = torch.empty_like(x)
    assert apply("add", x, x, out=out) is out
    assert out.to(torch.complex128).tolist() == [[0, 6], [2, 8], [4, 10]]
    assert [y.ctypes.data for y in inputs_seen] == [x.data_ptr()] * 2
    assert apply("add", x, 1).dtype.name == dtype


@pytest.mark.parametrize("dtype", NARROW)
def test_a_cpu_array_of_jax_is_not_copied(jnp, dtype, inputs_seen):
    x = jnp.arange(5.0).astype(dtype)
    assert apply("mul", x, 2).astype(complex).tolist() == [0, 2, 4, 6, 8]
    assert inputs_seen[0].ctypes.data == x.unsafe_buffer_pointer()
    with pytest.raises(InputError, match="read-only"):
        apply("mul", x, 2, out=x)


def test_tensors_in_derivatives_and_in_autograd(torch):
    x = torch.tensor([1.0, 2.0], dtype=torch.bfloat16, requires_grad=True)
    assert jvp("mul", (x, x), (x, None)).tolist() == [1, 4]
    assert [g.tolist() for g in vjp("div", (x, 2), x)] == [[0.5, 1], -1.25]
    assert apply("add", torch.tensor([1j]).conj(), 1).tolist() == [1 - 1j]
    factor = torch.ones(2, dtype=torch.bfloat16)
    product = (x * factor).sum()
    apply("add", factor, 1, out=factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_tensors_that_cannot_serve(torch):
    for out, message in (
        (torch.ones(1, requires_grad=True), "gradient"),
        (torch.tensor([1j]).conj(), "lazy"),
    ):
        with pytest.raises(InputError, match=message):
            apply("add", out.detach().clone(), 1, out=out)
    for x in (torch.ones(2, device="meta"), torch.ones(2).to_sparse()):
        with pytest.raises(InputError, match="input a of add cannot be read"):
            apply("add", x, 1)


def test_a_large_tensor_costs_no_memory(torch):
    x = torch.ones(2**22, dtype=torch.bfloat16)
    apply("add", x[:9], 1, out=x[:9])
    tracemalloc.start()
    apply("add", x, 1, out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


class Logging(Simulator):
    """Its memory is the host's, and the CPU runs its kernels."""

    def __init__(self):
        self.log = []

    def order(self, first, then):
        self.log.append(f"{then} waits for {first}")

    def wait(self):
        self.log.append("the host waits")

    def upload(self, to, source, size):
        self.log.append("upload")
        super().upload(to, source, size)

    def map(self, kernel, inputs, outputs, uniforms=None):
        def host(x):
            face = {"version": 3, "shape": (1,), "typestr": f"|V{x.itemsize}", "data": (x.address, False)}
            return restride(np.asarray(SimpleNamespace(__array_interface__=face)), x.shape, x.strides)

        self.log.append("kernel")
        machine("cpu").map(kernel, list(map(host, inputs)), list(map(host, outputs)), uniforms)


@pytest.fixture
def device(monkeypatch):
    found = Logging()
    monkeypatch.setattr(api, "machine", lambda target: found if target == "cuda" else machine(target))
    return found


def produced(x, **more):
    """An object with the interface and nothing else."""
    face = {**x.__array_interface__, "version": 3, **more}
    return SimpleNamespace(__cuda_array_interface__=face, memory=x)


@pytest.mark.parametrize(
    ("stream", "log"),
    [
        (77, ["1 waits for 77", "kernel", "77 waits for 1"]),
        (2, ["1 waits for 2", "kernel", "2 waits for 1"]),
        (1, ["kernel"]),
        (None, ["kernel", "the host waits"]),
    ],
)
def test_streams_are_ordered_in_both_directions(device, stream, log):
    result = apply("sqrt", produced(np.array([4.0, 0, 9])[::2], stream=stream), target="cuda")
    assert isinstance(result, DeviceArray)
    assert (device.log, result.copy_to_host().tolist()) == (log, [2, 3])


def test_the_stream_of_out_counts_too(device):
    x, out = produced(np.ones(2), stream=5), produced(np.zeros(2), stream=6)
    assert apply("sqrt", x, out=out, target="cuda") is out
    assert device.log[:3] == ["1 waits for 5", "1 waits for 6", "kernel"]
    assert (sorted(device.log[3:]), out.memory.tolist()) == (["5 waits for 1", "6 waits for 1"], [1, 1])


def test_a_dtype_that_the_interface_cannot_name(device):
    x = produced(np.array([4], bfloat16))
    with pytest.raises(InputError, match="not supported"):
        apply("sqrt", x, target="cuda")
    x.dtype = np.dtype(bfloat16)
    assert apply("sqrt", x, target="cuda").copy_to_host().tolist() == [2]


def test_device_arrays_that_are_refused(device):
    with pytest.raises(InputError, match="on the GPU"):
        apply("sqrt", produced(np.ones(1)))
    for more in ({"mask": object()}, {"typestr": ">f8"}):
        with pytest.raises(InputError, match="little-endian and with no mask"):
            apply("sqrt", produced(np.ones(1), **more), target="cuda")


def test_a_host_pointer_is_never_taken_for_a_devices(device, torch, jnp):
    for x in (torch.tensor([4.0]), jnp.array([4.0])):
        device.log.clear()
        assert apply("sqrt", x, target="cuda").tolist() == [2]
        assert device.log == ["upload", "kernel"]
