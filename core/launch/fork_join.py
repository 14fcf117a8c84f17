"""The compiled side of the thread pool.

The caller posts a job of several parts and begins on them itself. A worker takes a part only once it is
running, so the caller never waits for one to wake. That keeps a call quick on a busy machine.
"""

from typing import Any

from ..compile.memory import call, data, helper, inlined, words
from .atomics import exchange, fetch_add, fetch_or, float_mode, pause, read, replace, set_float_mode
from .tables import (
    ACQUIRE,
    ALARM,
    ARRAYS,
    ASLEEP,
    BUSY,
    DROP_GIL,
    FINISHED,
    FLOAT_MODE,
    FROM_INT,
    LINE,
    NEW_INT,
    PARTS,
    PENDING,
    POOL,
    RELEASE,
    STATUS,
    TAKE_GIL,
    TASK,
    UNCLAIMED,
    WORKERS,
)

_SPINS = 2**12  # some 50 µs: long enough to catch the next launch of the same call
_CALLER_SLEEPS = 2**32  # added to `PENDING`


@inlined
def c_api(pool: int, function: int, a: int = 0, b: int = 0, c: int = 0, d: int = 0) -> int:
    """C's calling conventions let a function ignore arguments that it does not have."""
    result: int = call(words(pool)[function], a, b, c, d)
    return result


@helper
def _run_part(pool: int, part: int) -> None:
    job = words(pool)
    status = call(job[TASK], job[ARRAYS], part, job[PARTS])
    if status:
        fetch_or(pool + 8 * STATUS, status)
    if fetch_add(pool + 8 * PENDING, -1) == _CALLER_SLEEPS + 1:
        c_api(pool, RELEASE, job[FINISHED])


@helper
def _claim(pool: int) -> int:
    """A part that no other thread has, or 0. The job stays posted until that part is done."""
    while True:
        part: int = read(pool + 8 * UNCLAIMED)
        if part == 0 or replace(pool + 8 * UNCLAIMED, part, part - 1):
            return part


def work(line: int) -> int:
    """A worker's life."""
    own: Any = words(line)
    pool, idle = own[POOL], 0
    while True:
        part = _claim(pool)
        if part:
            set_float_mode(words(pool)[FLOAT_MODE])  # so that no result depends on the thread that made it
            _run_part(pool, part)
            idle = 0
        elif idle < _SPINS:
            pause()
            idle += 1
        else:
            exchange(line + 8 * ASLEEP, 1)
            c_api(pool, ACQUIRE, own[ALARM], 1)
            idle = 0


@helper
def run(pool: int, task: int, arrays: int, parts: int) -> int:
    """Every part of a task. The result is not 0 if any part's is not."""
    job = words(pool)
    if parts < 2 or exchange(pool + 8 * BUSY, 1):  # or another thread has the workers
        status = 0
        for part in range(parts):
            status |= call(task, arrays, part, parts)
        return status
    job[TASK], job[ARRAYS], job[PARTS], job[FLOAT_MODE] = task, arrays, parts, float_mode()
    job[STATUS], job[PENDING] = 0, parts
    exchange(pool + 8 * UNCLAIMED, parts - 1)
    for worker in range(parts - 1):
        line = pool + 8 * (WORKERS + worker * LINE)
        if read(line + 8 * ASLEEP) and exchange(line + 8 * ASLEEP, 0):
            c_api(pool, RELEASE, words(line)[ALARM])
    _run_part(pool, 0)
    for _ in range(parts - 1):
        part = _claim(pool)
        if part:
            _run_part(pool, part)
    idle = 0
    while read(pool + 8 * PENDING) and idle < _SPINS:
        pause()
        idle += 1
    if idle == _SPINS and fetch_add(pool + 8 * PENDING, _CALLER_SLEEPS):
        c_api(pool, ACQUIRE, job[FINISHED], 1)
    status = job[STATUS]
    exchange(pool + 8 * BUSY, 0)
    return int(status)


def launch(bound: int, arguments: int, count: int) -> int:
    """`run(task, arrays, parts)` for Python, whose other threads go on meanwhile."""
    pool, given = data(bound, 0), words(arguments)
    task, parts = c_api(pool, FROM_INT, given[0]), c_api(pool, FROM_INT, given[2])
    thread = c_api(pool, DROP_GIL)
    status = run(pool, task, given[1], parts)
    c_api(pool, TAKE_GIL, thread)
    return c_api(pool, NEW_INT, status)
