"""What a trace records besides values: origins, formats, writes and state. And what it refuses."""

import functools
import logging
import math
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from lastbit.core.errors import InputError
from lastbit.core.formats import BF16, F32
from lastbit.oracles.graph import derivatives, nodes
from lastbit.oracles.graph.arguments import Arguments
from lastbit.oracles.graph.boxes import single
from lastbit.oracles.graph.fronts.trace import trace
from lastbit.oracles.graph.plain import Plain

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
if find_spec("torch"):
    import torch
    import torch.nn.functional as F
    from torch import nn

HERE = Path(__file__).name


def traced(reference, *args, **kwargs):
    arguments = Arguments.of(reference, args, kwargs)
    return trace(reference, arguments), Plain(arguments.arrays)


def steps(graph, *ops):
    return [node for node in nodes.ordered(graph.outputs.values()) if node.op in ops]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def tensor(*shape):
    return torch.from_numpy(normal(*shape))


def blank(*shape):
    return torch.zeros((), dtype=torch.bfloat16).expand(shape)


def assert_close(got, expected):
    np.testing.assert_allclose(
        got, expected.detach() if hasattr(expected, "detach") else expected, 1e-10, 1e-12
    )


def gradient(graph, plain):
    out = graph.outputs["out"]
    return plain(derivatives.vjp([out], [nodes.full(out.shape, 1, out.fmt)], graph.inputs[:1])[0])


def llama_norm(x, weight, eps=1e-6):
    wide = x.to(torch.float32)
    variance = wide.pow(2).mean(-1, keepdim=True)
    return weight * (wide * torch.rsqrt(variance + eps)).to(x.dtype)


@needs_torch
def test_steps_have_the_references_formats_lines_and_numbers():
    graph, _ = traced(llama_norm, blank(4, 8), blank(8))
    first = llama_norm.__code__.co_firstlineno
    found = [
        (x.op, x.fmt, x.origin.line - first, x.origin.name)
        for x in steps(graph, "square", "sum", "div", "add", "rsqrt", "mul")
    ]
    assert found == [
        ("square", F32, 2, "pow"),
        ("sum", F32, 2, "mean"),
        ("div", F32, 2, "mean"),
        ("add", F32, 3, "add"),
        ("rsqrt", F32, 3, "rsqrt"),
        ("mul", F32, 3, "mul"),
        ("mul", BF16, 3, "mul"),
    ]
    assert {x.origin.file for x in steps(graph, "mul")} == {__file__}
    assert [x.detail for x in steps(graph, "scalar")] == [8, 1e-6]


@needs_torch
def test_a_composite_works_in_float32_and_rounds_once():
    for composite in (F.silu, F.gelu, nn.Softmax(-1), nn.LayerNorm(8), nn.RMSNorm(8), torch.var):
        graph, _ = traced(composite, blank(4, 8))
        narrow = [x for x in nodes.ordered(graph.outputs.values()) if x.fmt is BF16 and x.elementwise]
        assert [(x.op, x.origin.line) for x in narrow] == [("cast", 0)]


@needs_torch
def test_cross_entropy_stores_its_log_softmax():
    graph, _ = traced(F.cross_entropy, blank(4, 8), torch.arange(4))
    (rule,) = steps(graph, "rule")
    assert (rule.fmt, rule.detail, rule.origin.name) == (BF16, ("log_softmax", (1,)), "cross_entropy")


@needs_torch
def test_the_sums_of_a_norm_have_their_own_names():
    graph, _ = traced(nn.LayerNorm(8), blank(4, 8))
    assert [x.origin.name for x in steps(graph, "sum", "rsqrt")] == ["mean", "variance", "layer_norm"]


def test_a_numpy_step_has_its_line():
    def reference(x):
        top = x.max(-1, keepdims=True)
        return np.exp(x - top)

    first = reference.__code__.co_firstlineno
    found = [x.origin[:3] for x in steps(traced(reference, normal(2, 3))[0], "max", "exp")]
    assert found == [(__file__, first + 1, "max"), (__file__, first + 2, "exp")]


