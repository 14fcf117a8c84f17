"""The gate's decisions, on given times."""

import random
from dataclasses import replace

import pytest
from lastbit.checks.bench.contest import Pace, take_turns
from lastbit.checks.bench.gate import Terms, hold
from lastbit.checks.bench.records import Measured, Timing, compare
from lastbit.checks.reports.ratios import ratios_text, read_ratios
from lastbit.core.errors import InputError

TERMS = Terms(subjects=["mine"], peers=["numpy", "torch"], target="cpu", threads=2)


def row(ratio, mine=None, numpy=None, torch=None, **about):
    """PyTorch is the fastest peer, unless a contender is given."""
    timings = {
        "mine": mine or Timing(1 / ratio, verified=True, spread=0),
        "numpy": numpy or Timing(3, verified=True, spread=0),
        "torch": torch or Timing(1, verified=True, spread=0),
    }
    usual = {"op": "div", "dtype": "float32", "mode": "forward", "params": {}, "elements": 8, "shapes": [[8]]}
    found = Measured(
        **usual | about, layout="contiguous", output="new", bytes=1, copy_bytes_per_second=99, timings=timings
    )
    compare(found, TERMS.peers)
    return found


def held(*runs, **terms):
    """The gate and the new baseline. A run is a row or its ratio, and all must be asked for."""
    first, *later = (row(run) if isinstance(run, int | float) else run for run in runs)
    found = hold([first], replace(TERMS, **terms), lambda places: [later.pop(0)])
    assert not later
    return found


def rulings(*runs, **terms):
    return [x.ruling for x in held(*runs, **terms)[0].rows]


@pytest.fixture
def baseline():
    return held(2, 2, 2, updating=True)[1]


@pytest.mark.parametrize(
    ("runs", "ruling"),
    [
        ([2], "held"),
        ([1.52, 1.51, 1.53], "held"),  # too near the floor for one run to tell
        ([1, 1.1, 1.4], "too slow"),
        ([0.2, 2, 2, 0.3, 2], "held"),
        ([1, 9, 1, 9, 1], "too slow"),
        ([1.52, 1, 1, 1, 1], "too slow"),
    ],
)
def test_a_floor_is_held_by_the_median_of_as_many_runs_as_it_takes(runs, ruling):
    assert rulings(*runs, min_ratio=1.5) == [ruling]


def test_a_ratio_that_a_disturbed_peer_may_have_raised_is_measured_again():
    disturbed = row(2, torch=Timing(1, verified=True, spread=0.5))
    assert rulings(disturbed, 1, 1, 1, 1, min_ratio=1.5) == ["too slow"]


def test_only_open_rows_are_measured_again_and_the_report_shows_the_deciding_run():
    rows, asked, later = [row(5), row(0.1, op="add")], [], [row(0.3, op="add"), row(0.2, op="add")]
    gate, _ = hold(rows, replace(TERMS, min_ratio=1), lambda places: asked.append(places) or [later.pop(0)])
    assert (asked, [x.ruling for x in gate.rows]) == ([[1], [1]], ["held", "too slow"])
    assert rows[1].timings["mine"].ratio == pytest.approx(0.2)


@pytest.mark.parametrize(
    "timings",
    [
        {"mine": Timing(0.001, verified=False)},
        {"mine": Timing(failed=True)},
        {"torch": Timing(failed=True)},
        {"numpy": Timing(), "torch": Timing()},
        {"numpy": Timing(), "torch": Timing(1, verified=False)},
    ],
)
def test_nothing_passes_that_was_not_measured(timings, baseline):
    assert rulings(row(9, **timings), min_ratio=1.5) == ["not measured"]
    assert rulings(1.5, row(9, **timings), min_ratio=1.5) == ["not measured"]
    assert rulings(row(9, **timings), baseline=baseline) == ["not measured"]
    assert held(2, row(2, **timings), updating=True)[1] is None


def test_a_kernel_must_have_a_row_and_each_that_was_named():
    assert rulings(row(9, mine=Timing()), min_ratio=1) == ["not measured"]
    assert rulings(1, None, min_ratio=1.5) == ["not measured"]
    assert rulings(9, min_ratio=1, named={"mode": ["forward", "vjp"]}) == ["held", "not measured"]


