"""Snippets of PyTorch, traced and evaluated, against PyTorch itself and its autograd."""

import math

import numpy as np
import pytest
from lastbit.core.foreign import on_host
from lastbit.oracles.graph import derivatives, nodes
from lastbit.oracles.graph.arguments import Arguments, returned
from lastbit.oracles.graph.boxes import cut
from lastbit.oracles.graph.fronts.trace import trace
from lastbit.oracles.graph.plain import Plain

torch = pytest.importorskip("torch")
F = torch.nn.functional

# One reference a line. It takes those of the `operands` that it names, and returns its last expression.
SNIPPETS = """
x + y, x - w, x * y, x / p, -x, 2 - x, 3 / p, x * 0.1 + 1e-6
torch.add(x, y, alpha=0.3), torch.sub(x, y, alpha=2), torch.rsub(x, y)
x * x, x ** 2, x ** 3, p ** -2, p ** 0.5, p ** -0.5, x ** 0, x.square()
p ** 1.7, p ** y, 10000 ** x, x.relu() ** 1.5
x ** i[:1].to(x.dtype)
x.exp(), x.expm1(), p.log(), p.log1p(), p.sqrt(), p.rsqrt(), p.reciprocal()
x.sigmoid(), x.tanh(), x.erf(), x.erfc(), x.sin(), x.cos(), torch.special.expit(x)
x.exp2(), p.log2(), p.log10(), x.tan(), x.sinh(), x.cosh()
x.asinh(), (p + 1).acosh(), (x.tanh() / 2).atanh(), torch.hypot(x, y)
torch.logaddexp(x, y), torch.xlogy(x, p), torch.logit(p / 4), torch.logit(p, 0.1)
x.abs(), x.sign(), x.floor(), x.ceil(), x.round(), x.trunc(), x.frac(), x.copysign(y)
x.round(decimals=1)
(x // p).detach(), x % p, x.fmod(p), torch.div(x, p, rounding_mode="trunc")
torch.maximum(x, y), torch.minimum(x, y), torch.max(x, w), torch.fmax(x, y), torch.fmin(x, y)
x.clamp(-0.5, 0.5), x.clamp(min=0), x.clamp_max(0.25), x.clip(-p, p), x.clamp_min(y)
z.relu(), z.clamp(-1, 1), z.abs(), F.relu6(z * 3), F.hardtanh(z), torch.maximum(z, -z), F.leaky_relu(z)
F.elu(z), F.softplus(z), F.mish(z), F.logsigmoid(z), z.asinh(), F.softshrink(z, 1.0)
z.amax(-1), z.max(-1).values, z.min(0).values, z.max(), z.amin((0, 1))
torch.lerp(x, y, 0.1), torch.lerp(x, y, 0.9), torch.lerp(x, y, p)
torch.addcmul(x, y, p, value=0.5), torch.addcdiv(x, y, p, value=-2), torch.addcmul(x, y, p)
x < y, x <= 0, x > y, x >= w, z == 0, z != 1, ~m, m & (x > 0), m | (x > 0), m ^ (x > 0)
torch.logical_and(z, m), torch.logical_or(z, m), torch.logical_not(z), m + m, m * m
torch.where(m, x, y), torch.where(m, x, 0.0), torch.where(x > 0, 1.0, -1.0), x.where(m, w)
x.masked_fill(m, -1.5), x * m, x + i[:, None]
(x / z).detach().isinf(), (z / z).isnan(), (x / z).isfinite(), (z / z).detach().nan_to_num(1.0)
x.double() * w, x.to(torch.float64).type_as(y), (z * 50).to(torch.int8), z.bool(), z.long()
x * w[0].double(), i * 0.5, i / 2, i + m[:, 0], i.sum(), m.sum(0), i.float().mean()
u & 15, u >> 4, u << 3, u + 200, u * u, ~u, u.to(torch.int8), -u, u // 7, u % 7, u | 3, u ^ 255
(u[..., None] >> torch.arange(0, 8, 4)) & 15, 2 ** i, (u.to(torch.int8) << 4) >> 4, (i - 3) // 2, i ** 2
(torch.stack([u & 15, u >> 4], -1).flatten(-2).to(x.dtype) - 8) * x[:, :1]
x.sum(), x.sum(-1), t.sum((0, 2), keepdim=True), x.sum(0, dtype=torch.float64), x.nansum(1)
x.mean(), x.mean(-1, keepdim=True), t.mean((1, 2)), x[0, 0].sum(), x[0, 0].mean(0)
x.var(), x.var(-1, unbiased=False), x.std(0, keepdim=True), x.var(1, correction=2), x.var(False)
torch.var_mean(x, -1), torch.std_mean(x, 0, correction=0)
x.max(), x.min(), tuple(x.max(1)), tuple(x.min(0, keepdim=True)), x.amax(-1), x.amin(0)
x.argmax(), x.argmin(1), z.argmax(-1, keepdim=True), tuple(x.detach().aminmax(dim=1))
x.prod(), x.prod(1), z.prod(0, keepdim=True), (i + 1).prod()
x.cumsum(1), x.cumsum(0), m.cumsum(-1), x.cumprod(1), z.cumprod(0)
x.logcumsumexp(1), F.linear(t.mT.contiguous().mT, y, w[:4])
m.any(), m.all(1), m.any(0, keepdim=True), z.count_nonzero(1)
x.norm(), x.norm(dim=-1), x.norm(1, 0), x.norm(3, 1, True), torch.linalg.vector_norm(x, math.inf, 1)
torch.linalg.norm(x), torch.linalg.norm(x, dim=1), (x * 0).norm(dim=1)
F.normalize(x), F.cosine_similarity(x, y), F.pairwise_distance(x, y)
x.softmax(-1), F.softmax(t, 1), x.softmax(0, dtype=torch.float64), F.softmin(x, 1)
x.log_softmax(-1), F.log_softmax(t, 0)
x.logsumexp(-1), t.logsumexp((0, 2), keepdim=True)
x.masked_fill(m, -math.inf).softmax(-1), x.masked_fill(m, -math.inf).logsumexp(-1)
r = (x - math.inf).detach(); r.softmax(-1), r.log_softmax(-1), r.logsumexp(-1), (-r).logsumexp(0)
x @ a, x @ w, w @ a, w @ w, t @ a, t @ t.mT, torch.mm(x, a), torch.mv(x, w), torch.dot(w, w)
torch.bmm(t, t.transpose(1, 2)), q @ k.transpose(-1, -2), q @ t[0, :, :4].T
F.linear(x, y), F.linear(t, y, x[:, 0]), F.linear(w, y, x[:, 0]), F.linear(x, w)
torch.addmm(a[0], x, a, beta=0.5, alpha=2), torch.baddbmm(t[..., :3], t, t.mT), torch.addmv(x[:, 0], y, w)
torch.outer(w, w), torch.inner(x, y), torch.tensordot(t, a, 1), torch.kron(x, a), torch.linalg.vecdot(x, y)
torch.einsum("ij,jk->ik", x, a), torch.einsum("ij,ij", x, y), torch.einsum("ij->j", x)
torch.einsum("bhqd,bhkd->bhqk", q, k), torch.einsum("...d,d->...", t, w), torch.einsum("i,j->ji", w, w)
torch.einsum("ii->i", x[:, :4]), torch.einsum("ii", x[:, :4]), torch.einsum("ij,jk,lk->il", x, a, a)
torch.einsum("ij,ij->i", x, y[:1]), torch.einsum("bij,kj", t, x)
x.view(-1), x.reshape(2, 12), x.T.reshape(-1), t.flatten(1), x.unflatten(1, (2, 3)), x.view_as(y)
x.t(), t.permute(2, 0, 1), t.transpose(0, -1), t.movedim(0, 2), t.mT.contiguous(), t.swapaxes(0, 1)
x[None].squeeze(), x.unsqueeze(-1), x[:1].squeeze(0), x.squeeze(1), w.expand(3, -1), w.expand_as(x)
x[1], x[-1, 2], x[:, 1:4], x[..., ::2], x[None, :, None], t[1, :, -3:], x.narrow(1, 2, 3), x[2:2]
x.chunk(2, -1), x.split(4, 1), x.split([1, 3]), t.unbind(1), x.tensor_split(4, 1), list(t)
torch.cat([x, y]), torch.cat([x, y.double()], -1), torch.stack([x, y], 1), torch.hstack([x, y])
torch.cat([x.new_empty(0), x]), torch.vstack([w, x]), torch.broadcast_tensors(x, w)
x.flip(0, 1), x.roll(2, 1), x.roll(5), x.roll((1, -1), (0, 1)), x.fliplr()
x.repeat(2, 3), w.repeat(2, 1), x.tile(2), x.repeat_interleave(2, 1), x.repeat_interleave(3)
x.repeat_interleave(i, 0)
x.tril(), x.triu(1), t.tril(-1), x.diagonal(), x.diagonal(-1), t.diagonal(1, 1, 2), w.diag(), w.diag(-2)
x.trace() if x.dtype == torch.float64 else x, x.diff(), x.unfold(1, 3, 2)
F.pad(x, (1, 2)), F.pad(x, (0, 1, 2, -1), value=3.0)
F.pad(t, (2, 1), "reflect"), F.pad(t, (2, 1), "replicate"), F.pad(t, (2, 1), "circular")
w[i], x[:, i], w[i - 6], x[[0, 2]], t[:, [2, 0], 1:], x[i[0] % 4]
x[torch.arange(4), i], x[torch.arange(4)[:, None], j], x[i % 4, i], t[[0, 1], :, [5, 2]], t[:, j % 3, j]
x[m], x[m[:, 0]], x[:, m[0]], x.masked_select(m), m.nonzero(), torch.where(m)
x.gather(1, j), x.gather(1, j[:2]), x.index_select(1, i), x.take(j), x.take_along_dim(j, 1)
x.gather(1, x.argmax(1, keepdim=True))
F.embedding(j, a), F.embedding(j, a, padding_idx=2), F.one_hot(i, 6), F.one_hot(i)
F.embedding_bag(j, a), F.embedding_bag(j, a, mode="sum", per_sample_weights=x[:, :3])
F.embedding_bag(i, a, torch.tensor([0, 1, 1]))
F.embedding_bag(i, a, torch.tensor([0, 3, 4]), include_last_offset=True)
F.conv1d(t, x[:3, None, :4], w[:3], padding=3, groups=3), F.conv1d(t, x.view(4, 3, 2), None, 2, 1, 3)
F.conv1d(x, t.view(6, 2, 3), w, padding="same", groups=2), F.conv1d(x, y[None], padding="valid")
F.conv2d(q, k[:, :, :3, :2], w[:2], (2, 1), (1, 2), (1, 2))
F.conv2d(q, v.view(8, 1, 5, 4), None, 3, 4, 1, 4)
F.conv2d(q[0], k[:, :, :2, :3], padding="same"), F.conv2d(q, q[:, :, :2, :2], stride=2)
F.conv3d(q[:, None], k[:, None, :2, :3, :1], None, (1, 2, 3), 1)
F.conv_transpose1d(t, x.view(3, 2, 4), w[:2], 3, 2, 1)
F.conv_transpose1d(t, x.view(3, 2, 4), None, 1, 5, 0, 3, 2)
F.conv_transpose2d(q, k.view(4, 2, 5, 4)[..., :3, :1], x[:, 0], (2, 3), (1, 0), (1, 2), 2, (2, 1))
F.conv_transpose3d(q[None], k[:, None, :2, :3, :2], None, 2, 1, 1)
F.max_pool1d(z, 3, 2, 1), F.max_pool1d(t, 2, 1, 0, 2, True, True), F.max_pool2d(q, 2, ceil_mode=True)
F.max_pool2d(q, 3, 2, 1, 1, True, True), F.max_pool2d(z[None], (2, 3), 1, return_indices=True)
F.avg_pool1d(t, 3, 2, 1, True), F.avg_pool2d(q, 3, 2, 1, True, False), F.avg_pool2d(q, 2, divisor_override=3)
F.max_pool3d(q, 2, (1, 2, 3), 1, return_indices=True), F.avg_pool3d(q.double(), 3, 2, 1), F.lp_pool2d(q, 2, 2)
F.adaptive_avg_pool1d(t, 4), F.adaptive_avg_pool2d(q, (3, 2)), F.adaptive_avg_pool2d(q, 1)
F.adaptive_max_pool2d(q, (7, 3), True), F.adaptive_max_pool1d(t, 2), F.adaptive_max_pool3d(q, 3)
F.interpolate(q, scale_factor=2), F.interpolate(t, 11), F.interpolate(q, (3, 9), mode="nearest-exact")
F.interpolate(q, (7, 3), mode="bilinear")
F.interpolate(t, scale_factor=1.7, mode="linear", align_corners=True)
F.unfold(q, (2, 3), 1, 1, 2), F.pad(q, (1, 2, 3, 0), "reflect"), F.pad(q, (1, 2, 0, 1, 1, 1), "replicate")
tuple(x.sort()), tuple(z.sort(dim=0, descending=True, stable=True)), x.argsort(0), tuple(x.topk(3))
tuple(t.topk(2, 1, False)), tuple(x.kthvalue(2, 0)), tuple(x.median(1, True)), x.median()
z.abs() ** p.ceil(), z.abs() ** 1.5, torch.logaddexp2(x, y)
tuple(z.cummax(1)), tuple(x.cummin(0)), x.masked_scatter(m, y), w.masked_select(m), x.tensor_split(i[:1])
torch.addbmm(a[:3, :3], t, t.mT, beta=0.5, alpha=2), F.rrelu(x), F.pad(t, (-5, 2), "replicate")
F.max_unpool2d(*F.max_pool2d(q, 3, 1, return_indices=True), 3, 1)
x.atan(), (p / 4).asin(), (p / 4).acos(), torch.atan2(x, y)
torch.native_layer_norm(t, (6,), w, y[0], 1e-3)[0]
torch.native_group_norm(q, None, None, 2, 4, 20, 2, 0.1)[0]
x.scatter_add(1, j, y[:, :3]), x.scatter_add(1, j[:2], y.detach())
torch.zeros_like(a).index_add(0, i, x[:, :5], alpha=2)
x.scatter(1, i[:, None], 2.0), x.scatter(1, j, 0.5), x.scatter(1, torch.tensor([[4, 1], [0, 5]]), y[:2, :2])
x.index_fill(1, i, 1.0), x.index_copy(0, torch.tensor([2, 0]), y[:2]), x.index_put((i % 4,), y, True)
r = x.clone(); r[1] = w; r[:, ::2] = 0; r[2:, 1] += y[:2, 0]; r
r = x.clone(); r[m] = 0.0; r[m[:, 0]] = w; r
r = x.clone(); r[m] = y[m]; r[torch.arange(4), i] -= 1; r
r = x.clone(); r[[3, 1]] = y[:2]; r[:, [0, 5]] = y[:, :2]; r
r = x.clone(); s = r.T[1:3]; r.mul_(2); s.add_(1); r.view(-1)[::5].neg_(); r, s
r = x.clone(); s = r.T.reshape(-1); s.zero_(); r.reshape(-1)[3] = 7; r.diagonal().fill_(1); r, s
r = x.clone(); r.masked_fill_(m, 0).addcdiv_(y, p, value=0.1).lerp_(y, 0.3).clamp_(-1, 1); r
r = torch.empty_like(x); r[:, :3].copy_(y[:, 3:]); r[:, 3:] = x[:, :3]; r
r = x.detach().clone(); s, h = r.chunk(2); s *= 2; h /= 3; F.relu(r, inplace=True); r
r = x.clone(); r.unsqueeze_(0).transpose_(1, 2); r += 1; r
r = torch.empty_like(x); torch.mul(x.detach(), 2, out=r); s = r.new_empty(0); torch.sum(r, 0, out=s); r, s
r = u.clone(); r &= 15; r <<= 2; r |= 1; r += 250; r
x * x.detach(), x * y.data, x + (x.round() - x).detach()
x * torch.no_grad()(torch.exp)(x)
torch.zeros(2, 3), torch.ones(2, dtype=x.dtype), torch.full((2,), 3), x.new_full((2,), 0.5), torch.eye(3, 4)
torch.arange(5), torch.arange(1, 4, 0.5), torch.arange(6, 0, -2, dtype=x.dtype), torch.linspace(0, 1, 5)
x * torch.tensor(0.5) + torch.tensor([1, 2, 3, 4, 5, 6]), x.new_tensor([1.5]), torch.full_like(x, 2)
x[: int(i.max())], x * i.sum().item(), x + len(i.tolist()), x if torch.isfinite(x).all() else y
F.silu(x), F.gelu(x), F.gelu(x, approximate="tanh"), F.mish(x), F.glu(x)
F.softplus(x * 15), F.softplus(x, 2, 1), F.logsigmoid(x), F.softsign(x), F.tanhshrink(x)
F.elu(x, 0.5), F.selu(x), F.celu(x, 2), F.leaky_relu(x, 0.2), F.prelu(x, w)
F.hardswish(x * 3), F.hardshrink(x), F.softshrink(x), F.threshold(x, 0.1, 2)
F.dropout(x, 0.5, training=False), F.dropout(x, 0.0)
F.layer_norm(x, (6,)), F.layer_norm(t, (6,), w, y[0], 1e-3), F.layer_norm(t, (3, 6))
F.rms_norm(x, (6,)), F.rms_norm(t, (6,), w, 1e-6)
F.group_norm(t.mT, 2, w, y[0]), F.instance_norm(t), F.instance_norm(t.mT, weight=w, bias=y[0])
F.batch_norm(x, None, None, w, y[0], True), F.batch_norm(x, y[0].detach(), p[0].detach(), w)
r, s = y[0].detach().clone(), p[0].detach().clone(); F.batch_norm(x, r, s, training=True), r * 1, s * 1
F.cross_entropy(x, i), F.cross_entropy(x, i, reduction="none"), F.cross_entropy(w, i[0])
F.cross_entropy(x, i, ignore_index=2), F.cross_entropy(x, i.masked_fill(i == 2, -100), reduction="sum")
F.cross_entropy(x, i, label_smoothing=0.1), F.cross_entropy(x, i, ignore_index=2, label_smoothing=0.2)
F.cross_entropy(x, i, p[0].detach())
F.cross_entropy(x, i, p[0].detach(), ignore_index=2, label_smoothing=0.1)
F.cross_entropy(x, y.softmax(1)), F.cross_entropy(t.mT, j[:2]), F.nll_loss(x, i)
F.mse_loss(x, y), F.l1_loss(x, y), F.smooth_l1_loss(x, y, beta=0.5), F.huber_loss(x, y, "none", 0.7)
F.binary_cross_entropy(x.sigmoid(), p / 4), F.binary_cross_entropy_with_logits(x, p / 4)
F.binary_cross_entropy_with_logits(x, p / 4, w.detach(), pos_weight=p[0].detach(), reduction="none")
F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean")
F.kl_div(x, y, log_target=True, reduction="sum")
F.scaled_dot_product_attention(q, k, v), F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3)
F.scaled_dot_product_attention(q, k, v, a[:5] > 0), F.scaled_dot_product_attention(q, k, v, a[:5].detach())
F.scaled_dot_product_attention(q, k, v, torch.ones(5, 5).tril(-1).bool())
F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True)
r = torch.ones(5, 5, dtype=torch.bool).triu(1); (q @ k.mT).masked_fill(r, -math.inf).softmax(-1) @ v
r, s = q.chunk(2, -1); q * k.cos() + torch.cat((-s, r), -1) * k.sin()
k[:, :, None].expand(2, 4, 3, 5, 4).reshape(2, 12, 5, 4)
r = x.abs().amax(-1, keepdim=True) / 127; (z / r).round().clamp(-128, 127).to(torch.int8), r
torch.special.ndtr(x), torch.special.log1p(p), torch.sinc(x), torch.special.entr(p)
torch.special.xlog1py(x, p)
torch.addr(x, x[:, 0], w), torch.linalg.cross(x[:, :3], y[:, :3]), x.rot90()
F.soft_margin_loss(x, y.detach())
F.pixel_shuffle(q, 2), torch.meshgrid(w, x[:, 0], indexing="ij"), torch.slice_scatter(x, y[:2], 0, 1, 3)
torch._foreach_add([x, y], [y, x], alpha=2), torch._foreach_addcmul([x], [y], [p], 0.5)
torch._foreach_sqrt([p])
""".strip().splitlines()
SHAPES = {
    "x": (4, 6),
    "y": (4, 6),
    "w": (6,),
    "a": (6, 5),
    "t": (2, 3, 6),
    **dict.fromkeys("qkv", (2, 4, 5, 4)),
}


