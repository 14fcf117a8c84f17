import pytest
from lastbit.checks.bench.records import Measured, Timing, compare, summarise


def row(**seconds):
    """100 bytes, which the copy moves in one second."""
    found = Measured(
        op="div", dtype="float32", mode="forward", params={}, layout="contiguous", output="new", elements=10,
        bytes=100, copy_bytes_per_second=100, timings={name: Timing(time) for name, time in seconds.items()},
    )  # fmt: skip
    compare(found, ["numpy", "torch"])
    return found


def test_a_ratio_is_over_the_fastest_peer_that_ran():
    found = row(engine=2, numpy=None, torch=8)
    assert (found.fastest_peer, found.memory_bound) == ("torch", False)
    assert found.timings["engine"] == Timing(2, 5, 50, 0.5, 4)
    assert row(engine=2, numpy=3, torch=8).timings["engine"].ratio == 1.5


def test_memory_bound_rows_leave_the_mean_and_are_held_to_the_copy():
    rows = [
        row(engine=1, numpy=8, torch=9),
        row(engine=8, numpy=4, torch=9),
        row(engine=1.1, numpy=1.4, torch=9),  # the peer is at 71%, and the engine at 91%
        row(engine=1.2, numpy=9, torch=1.4),
        row(engine=1, numpy=None, torch=None),
    ]
    summary = summarise(rows, "engine")
    assert summary.geometric_mean == pytest.approx(2)
    assert (summary.rows, summary.memory_bound, summary.behind, summary.short_of_copy) == (2, 2, [1], [3])
    assert not row(engine=1, numpy=1.45, torch=9).memory_bound


def test_in_a_family_each_op_counts_alike_and_a_wrong_row_not_at_all():
    rows = [row(engine=time, numpy=16, torch=99) for time in (2, 2, 2, 32, 4, 0.01)]
    rows.append(row(engine=1.1, numpy=1.05, torch=9))  # behind, but at 91% of the copy
    for found, op in zip(rows, ["exp", "exp", "exp", "log", "sum", "sum", "softmax"], strict=True):
        found.op, found.family = op, "functions" if op in ("exp", "log") else "reductions"
    rows[5].timings["engine"] = Timing(0.01, verified=False)
    compare(rows[5], ["numpy", "torch"])
    summary = summarise(rows, "engine")
    figures = [(x.name, x.rows, x.behind, x.short, x.worst) for x in (*summary.families, summary.overall)]
    assert figures == [("functions", 4, 1, 1, 3), ("reductions", 2, 1, 0, 6), ("all", 6, 2, 1, 3)]
    assert [x.unbound_mean for x in summary.families] == pytest.approx([2, 4])
    assert summary.overall.mean == pytest.approx((8 * 0.5 * 4 * 1.05 / 1.1) ** 0.25)


def test_a_product_is_held_to_blas():
    rows = [row(engine=time, numpy=5, torch=9) for time in (12, 13)]
    for found in rows:
        found.blas_seconds = 10
        compare(found, ["numpy", "torch"])
    summary = summarise(rows, "engine")
    assert (summary.behind, summary.short_of_blas, summary.overall.short) == ([0, 1], [1], 1)
