"""Cross-entropy with ignored labels, and with logits that are masked to -inf."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from .kernel import (
    BF16,
    F16,
    F32,
    NARROW_SUM,
    Fused,
    Problem,
    array,
    declare,
    in_order,
    normal,
    online,
    whole,
)

KERNELS = []
sound, faulty, itself = declare(KERNELS, "cross_entropy")
IGNORE = -100


def mean_loss(logits, labels):
    return F.cross_entropy(logits.float(), labels, ignore_index=IGNORE)


def token_losses(logits, labels):
    return F.cross_entropy(logits.float(), labels, reduction="none")


def numpy_losses(logits, labels):
    shifted = logits - logits.max(axis=1, keepdims=True)
    picked = np.take_along_axis(shifted, labels[:, None], axis=1)[:, 0]
    return np.log(np.exp(shifted).sum(axis=1)) - picked


def with_ignored(dtype):
    def args(rows=48, vocabulary=512):
        labels = torch.randint(vocabulary, (rows,))
        labels[3::8] = IGNORE
        return normal(dtype, rows, vocabulary, std=2, grad=True), labels

    return args


def with_masked(dtype):
    """As in constrained decoding: the first quarter of the vocabulary is ruled out."""

    def args(rows=16, vocabulary=640):
        logits = normal(dtype, rows, vocabulary, std=2)
        logits[:, : vocabulary // 4] = -math.inf
        return logits.requires_grad_(), torch.randint(vocabulary // 4, vocabulary, (rows,))

    return args


def numpy_example(dtype):
    return lambda rows=32, vocabulary=500: (
        array(normal(dtype, rows, vocabulary, std=2)),
        array(torch.randint(vocabulary, (rows,))),
    )


MEAN = Problem("loss", mean_loss, with_ignored)
MASKED = Problem("masked-loss", token_losses, with_masked)
NUMPY = Problem("loss-numpy", numpy_losses, numpy_example)

itself(MEAN, BF16, F32)
itself(MEAN, BF16, compiled=True)
itself(MASKED, F16)
itself(NUMPY, F32)


@sound(MASKED, BF16, F16, F32)
class TokenLoss(Fused):
    def statistics(self, logits):
        return online(logits, 128)

    def forward(self, logits, labels):
        self.kept, self.labels = labels != IGNORE, labels.clamp(min=0)[:, None]
        top, self.total = self.statistics(logits)
        self.logits, self.top = logits, top
        losses = (top - logits.gather(1, self.labels)) + torch.log(self.total)
        return torch.where(self.kept, losses[:, 0], 0)

    def probabilities(self):
        return torch.exp(self.logits - self.top) / self.total

    def backward(self, dy):
        slopes = self.probabilities().scatter_add(1, self.labels, -torch.ones(self.labels.shape))
        return (slopes * (dy * self.kept)[:, None],)


@sound(MEAN, BF16, F16, F32)
class Loss(TokenLoss):
    def count(self):
        return self.kept.sum()

    def add(self, losses):
        return in_order(losses, 0)

    def forward(self, logits, labels):
        return self.add(super().forward(logits, labels)) / self.count()

    def backward(self, dy):
        return super().backward(dy / self.count())


@faulty(Loss, "wrong-constant scale missing-step", BF16)
class LossCountsIgnored(Loss):
    def count(self):
        return len(self.kept)


@faulty(Loss, "missing-step", F16)
class LossGradientOfIgnored(Loss):
    def backward(self, dy):
        count, kept, self.kept = self.count(), self.kept, torch.ones_like(self.kept)
        gradients = TokenLoss.backward(self, dy / count)
        self.kept = kept
        return gradients


@faulty(Loss, "missing-step scale", F32)
class LossIgnoresUpstream(Loss):
    def backward(self, dy):
        return super().backward(torch.ones_like(dy))


@faulty(Loss, NARROW_SUM, BF16)
class LossNarrowTotal(Loss):
    def add(self, losses):
        return in_order(losses, 0, self.dtype)


@faulty(Loss, "narrow-step", BF16)
class LossSavesNarrowLogsumexp(Loss):
    def probabilities(self):
        return torch.exp(self.logits - self.narrow(self.top + torch.log(self.total)))


@faulty(Loss, "missing-gradient missing-step", BF16)
class LossForgetsSoftmaxTerm(Loss):
    def probabilities(self):
        return torch.zeros_like(self.logits)


@faulty(Loss, "dropped-terms overflow", F32)
class LossDropsLastBlock(Loss):
    """A vocabulary below one block has an empty sum."""

    def statistics(self, logits):
        top = logits.amax(-1, keepdim=True)
        return top, torch.exp(logits - top)[:, : whole(logits.shape[-1], 128)].sum(-1, keepdim=True)


@faulty(Loss, "missing-step", F16)
class LossNoRescale(Loss):
    def statistics(self, logits):
        return online(logits, 128, rescale=False)


@faulty(TokenLoss, "overflow", BF16)
class TokenLossMaskedFirstBlock(TokenLoss):
    def statistics(self, logits):
        return online(logits, 128, guard=False)


@faulty(TokenLoss, "overflow", F32)
def token_loss_by_one_hot(logits, labels):
    """0 * -inf is NaN."""
    return -(F.one_hot(labels, logits.shape[-1]) * torch.log_softmax(logits, -1)).sum(-1)


@faulty(TokenLoss, "narrow-step", F16)
class TokenLossNarrowBuffer(TokenLoss):
    def forward(self, logits, labels):
        return self.narrow(super().forward(logits, labels))


@sound(NUMPY, F32)
def loss_numpy_in_double(logits, labels):
    wide = logits.astype(np.float64)
    return (np.logaddexp.reduce(wide, axis=1) - wide[np.arange(len(labels)), labels]).astype(logits.dtype)


@faulty(loss_numpy_in_double, "shifted", F32)
def loss_numpy_labels_from_one(logits, labels):
    return loss_numpy_in_double(logits, labels - 1)


@faulty(loss_numpy_in_double, "overflow missing-step cancellation", F32)
def loss_numpy_no_max(logits, labels):
    return np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels]