def operands(dtype):
    rng = np.random.default_rng(0)
    floats = {name: rng.normal(size=shape) for name, shape in SHAPES.items()}
    floats |= {"p": rng.uniform(0.2, 3, (4, 6)), "z": rng.integers(-2, 3, (4, 6))}  # z has ties and zeros
    return {name: torch.tensor(x, dtype=dtype) for name, x in floats.items()} | {
        "m": torch.arange(24).reshape(4, 6) % 5 % 2 == 0,
        "i": torch.tensor([2, 0, 5, 2]),
        "j": torch.tensor(rng.integers(0, 6, (4, 3))),
        "u": torch.tensor(rng.integers(0, 256, (4, 6), np.uint8)),
    }


def prepared(snippet, dtype):
    given = operands(dtype)
    names = [name for name in compile(snippet, "", "exec").co_names if name in given]
    *steps, last = snippet.split("; ")
    scope = {"torch": torch, "F": F, "math": math, "__name__": "snippet"}
    exec(f"def reference({', '.join(names)}): {'; '.join([*steps, f'return {last}'])}", scope)
    return scope["reference"], [given[name] for name in names]


def traced(reference, args):
    arguments = Arguments.of(reference, args, {})
    return trace(reference, arguments), Plain(arguments.arrays)


def assert_equal(got, tensor, name, tolerance=1e-11):
    tolerance = max(tolerance, 1e-6 if tensor.dtype == torch.float32 else 0)
    expected = on_host(tensor).astype(float)
    np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=name, strict=True)


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_values_and_their_parts_are_pytorchs(snippet):
    reference, args = prepared(snippet, torch.float64)
    graph, plain = traced(reference, args)
    expected, rng = returned(reference(*args)), np.random.default_rng(1)
    assert list(graph.outputs) == list(expected)
    for name, node in graph.outputs.items():
        assert_equal(plain(node), expected[name], name)
        for _ in range(3 if node.size else 0):
            box = tuple(
                range(low, high + 1) for low, high in (sorted(rng.integers(0, n, 2)) for n in node.shape)
            )
            np.testing.assert_allclose(Plain(plain.inputs)(node, box), cut(plain(node), box), 1e-12, 1e-12)


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_dtypes_are_pytorchs(snippet):
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        reference, args = prepared(snippet, dtype)
        graph, _ = traced(reference, args)
        expected = {name: (tuple(x.shape), str(x.dtype)) for name, x in returned(reference(*args)).items()}
        assert {name: (x.shape, f"torch.{x.fmt}") for name, x in graph.outputs.items()} == expected


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_derivatives_are_autograds(snippet):
    reference, args = prepared(snippet, torch.float64)
    floats = {k: x.requires_grad_() for k, x in enumerate(args) if x.is_floating_point()}
    graph, plain = traced(reference, args)
    inputs, random = [graph.inputs[k] for k in floats], torch.Generator().manual_seed(2)
    for name, y in returned(reference(*args)).items():
        if not y.requires_grad:
            continue
        grad, *tangents = (
            torch.randn(x.shape, dtype=x.dtype, generator=random) for x in (y, *floats.values())
        )
        expected = torch.autograd.grad(y, list(floats.values()), grad, True, materialize_grads=True)
        output = [graph.outputs[name]]
        found = derivatives.vjp(output, [nodes.constant(grad.numpy())], inputs)
        for node, own in zip(found, expected, strict=True):
            assert_equal(plain(node), own, name)
        # Forward mode is the transpose: <grad, J tangent> = <autograd's gradient, tangent>.
        (pushed,) = derivatives.jvp(
            output, {x: nodes.constant(t.numpy()) for x, t in zip(inputs, tangents, strict=True)}
        )
        product = sum((own * t).sum() for own, t in zip(expected, tangents, strict=True))
        assert_equal((plain(pushed) * grad.numpy()).sum(), product, name, 1e-10)
