"""What is particular to PyTorch's tensors and modules. The fused twins judge its verdicts."""

import lastbit
import pytest
from lastbit import InputError, assert_close, assert_like

torch = pytest.importorskip("torch")
F = torch.nn.functional


def scaled(x, w):
    return F.silu(x) * w


def leaves():
    torch.manual_seed(0)
    return torch.randn(8, 32, requires_grad=True), torch.randn(32, requires_grad=True)


def test_the_gradients_of_a_backward_pass_are_judged():
    (x, w), grad = leaves(), torch.randn(8, 32)
    y = scaled(x, w)
    with pytest.raises(InputError, match="run backward first"):
        assert_close(y, scaled, (x, w), grad=grad)
    y.backward(grad)
    assert [r.output for r in assert_close(y, scaled, (x, w), grad=grad)] == ["out", "vjp.x", "vjp.w"]
    w.grad = None
    with pytest.raises(AssertionError, match=r"(?s)vjp\.w.*zero throughout"):
        assert_close(y, scaled, (x, w), grad=grad)
    with pytest.raises(InputError, match="retain_grad"):
        assert_close(y, scaled, (x * 1, w), grad=grad)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_are_checked_whatever_the_caller_has_switched_off(mode):
    args = leaves()
    with mode():
        assert len(assert_like(scaled, scaled, args, inputs="given")) == 3
    assert args[0].grad is None


def test_a_kernel_that_is_cut_off_from_autograd_is_inconclusive():
    results = lastbit.check(
        impl=lambda x, w: scaled(x, w).detach(), like=scaled, args=leaves(), inputs="given"
    )
    assert [r.verdict for r in results] == ["pass", "inconclusive", "inconclusive"]


def test_each_tensor_keeps_its_dtype_and_strides():
    seen = set()

    def kernel(x, w):
        seen.add((x.stride(), x.dtype, w.dtype))
        return scaled(x, w)

    assert_like(kernel, scaled, (torch.randn(32, 10, dtype=torch.bfloat16).T[1:9], torch.randn(32)))
    assert seen == {((1, 10), torch.bfloat16, torch.float32)}


def test_a_module_is_a_reference_and_says_what_was_left_out():
    layer, x = torch.nn.Linear(32, 8), leaves()[0]
    (result,) = assert_close(layer(x), layer, (x,))
    assert result.op == "Linear"
    assert "parameters were not checked" in result.explanations[-1]


def test_values_on_which_the_reference_raises_are_no_failure():
    args = torch.rand(4, 16), torch.rand(4, 16)
    (result,) = assert_like(F.binary_cross_entropy, F.binary_cross_entropy, args)
    assert "input times 8" in result.refused


@pytest.mark.parametrize("length", [512, 128_256])
def test_pytorchs_log_softmax_is_as_good_as_itself(length):
    x = leaves()[0].new_empty(4, length).normal_().bfloat16()
    assert_close(F.log_softmax(x, -1), F.log_softmax, (x, -1))


def test_a_moving_average_may_be_written_with_two_products():
    torch.manual_seed(0)
    mean = torch.randn(2**20)
    grad = mean * (1 + torch.randn(2**20) / 64)  # where they are alike, lerp itself rounds only once
    for got in (0.9 * mean + 0.1 * grad, mean.lerp(grad, 0.1)):
        (result,) = assert_close(got, lambda a, b: a.lerp(b, 0.1), (mean, grad))
        assert result.max_share < 0.5
