"""The check against a reference, judged by fused kernels whose verdicts are known."""

import pytest

pytest.importorskip("torch")

from fused import CAUSES, KERNELS


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_a_kernel_gets_its_verdict_and_no_wrong_cause(kernel, request):
    seeds = request.config.getoption("seeds")
    if kernel.slow and seeds == 1:
        pytest.skip("torch.compile is slow: give --seeds above 1")
    for seed in range(seeds):
        results = kernel.check(seed)
        verdicts = {result.verdict for result in results}
        seen = f"at seed {seed}: {[(result.output, result.verdict, result.causes) for result in results]}"
        assert verdicts == {"pass"} if kernel.verdict == "pass" else "fail" in verdicts, seen
        assert {cause for result in results for cause in result.causes} <= kernel.causes, seen


def test_each_faulty_kernel_has_a_sound_twin_and_known_causes():
    named = {kernel.name: kernel for kernel in KERNELS}
    assert len(named) == len(KERNELS)
    for kernel in KERNELS:
        if kernel.verdict == "fail":
            twin = named[kernel.twin]
            assert (twin.verdict, twin.problem, twin.dtype) == ("pass", kernel.problem, kernel.dtype)
            assert kernel.causes and kernel.causes <= set(CAUSES), kernel.name
