"""The compiled side of `recording`. Python objects are int64 addresses here, as in a C extension.

Both entry points are bound to the pool's state, the table of number types, the recordings by subject, `None`,
`np.ndarray` and `int`. Their arguments are a subject, a tuple of operands, and `out` or `None`.
"""

from typing import Any

from ..compile.memory import (
    ITEMS,
    OBJECT,
    copy_bytes,
    data,
    dtype_and_flags,
    element_size,
    helper,
    inlined,
    item,
    rank,
    scratch,
    shape,
    strides,
    words,
)
from .fork_join import c_api, run
from .tables import (
    ABSOLUTE,
    CALL,
    DECREF,
    DROP_GIL,
    FAILED,
    FIRST_GIVEN,
    FIRST_MADE,
    FROM_SHORT_INT,
    INCREF,
    LAUNCHES,
    LONG,
    LOOK_UP,
    MOST_ARRAYS,
    MOST_GIVEN,
    MOST_MADE,
    NEW_BYTES,
    NEW_TUPLE,
    PLAN_HEAD,
    RESULTS,
    TAKE_GIL,
)

_NUMBERS, _RECORDINGS, _NONE, _NDARRAY, _INT = range(1, 6)
_KEY_BYTES = 8 * MOST_GIVEN * (4 + 2 * 64)
_GIVEN_BYTES, _MADE_BYTES, _BASES_BYTES = 8 * MOST_GIVEN, 8 * MOST_MADE, 8 * (FIRST_MADE + MOST_MADE)
_ITEMS_BYTES, _HEADERS_BYTES = 8 * MOST_ARRAYS, 32 * MOST_ARRAYS
_ALIGNED, _WRITEABLE = 0x100, 0x400  # NumPy's flags


@inlined
def _type(x: int) -> int:
    found: int = words(x + OBJECT)[-1]
    return found


@inlined
def _length(items: int) -> int:
    found: int = words(items + OBJECT)[0]
    return found


@inlined
def _extent(given: int, k: int) -> tuple[int, int]:
    """The addresses between which array `k` lies."""
    low = high = data(given, k)
    for axis in range(rank(given, k)):
        reach = strides(given, k)[axis] * (shape(given, k)[axis] - 1)
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high + element_size(given, k)


@helper
def _key(bound: int, arguments: int, given: int) -> int:
    """All that a recording depends on, as new bytes; or 0 if the call can have none.

    That is each array's dtype and layout, which arrays begin at one address, and each number's bits.
    `given` is filled with the operands and `out`, as a tuple would be.
    """
    pool, operands, out = data(bound, 0), words(arguments)[1], words(arguments)[2]
    count, array = _length(operands), item(bound, _NDARRAY)
    if count >= MOST_GIVEN or (out != item(bound, _NONE) and _type(out) != array):
        return 0
    start = scratch(_KEY_BYTES)
    key: Any = words(start)
    n = 0
    for k in range(count + 1):
        words(given + ITEMS)[k] = x = item(operands, k) if k < count else out
        key[n] = _type(x)
        if _type(x) == array:
            dtype, flags = dtype_and_flags(given, k)
            same = k
            for other in range(k):
                if _type(item(given, other)) != array:
                    continue
                if data(given, other) == data(given, k):
                    same = min(same, other)
                elif k == count:
                    (a, b), (c, d) = _extent(given, other), _extent(given, k)
                    if a < d and c < b:
                        return 0
            axes = rank(given, k)
            key[n], key[n + 1] = (
                dtype,
                axes << 32 | same << 16 | flags & (_ALIGNED | _WRITEABLE * (k == count)),
            )
            for axis in range(axes):
                key[n + 2 + 2 * axis], key[n + 3 + 2 * axis] = shape(given, k)[axis], strides(given, k)[axis]
            n += 2 + 2 * axes
        elif x == item(bound, _NONE):
            n += 1
        elif _type(x) == item(bound, _INT):
            key[n + 2] = 0
            key[n + 1] = c_api(pool, FROM_SHORT_INT, x, start + 8 * (n + 2))
            if key[n + 2]:  # it overflowed
                return 0
            n += 2
        else:
            numbers, size = words(data(bound, _NUMBERS)), 0
            for row in range(shape(bound, _NUMBERS)[0]):
                if numbers[2 * row] == _type(x):
                    size = numbers[2 * row + 1]
            if not size:
                return 0
            key[n + 1] = key[n + 2] = 0
            copy_bytes(start + 8 * (n + 1), x + OBJECT, size)
            n += 3
    return c_api(pool, NEW_BYTES, start, 8 * n)