@needs_torch
def test_llama_attention():
    def attention(q, k, v, positions):
        rates = 1.0 / (10000 ** (torch.arange(0, 8, 2, device=q.device).to(q.dtype) / 8))
        angles = torch.cat([positions[:, None] * rates] * 2, dim=-1)
        q, k = (x * angles.cos() + torch.cat((-x[..., 4:], x[..., :4]), -1) * angles.sin() for x in (q, k))
        k, v = (x[:, :, None].expand(2, 2, 3, 5, 8).reshape(2, 6, 5, 8) for x in (k, v))
        mask = torch.full((5, 5), torch.finfo(q.dtype).min, dtype=q.dtype, device=q.device).triu(1)
        weights = F.softmax(q @ k.transpose(2, 3) / math.sqrt(8) + mask, dim=-1)
        return (F.dropout(weights, 0.1, training=False) @ v).transpose(1, 2).contiguous().view(2, 5, -1)

    args = tensor(2, 6, 5, 8).requires_grad_(), tensor(2, 2, 5, 8), tensor(2, 2, 5, 8).cos(), torch.arange(5)
    graph, plain = traced(attention, *args)
    assert_close(plain(graph.outputs["out"]), attention(*args))
    assert_close(gradient(graph, plain), torch.autograd.grad(attention(*args).sum(), args[0])[0])
    assert not graph.specialised


@needs_torch
def test_a_transformer_layer_keeps_its_own_weights():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, dtype=torch.float64).eval()
    graph, plain = traced(layer, tensor(2, 5, 8))
    assert_close(plain(graph.outputs["out"]), layer(tensor(2, 5, 8)))
    weight = layer.linear1.weight.detach().numpy()
    assert any(np.shares_memory(x.detail, weight) for x in steps(graph, "constant"))


@needs_torch
def test_an_optimizer_step_writes_its_arguments():
    @torch.no_grad()
    def adamw(p, grad, m, v, lr=0.01):
        p.mul_(1 - lr * 0.1)
        m.lerp_(grad, 0.1)
        v.mul_(0.999).addcmul_(grad, grad, value=0.001)
        p.addcdiv_(m, (v.sqrt() / math.sqrt(0.001)).add_(1e-8), value=-lr / 0.1)

    p, grad = tensor(3, 4).requires_grad_(), tensor(3, 4).cos()
    graph, plain = traced(adamw, p, grad, torch.zeros_like(grad), torch.zeros_like(grad))
    assert graph.written == {"p": 0, "m": 2, "v": 3}
    found = {name: plain(node) for name, node in graph.outputs.items()}
    p.grad = grad
    optimizer = torch.optim.AdamW([p], lr=0.01, weight_decay=0.1)
    optimizer.step()
    for name, expected in {
        "p": p,
        "m": optimizer.state[p]["exp_avg"],
        "v": optimizer.state[p]["exp_avg_sq"],
    }.items():
        assert_close(found[name], expected)


@needs_torch
def test_assigning_data_leaves_earlier_views_alone():
    def reference(p):
        before = p.data
        p.data = p.data * 2
        return before

    graph, plain = traced(reference, tensor(3))
    assert_close(plain(graph.outputs["out"]), normal(3))
    assert_close(plain(graph.outputs["p"]), normal(3) * 2)


def test_an_argument_that_is_changed_and_returned_appears_once():
    def reference(x, y):
        x += 1
        y[0] = 0
        return x

    x = normal(3)
    graph, _ = traced(reference, x, normal(2))
    assert (list(graph.outputs), graph.written) == (["out", "y"], {"y": 1})
    assert_close(x, normal(3))


def test_a_reshape_of_a_transposed_argument_is_a_copy():
    def reference(x):
        x.reshape(-1)[0] = 0
        return x + 1

    assert traced(reference, normal(2, 3))[0].written == {"x": 0}
    assert traced(reference, normal(2, 3).T)[0].written == {}


