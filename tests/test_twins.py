"""The checker, judged by kernels whose verdicts are known. `make twins` runs this file."""

import pytest
from twins import KERNELS

pytestmark = pytest.mark.usefixtures("references_remembered")


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_a_kernel_gets_its_verdict_and_no_wrong_cause(kernel, request):
    if kernel.options.get("arrays") == "torch":
        pytest.importorskip("torch")
    for seed in range(request.config.getoption("seeds")):
        result = kernel.check(seed)
        assert result.verdict == kernel.verdict, f"at seed {seed}"
        assert set(result.causes) <= kernel.causes, f"at seed {seed}"


def test_each_faulty_kernel_has_a_sound_twin():
    sound = {kernel.name for kernel in KERNELS if kernel.verdict == "pass"}
    assert {kernel.twin for kernel in KERNELS if kernel.verdict != "pass"} <= sound