@inlined
def _nothing(bound: int) -> int:
    """`None`, or the null that raises if Python has an error waiting."""
    if c_api(data(bound, 0), FAILED):
        return 0
    c_api(data(bound, 0), INCREF, item(bound, _NONE))
    return item(bound, _NONE)


def key_of(bound: int, arguments: int, count: int) -> int:
    return _key(bound, arguments, scratch(_GIVEN_BYTES) - ITEMS) or _nothing(bound)


@helper
def _launch_all(pool: int, start: int, launches: int, bases: Any) -> int:
    """A task reads only its arrays' headers, so those are made here without any object around them."""
    plan, items, headers = words(start), scratch(_ITEMS_BYTES), scratch(_HEADERS_BYTES)
    at = 0
    for _ in range(launches):
        task, parts, count = plan[at], plan[at + 1], plan[at + 2]
        at += 3
        for k in range(count):
            header, axes = words(headers + 32 * k), plan[at + 2]
            header[0], header[1] = bases[plan[at]] + plan[at + 1], axes
            header[2], header[3] = start + 8 * (at + 3), start + 8 * (at + 3 + axes)
            words(items)[k] = headers + 32 * k - OBJECT
            at += 3 + 2 * axes
        if run(pool, task, items - ITEMS, parts):
            return 1
    return 0


@helper
def _play(bound: int, recording: int, given: int, count: int) -> int:
    """The results, or 0. The operands are the first `count` of `given`, and `out` follows."""
    pool, plan, makers = data(bound, 0), words(data(recording, 0)), item(recording, 1)
    bases, made = words(scratch(_BASES_BYTES)), scratch(_MADE_BYTES) - ITEMS
    bases[ABSOLUTE] = 0
    for k in range(count + 1):
        if _type(item(given, k)) == item(bound, _NDARRAY):
            bases[FIRST_GIVEN + k] = data(given, k)
    n = 0
    while n < _length(makers):
        maker, source = item(makers, n), plan[PLAN_HEAD + n]
        first = maker + ITEMS + 8 if source < 0 else given + ITEMS + 8 * source
        words(made + ITEMS)[n] = c_api(pool, CALL, item(maker, 0), first, max(_length(maker) - 1, 1))
        if not item(made, n):
            break
        bases[FIRST_MADE + n] = data(made, n)
        n += 1
    answer = 0
    if n == _length(makers):
        results = PLAN_HEAD + n
        thread = c_api(pool, DROP_GIL) if plan[LONG] else 0
        failed = _launch_all(
            pool, data(recording, 0) + 8 * (results + max(plan[RESULTS], 1)), plan[LAUNCHES], bases
        )
        if plan[LONG]:
            c_api(pool, TAKE_GIL, thread)
        if not failed and plan[RESULTS]:
            answer = c_api(pool, NEW_TUPLE, plan[RESULTS])
            for k in range(plan[RESULTS] if answer else 0):
                words(answer + ITEMS)[k] = item(made, plan[results + k])
                c_api(pool, INCREF, item(answer, k))
        elif not failed:
            answer = item(given, count) if plan[results] < 0 else item(made, plan[results])
            c_api(pool, INCREF, answer)
    for k in range(n):
        c_api(pool, DECREF, item(made, k))
    return answer


def repeat(bound: int, arguments: int, count: int) -> int:
    pool, given = data(bound, 0), scratch(_GIVEN_BYTES) - ITEMS
    recordings = c_api(pool, LOOK_UP, item(bound, _RECORDINGS), words(arguments)[0])
    key = _key(bound, arguments, given) if recordings else 0
    if not key:
        return _nothing(bound)
    recording = c_api(pool, LOOK_UP, recordings, key)
    c_api(pool, DECREF, key)
    if not recording:
        return _nothing(bound)
    c_api(pool, INCREF, recording)  # another thread may drop it from the table
    answer = _play(bound, recording, given, _length(words(arguments)[1]))
    c_api(pool, DECREF, recording)
    return answer or _nothing(bound)