def test_a_scratch_array_may_be_refilled():
    def reference(x):
        mask, total = np.zeros(3), 0
        for k in range(3):
            mask[k] = 1
            total = total + x * mask
        return total

    graph, plain = traced(reference, normal(3))
    assert_close(plain(graph.outputs["out"]), normal(3) * [3, 2, 1])


@needs_torch
def test_a_custom_function_is_differentiated_as_written():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            with torch.no_grad():
                square = x.detach() * x
            return square * x

    def frozen(x):
        with torch.no_grad():
            y = Cube.apply(x)
        with torch.inference_mode():
            z = x.exp()
        return y + z + x

    x = tensor(3).requires_grad_()
    assert_close(gradient(*traced(lambda x: Cube.apply(x) + x, x)), 3 * normal(3) ** 2 + 1)
    assert_close(gradient(*traced(frozen, x)), np.ones(3))
    with torch.inference_mode():  # the caller's mode is no part of the reference
        assert_close(gradient(*traced(torch.sin, x)), np.cos(normal(3)))


@needs_torch
def test_a_modules_state_stays_as_it_was():
    class Cached(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(4, dtype=torch.float64)
            self.register_buffer("cache", torch.ones(6, 4, dtype=torch.float64))
            self.length, self.history = 1, []

        def forward(self, x):
            self.cache[self.length : self.length + 3] = self.norm(x)
            self.length += 3
            self.history.append(x)
            self.cache = self.cache * 2
            return self.cache[: self.length] + self.norm.running_var

    module = Cached()
    before = {name: (x.clone(), x._version) for name, x in module.state_dict().items()}
    graph, plain = traced(module, tensor(3, 4))
    assert (module.length, module.history) == (1, [])
    for name, x in module.state_dict().items():
        assert type(x) is torch.Tensor and x.equal(before[name][0]) and x._version == before[name][1]
    assert_close(plain(graph.outputs["out"]), module(tensor(3, 4)))


def test_captured_state_stays_as_it_was():
    state, log = {"total": np.ones(3)}, logging.getLogger(__name__)

    def reference(x):
        log.debug("a step")
        state["total"] += x
        return state["total"]

    graph, plain = traced(reference, normal(3))
    assert_close(plain(graph.outputs["out"]), normal(3) + 1)
    assert state["total"].tolist() == [1, 1, 1]


@needs_torch
def test_a_table_that_the_reference_caches_still_works_afterwards():
    table = functools.cache(lambda n: torch.arange(n, dtype=torch.float64).cos())

    def reference(x):
        return x * table(len(x))

    traced(reference, tensor(3))
    assert_close(reference(tensor(3)), normal(3) * np.cos([0, 1, 2]))


@needs_torch
def test_a_device_looks_right_and_holds_nothing():
    def reference(x):
        steps = torch.arange(3, device=x.device)
        assert (x * 2).device == steps.device == x.new_ones(1).device == torch.device("meta")
        assert x.cpu().device.type == "cpu"
        return x[1:] * steps[1:]

    arguments = Arguments.of(reference, (tensor(3),), {})
    form = replace(arguments.template.forms[0], device="meta")
    graph = trace(reference, replace(arguments, template=replace(arguments.template, forms=(form,))))
    assert_close(Plain(arguments.arrays)(graph.outputs["out"]), normal(3)[1:] * [1, 2])


@needs_torch
def test_a_scaled_product_of_float8():
    def reference(a, b, scale):
        return torch._scaled_mm(a, b, scale, scale, out_dtype=torch.float32)

    a, b = (x.to(torch.float8_e4m3fn) for x in (tensor(4, 16), tensor(16, 16).T))
    graph, plain = traced(reference, a, b, torch.tensor(0.5))
    assert_close(plain(graph.outputs["out"]), a.double() @ b.double() / 4)


@needs_torch
def test_memory_does_not_follow_the_shapes():
    def reference(q, logits, labels):
        mask = torch.ones(8192, 8192, dtype=torch.bool).triu(1)
        scores = (q @ q.mT).masked_fill(mask, -math.inf)
        return scores, logits[torch.arange(8192), labels], F.one_hot(labels, 128256)

    args = blank(8192, 128), blank(8192, 128256), torch.arange(8192).flip(0)
    traced(reference, *args)
    tracemalloc.start()
    graph, plain = traced(reference, *args)
    for node in graph.outputs.values():
        plain(node, single([5] * node.ndim))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20


def test_a_value_that_python_saw_specialises_the_graph():
    x, n = normal(4), np.array([3, 1])
    assert traced(lambda x, n: x[: n[0]], x, n)[0].specialised
    assert traced(lambda x: x if (x < 9).all() else -x, x)[0].specialised
    assert not traced(lambda x, n: x[n] * len(n), x, n)[0].specialised


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: np.fft.rfft(x), "numpy.fft.rfft cannot be traced"),
        (lambda x: np.unique(x), "numpy.unique cannot be traced"),
        (lambda x: np.spacing(x), "numpy.spacing cannot be traced"),
        (lambda x: np.asarray(x), "leave out np.asarray"),
        (lambda x: x / math.sqrt(x.sum()), "the conversion to a float cannot be traced"),
        (lambda x: np.zeros(3).__setitem__(0, x[0, 0]), "np.zeros_like"),
        (lambda x: np.exp(x, out=np.empty((2, 3))), "np.zeros_like"),
        (lambda x: x @ x, "shapes (2, 3) and (2, 3) cannot be multiplied"),
        (lambda x: x * 1j, "complex numbers are not supported"),
        (lambda x: x[2], "IndexError: index 2 is out of range"),
        (lambda x: x * (1 // 0), "ZeroDivisionError"),
    ],
)
def test_a_numpy_refusal_names_the_line(reference, message):
    refused(reference, normal(2, 3), message)


