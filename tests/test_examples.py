from pathlib import Path

import lastbit
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def outcome(op, name, **options):
    results = lastbit.check(op, f"{EXAMPLES}/{name}", dtype="float32", **options)
    return [(result.verdict, result.causes) for result in results]


def test_the_division_kernel_fails_and_its_fix_passes():
    assert outcome("div", "kernel.py:divide", mode="forward") == [("fail", ["reciprocal"])]
    assert outcome("div", "kernel.py:fixed", mode="forward") == [("pass", [])]


def test_the_backward_fails_and_its_fix_passes():
    pytest.importorskip("torch")
    forward, jvp, (verdict, causes) = outcome("sigmoid", "torch_backward.py:sigmoid", arrays="torch")
    assert (forward, jvp, verdict, causes[0]) == (("pass", []), ("skipped", []), "fail", "cancellation")
    assert outcome("sigmoid", "torch_backward.py:fixed", arrays="torch", mode="vjp") == [("pass", [])]


@pytest.mark.gpu
def test_tritons_division_fails_and_its_fix_passes():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("PyTorch finds no CUDA device")
    pytest.importorskip("triton")
    options = {"arrays": "torch", "target": "cuda", "inputs": "typical"}
    verdicts = [verdict for verdict, _ in outcome("div", "triton_divide.py:divide", **options)]
    assert verdicts == ["fail", "inconclusive", "inconclusive"]
    assert outcome("div", "triton_divide.py:fixed", mode="forward", **options) == [("pass", [])]
