"""One process, shards, a resumed run and a cluster all give one report."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

LINE = "check div --dtype f32,f64 --mode forward --samples 2000 --impl k.py:divide"
# It counts its calls in the folder that TALLY names, and stalls at the call that the file `stall` names.
KERNEL = """
import os, time
from pathlib import Path
import psutil

def claimed(stall, count):
    try:
        return count >= int(stall.read_text()) and not stall.unlink()
    except FileNotFoundError:  # of two workers that get here together, one removes it
        return False

def divide(a, b):
    folder = Path(os.environ["TALLY"])
    with open(folder / "calls", "ab") as calls:
        calls.write(b".")
        count = calls.tell()
    if claimed(folder / "stall", count):
        parent = psutil.Process().parent().ppid()  # past the keeper
        (folder / "pid").write_text(str(parent))
        (folder / "pid").rename(folder / "stalled")
        while (folder / "stalled").exists():
            time.sleep(0.02)
    return a / b
"""


def results(name):
    return [result | {"seconds": 0} for result in json.loads(Path(name).read_text())["results"]]


def calls():
    count = Path("calls").stat().st_size
    Path("calls").unlink()
    return count


def stalled():
    """The process whose block the kernel holds up."""
    deadline = time.monotonic() + 60
    while not Path("stalled").exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return int(Path("stalled").read_text())


@pytest.fixture
def whole(cli, tmp_path, monkeypatch):
    """The unsplit results, and the number of calls that they took."""
    monkeypatch.setenv("TALLY", str(tmp_path))
    Path("k.py").write_text(KERNEL)
    assert cli(f"{LINE} --json whole.json").status == 0
    return results("whole.json"), calls()


def test_the_sweep_gives_what_the_python_api_gives(cli):
    import dataclasses

    import lastbit

    cli("check div --dtype f32 --json r.json")
    direct = [dataclasses.asdict(result) | {"seconds": 0} for result in lastbit.check("div", dtype="f32")]
    assert results("r.json") == json.loads(json.dumps(direct))


def test_shards_merge_to_the_unsplit_report(cli, monkeypatch):
    monkeypatch.setattr("lastbit.checks.plan.BLOCK", 500)
    Path("k.py").write_text("def divide(a, b): return a * (1 / b)")
    line = "check div --dtype f32 --mode forward --samples 1000 --impl k.py:divide"
    cli(f"{line} --json whole.json")
    for number in (1, 2, 3):
        cli(f"{line} --shard {number}/3 --json {number}.json")
    assert cli("report 3.json 1.json 2.json --json merged.json").status == 1
    assert results("merged.json") == results("whole.json")

    run = cli("report 1.json 3.json")
    assert (run.status, "shard 2/3 is missing" in run.err) == (2, True)
    Path("copy.json").write_text(Path("1.json").read_text())
    assert "both shard 1/3" in cli("report 1.json 2.json 3.json copy.json").err
    Path("k.py").write_text("def divide(a, b): return a / b")
    cli(f"{line} --shard 2/3 --json 2.json")
    assert "different sweeps" in cli("report 1.json 2.json 3.json").err


def test_more_shards_than_blocks(cli):
    line = "check add --dtype f32 --mode forward,jvp --impl numpy --inputs typical --samples 10"
    cli(f"{line} --json whole.json")
    for number in range(1, 7):
        assert cli(f"{line} --shard {number}/6 --json {number}.json").status == 0
    run = cli(f"report {' '.join(f'{number}.json' for number in range(1, 7))} --json merged.json")
    assert run.status == 1  # jvp was named, and skipped
    assert results("merged.json") == results("whole.json")


@pytest.mark.parametrize(("stop", "more"), [(signal.SIGKILL, "--checkpoint done.log"), (signal.SIGINT, "")])
def test_a_stopped_run_resumes_to_the_same_report(cli, whole, stop, more):
    expected, total = whole
    Path("stall").write_text(str(total * 2 // 3))
    line = f"{LINE} --json r.json {more}"
    with subprocess.Popen(
        [sys.executable, "-m", "lastbit", *line.split()],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        assert stalled() == process.pid
        process.send_signal(stop)
        err = process.communicate()[1]
    assert not Path("r.json").exists()
    if stop == signal.SIGINT:
        assert (process.returncode, "--resume" in err, "Traceback" in err) == (130, True, False)
    else:
        # One finished block is damaged, and the last line is cut short.
        log = Path("done.log").read_bytes().replace(b'"failures": 0', b'"failures": 1', 1)
        assert b'"failures": 1' in log
        Path("done.log").write_bytes(log + b'0123abcd\t1 hard 0\t{"tally": {"cou')
        assert "other options" in cli(f"{line} --resume --seed 1").err
    calls()
    assert cli(f"{line} --resume").status == 0
    assert results("r.json") == expected
    assert calls() < total
    assert not Path("done.log").exists()


def test_a_checkpoint_never_replaces_another_file(cli):
    Path("notes.txt").write_text("mine")
    assert cli("check add --dtype f32 --checkpoint notes.txt").status == 2
    assert Path("notes.txt").read_text() == "mine"


def test_a_cluster_survives_a_killed_worker_and_refuses_another_version(cli, whole, tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    from distributed import Client, LocalCluster

    expected, total = whole
    Path("stall").write_text(str(total // 3))
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=tmp_path, **loopback) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor() as pool,
    ):
        client.run(os.chdir, "/")  # so that k.py is found only if it is sent
        (scratch := tmp_path / "scratch").mkdir()
        client.run(exec, f"import tempfile; tempfile.tempdir = {str(scratch)!r}", {})
        workers = set(client.run(os.getpid).values())

        def kill():
            pid = stalled()
            assert pid in workers
            os.kill(pid, signal.SIGKILL)

        killing = pool.submit(kill)
        assert cli(f"{LINE} --scheduler {cluster.scheduler_address} --json r.json").status == 0
        killing.result()
        assert results("r.json") == expected

        Path("own.py").write_text("def cube(x): return x**3\ndef kernel(x): return x * x * x")
        own = "check --reference own.py:cube --impl own.py:kernel --dtype f32 --mode forward --inputs typical"
        cli(f"{own} --samples 50 --json here.json")
        cli(f"{own} --samples 50 --json there.json --scheduler {cluster.scheduler_address}")
        assert results("there.json") == results("here.json")
        assert results("there.json")[0]["count"] >= 50

        # The workers keep neither the copies of the files nor any process of the kernel or the reference.
        deadline, alive = time.monotonic() + 30, list(map(psutil.Process, client.run(os.getpid).values()))
        while any(worker.children() for worker in alive) or list(scratch.glob("lastbit-*")):
            assert time.monotonic() < deadline
            time.sleep(0.05)

        client.run(exec, "import lastbit.checks.sweeps.cluster as c; c.version = lambda name: '0.0.1'", {})
        run = cli(f"{LINE} --scheduler {cluster.scheduler_address}")
        assert (run.status, "has lastbit 0.0.1" in run.err) == (2, True)


def test_the_documented_worker_may_use_the_machines_memory():
    from distributed import system, worker_memory

    page = (Path(__file__).parents[2] / "docs/sweeps.md").read_text(encoding="utf-8")
    words = next(line for line in page.splitlines() if line.startswith("dask worker")).split()
    given = dict(zip(words[3::2], words[4::2], strict=True))
    limit = worker_memory.parse_memory_limit(
        given.get("--memory-limit", "auto"), int(given["--nthreads"]), 64, logger=worker_memory.worker_logger
    )
    assert limit in (None, system.MEMORY_LIMIT)


def test_without_a_scheduler_nothing_binds_a_port():
    script = """
import sys
sys.addaudithook(lambda event, args: event in ("socket.bind", "socket.connect") and print("SOCKET", args))
from lastbit.cli.main import main
sys.exit(main("check add --dtype f32 --mode forward --samples 100".split()))
"""
    assert "SOCKET" not in subprocess.check_output([sys.executable, "-P", "-c", script], text=True)