@needs_torch
@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: torch.fft.rfft(x), "torch.fft.rfft cannot be traced"),
        (lambda x: torch.fft.rfft(x), "rfft cannot be traced"),
        (lambda x: torch.linalg.det(x), "det cannot be traced"),
        (lambda x: x.lgamma(), "torch.Tensor.lgamma cannot be traced"),
        (lambda x: F.dropout(x, 0.1), "dropout cannot be traced: it is random"),
        (lambda x: x + torch.randn(3), "torch.randn cannot be traced: it is random"),
        (lambda x: x / x.max().item(), "keep it an array"),
        (lambda x: x / math.sqrt(x.sum()), "keep it an array"),
        (lambda x: x.numpy(), "keep it an array"),
        (lambda x: torch.tensor([x.min(), x.max()]), "use torch.stack"),
        (lambda x: x.data_ptr(), "a compiled kernel"),
        (lambda x: x @ x.float().T, "must have one dtype"),
        (lambda x: x.view(4), "cannot be reshaped to (4,)"),
    ],
)
def test_a_pytorch_refusal_names_the_line(reference, message):
    refused(reference, tensor(2, 3), message)
    assert type(torch.ones(1) + 1) is torch.Tensor and torch.is_grad_enabled()


def refused(reference, x, message):
    with pytest.raises(InputError) as caught:
        traced(reference, x)
    assert str(caught.value).startswith(f"{HERE} line {reference.__code__.co_firstlineno}: ")
    assert message in str(caught.value)
    assert caught.value.__suppress_context__


def test_a_reference_must_give_something():
    with pytest.raises(InputError, match="returns no array"):
        traced(lambda x: None, normal(2))


def test_numpy_needs_no_pytorch():
    script = (
        "import sys, numpy as np; from lastbit.oracles.graph.fronts.trace import trace, Arguments;"
        "trace(np.exp, Arguments.of(np.exp, (np.ones(2),), {})); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
