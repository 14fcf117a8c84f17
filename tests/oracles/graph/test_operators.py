"""The operators that training meets below autograd, each traced alone and held against PyTorch's own."""

import lastbit
import numpy as np
import pytest
from lastbit.core.foreign import on_host
from lastbit.oracles.graph.allowance.examiner import Examiner
from lastbit.oracles.graph.arguments import Arguments, returned
from lastbit.oracles.graph.fronts.trace import trace
from lastbit.oracles.graph.plain import Plain

torch = pytest.importorskip("torch")
F = torch.nn.functional
aten = torch.ops.aten


class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append((func, *copied((args, kwargs or {}))))
        return func(*args, **kwargs or {})


def copied(tree):
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), tree)


def language(new):
    labels = torch.tensor([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]])
    x = F.layer_norm(F.embedding(labels, new(10, 16), padding_idx=2), (16,), new(16), new(16))
    q = F.gelu(x).view(2, 5, 4, 4).transpose(1, 2)
    k, v = F.silu(q[:, :2]), F.gelu(q, approximate="tanh")[:, 2:].tanh()
    y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    y = F.scaled_dot_product_attention(y, q, q, torch.ones(5, 5).tril(-1).bool(), scale=0.3)
    y = y[:, 0].sigmoid().softmax(1).flatten(0, 1)
    labels = labels.flatten() % 4
    return F.cross_entropy(y, labels, ignore_index=2) + F.nll_loss(
        y, labels, new(4).detach(), reduction="none"
    )


def vision(new):
    running = [new(4).detach().abs() for _ in range(2)]
    x = F.conv2d(new(2, 2, 11, 10), new(4, 1, 3, 3), new(4), 2, 1, groups=2)
    x = F.batch_norm(F.batch_norm(x, *running, new(4), new(4), True), *copied(running), new(4), new(4)).relu()
    x = F.conv_transpose2d(F.max_pool2d(x, 3, 2, 1), new(4, 4, 3, 3), None, 2)
    x = F.avg_pool2d(F.group_norm(x, 2, new(4), new(4)), 3, 2, 1, count_include_pad=False)
    return F.adaptive_avg_pool2d(F.interpolate(x, scale_factor=2, mode="bilinear"), 3)


def rarer(new):
    x, given = new(3, 4, 2), [new(4).detach().abs() for _ in range(4)]
    aten._native_batch_norm_legit(x, *given, True, 0.1, 1e-3)
    aten._native_batch_norm_legit.no_stats(x, *given[:2], True, 0.1, 1e-3)
    aten._native_batch_norm_legit_no_training(x, *given, 0.1, 1e-3)
    aten._native_batch_norm_legit_functional(x, *given, True, 0.1, 1e-3)
    aten._batch_norm_no_update(x, *given, 0.1, 1e-3)
    return aten._batch_norm_with_update(x, *given, 0.1, 1e-3)[0]


def operators(model, dtype):
    """Each call's graph, its arrays, and what PyTorch gives for each output."""
    torch.manual_seed(0)
    with Recorder() as recorder:
        y = model(lambda *shape: torch.tensor(torch.randn(shape).tolist(), dtype=dtype, requires_grad=True))
        y.backward(torch.linspace(-1, 2, y.numel(), dtype=dtype).view(y.shape))
    for func, args, kwargs in recorder.calls:
        if not any(map(torch.is_tensor, args)) or "empty" in func.name():
            continue
        arguments = Arguments.of(func, *copied((args, kwargs)))
        graph = trace(lambda *args, func=func, **kwargs: func(*args, **kwargs), arguments)
        tensors = [x for x in torch.utils._pytree.tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        expected = returned(func(*args, **kwargs)) | {name: tensors[k] for name, k in graph.written.items()}
        assert list(expected) == list(graph.outputs), func
        yield func, graph, arguments.arrays, [on_host(x) for x in expected.values()]


@pytest.mark.parametrize("model", [language, vision, rarer])
def test_each_output_has_pytorchs_value(model):
    for func, graph, arrays, expected in operators(model, torch.float64):
        for node, own in zip(graph.outputs.values(), expected, strict=True):
            found = Plain(arrays)(node).astype(node.fmt.dtype)
            np.testing.assert_allclose(found, own, 1e-11, 1e-11, err_msg=str(func), strict=True)


@pytest.mark.parametrize("model", [language, vision, rarer])
def test_each_output_has_pytorchs_dtype(model):
    for func, graph, _, expected in operators(model, torch.bfloat16):
        assert [y.fmt.dtype for y in graph.outputs.values()] == [y.dtype for y in expected], func


@pytest.mark.parametrize("model", [language, vision])
def test_pytorchs_float32_kernels_pass(model):
    for func, graph, arrays, expected in operators(model, torch.float32):
        examiner = Examiner(list(graph.outputs.values()), arrays, ())
        assert not any(examiner.judge(k, own).failures for k, own in enumerate(expected)), func


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x: x.logsumexp(0), 1.5),  # a maximum over no axes
        (torch.erfc, -8.5),  # a slope of 2^-104 of the value
        (lambda x: x.masked_fill(x < 0, -torch.inf).log_softmax(0), [1.0, -1.0, 2.0]),
    ],
)
def test_an_operator_passes_against_itself_at_an_extreme(function, values):
    args = (torch.tensor(values, requires_grad=True),)
    results = lastbit.check(impl=function, like=function, args=args, inputs="given")
    assert [result.verdict for result in results] == ["pass", "pass"]