def test_a_baseline_lets_a_ratio_fall_by_the_slack_and_its_own_spread(baseline):
    assert rulings(1.7, baseline=baseline) == ["held"]
    assert rulings(1.55, 1.55, 1.55, baseline=baseline) == ["too slow"]
    assert rulings(1.55, baseline=baseline, slack=30) == ["held"]
    assert rulings(1.7, 1.7, 1.7, baseline=baseline, min_ratio=1.8) == ["too slow"]
    noisy = held(2, 2.4, 0.5, 1.9, 9, updating=True)[1]
    assert (noisy.ratios[0].ratio, noisy.ratios[0].spread) == (2, 0.2)
    assert rulings(1.55, baseline=noisy) == ["held"]
    assert rulings(1, 1, 1, baseline=noisy) == ["too slow"]


def test_no_baseline_is_made_from_noise_or_below_the_floor():
    for runs, terms, ruling in (
        ([1, 2, 3, 4, 5], {}, "too noisy"),
        ([1, 1, 1], {"min_ratio": 2}, "too slow"),
    ):
        gate, renewed = held(*runs, updating=True, **terms)
        assert ([x.ruling for x in gate.rows], renewed) == ([ruling], None)


def test_a_baseline_holds_only_for_the_same_work_peers_and_threads(baseline):
    for other in ({"elements": 9}, {"shapes": [[2, 4]]}, {"dtype": "float16"}, {"params": {"eps": 1}}):
        assert rulings(row(9, **other), baseline=baseline) == ["appeared", "vanished"]
    assert rulings(row(9, torch=Timing()), baseline=baseline) == ["not comparable"]
    assert rulings(row(9, reference="slower"), baseline=baseline) == ["not comparable"]
    assert rulings(9, baseline=baseline, threads=1) == ["not comparable"]
    assert rulings(9, baseline=baseline, target="cuda") == ["not comparable"]


def test_a_kernels_name_counts_only_among_several(baseline):
    baseline.ratios[0].impl = "old"
    assert rulings(9, baseline=baseline) == ["held"]
    baseline.ratios.append(replace(baseline.ratios[0], impl="mine"))
    assert rulings(9, baseline=baseline) == ["held", "vanished"]


def test_a_baseline_reads_back_and_a_broken_one_is_refused(baseline, tmp_path):
    (path := tmp_path / "speed.json").write_text(text := ratios_text(baseline))
    assert read_ratios(path) == baseline
    broken = [text.replace('"ratio": 2.0', f'"ratio": {x}') for x in ("0", "NaN", '"2"')]
    broken += [text.replace('"spread": 0.0', '"spread": 9'), ratios_text(replace(baseline, ratios=[]))]
    for text in [*broken, "", '{"format": 1, "results": []}']:
        path.write_text(text)
        with pytest.raises(InputError, match=r"speed\.json"):
            read_ratios(path)


def test_turns_rotate_and_skip_a_hopeless_peer_and_a_contender_that_failed():
    order, times = [], {"mine": 1e-3, "fast": 1e-3, "slow": 1e-2, "broken": None}
    found = take_turns(list(times), ["fast", "slow"], Pace(4), lambda name: order.append(name) or times[name])
    assert " ".join(order) == "mine fast slow broken fast slow mine mine fast mine fast"
    assert {name: len(own) for name, own in found.items()} == {"mine": 4, "fast": 4, "slow": 2}


def test_on_a_simulated_busy_machine_the_same_kernel_holds_and_its_slow_twin_fails():
    """Half of all turns take up to four times as long, and each process has its own luck."""
    rng = random.Random(0)

    def measure(seconds):
        true = {"mine": seconds, "numpy": 3e-3, "torch": 1e-3}
        true = {name: x * rng.uniform(1, 1.2) for name, x in true.items()}
        turns = take_turns(
            list(true),
            TERMS.peers,
            Pace(9, every_round=True),
            lambda name: true[name] * rng.choice([rng.uniform(1, 1.05), rng.uniform(1, 4)]),
        )
        return row(
            1, **{k: Timing(min(x), spread=sorted(x)[len(x) // 2] / min(x) - 1) for k, x in turns.items()}
        )

    def gate(seconds, **terms):
        return hold([measure(seconds)], replace(TERMS, **terms), lambda places: [measure(seconds)])

    for _ in range(100):
        baseline = gate(5e-4, updating=True)[1]
        assert [gate(x, baseline=baseline)[0].rows[0].ruling for x in (5e-4, 1e-3)] == ["held", "too slow"]
