"""A small model with one of most kinds of layer, and faults to plant under PyTorch's dispatcher."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(16, 48)

    def forward(self, x):
        q, k, v = self.qkv(x).view(25, 40, 3, 2, 8).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(1000, 16)


class Layer(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.norm, self.up, self.act, self.down = nn.LayerNorm(16), nn.Linear(16, 24), act, nn.Linear(24, 16)

    def forward(self, x):
        y = self.down(self.act(self.up(self.norm(x))))
        y += x
        return y


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.AvgPool2d(3, 2, 1))
        self.embed = nn.Embedding(10, 16)
        self.attention = Attention()
        self.layers = nn.Sequential(Layer(nn.GELU()), Layer(nn.SiLU()))
        self.drop = nn.Dropout(0.25)
        self.loss = nn.CrossEntropyLoss()

    def forward(self, images, ids):
        x = self.stem(images).reshape(1000, 16) + self.embed(ids)
        return self.loss(self.drop(self.layers(self.attention(x))), ids)


def built():
    torch.manual_seed(0)
    return Net(), (torch.randn(40, 2, 20, 20), torch.randint(10, (1000,)))


class Planted(TorchDispatchMode):
    """One call of one operator goes to a faulty kernel, which gets the real one first."""

    def __init__(self, func, number, kernel):
        super().__init__()
        self.func, self.left, self.kernel = func, number, kernel

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.left -= (mine := func.overloadpacket is self.func)
        return (self.kernel if mine and self.left == -1 else lambda f, *a, **k: f(*a, **k))(
            func, *args, **(kwargs or {})
        )


def stale_row(f, *args):
    y = f(*args)
    y[617] = y[616]
    return y


def narrow_accumulator(f, a, b):
    total = torch.zeros(len(a), b.shape[1], dtype=torch.bfloat16)
    for k in range(0, a.shape[1], 8):
        total = (total + f(a[:, k : k + 8], b[k : k + 8])).bfloat16()
    return total.float()


def tf32(x):
    return (x.contiguous().view(torch.int32) & -(2**13)).view(torch.float32)


def changed(k, change):
    """Of several outputs, one is changed."""
    return lambda f, *args, **kwargs: tuple(
        change(y) if i == k else y for i, y in enumerate(f(*args, **kwargs))
    )


def lost_update(f, grad, ids, count, *rest):
    return grad.new_zeros(count, grad.shape[1]).index_copy(0, ids, grad)


FLASH = aten._scaled_dot_product_flash_attention_for_cpu
# The operator, which of its calls, and the faulty kernel; then the module and the direction to blame.
FAULTS = {
    "one wrong row in a thousand": (aten.addmm, 3, stale_row, "layers.1.up", "forward"),
    "a bfloat16 accumulator": (aten.mm, 1, narrow_accumulator, "layers.1.down", "vjp"),
    "TF32": (aten.addmm, 2, lambda f, c, a, b: f(c, tf32(a), tf32(b)), "layers.0.down", "forward"),
    "a dropped tail": (aten.addmm, 0, lambda f, c, a, b: f(c, a[:, :-1], b[:-1]), "attention.qkv", "forward"),
    "a wrong eps": (aten.native_layer_norm, 1, lambda f, *a: f(*a[:-1], 1e-6), "layers.1.norm", "forward"),
    "gelu by tanh": (aten.gelu, 0, lambda f, x: f(x, approximate="tanh"), "layers.0.act", "forward"),
    "a float16 sigmoid": (aten.silu, 0, lambda f, x: x * x.sigmoid().half(), "layers.1.act", "forward"),
    "no causal mask": (FLASH, 0, lambda f, q, k, v, p, causal: f(q, k, v), "attention", "forward"),
    "flipped taps": (aten.convolution, 0, lambda f, x, w, *a: f(x, w.flip(-1), *a), "stem.0", "forward"),
    "momentum the wrong way": (
        aten.native_batch_norm,
        0,
        lambda f, *a: f(*a[:6], 1 - a[6], a[7]),
        "stem.1",
        "forward",
    ),
    "padding left uncounted": (
        aten.avg_pool2d,
        0,
        lambda f, *a: f(*a[:4], False, False),
        "stem.2",
        "forward",
    ),
    "a float16 table": (aten.embedding, 0, lambda f, w, ids: f(w.half(), ids).float(), "embed", "forward"),
    "a residual in bfloat16": (aten.add_, 1, lambda f, y, x: f(y, x.bfloat16()), "layers.0", "forward"),
    "the rate for its complement": (aten.bernoulli_, 0, lambda f, x, p: f(x, 1 - p), "drop", "forward"),
    "a count that is one short": (
        aten.nll_loss_forward,
        0,
        changed(0, lambda y: y * (1000 / 999)),
        "loss",
        "forward",
    ),
    "a missing term": (aten.silu_backward, 0, lambda f, g, x: g * x.sigmoid(), "layers.1.act", "vjp"),
    "a weight's gradient of zeros": (
        aten.native_layer_norm_backward,
        1,
        changed(1, torch.zeros_like),
        "layers.0.norm",
        "vjp",
    ),
    "a bias's gradient that skips a row": (
        aten.sum,
        2,
        lambda f, g, *a: f(g[:-1], *a),
        "layers.0.down",
        "vjp",
    ),
    "updates without atomics": (aten.embedding_dense_backward, 0, lost_update, "embed", "vjp"),
    "a float16 gradient": (
        aten.convolution_backward,
        0,
        changed(1, lambda y: y.half().float()),
        "stem.0",
        "vjp",
    ),
}
