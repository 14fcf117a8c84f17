"""The tables of int64 words that Python fills and the compiled launchers read."""

# The launchers call these functions of Python's C API, which is the same on every system.
C_API = (
    "PyBytes_FromStringAndSize",
    "PyDict_GetItemWithError",
    "PyErr_Occurred",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyLong_AsLongLong",
    "PyLong_AsLongLongAndOverflow",
    "PyLong_FromLongLong",
    "PyObject_Vectorcall",
    "PyThread_acquire_lock",
    "PyThread_release_lock",
    "PyTuple_New",
    "Py_DecRef",
    "Py_IncRef",
)
# The pool's state begins with their addresses.
(
    NEW_BYTES,
    LOOK_UP,
    FAILED,
    TAKE_GIL,
    DROP_GIL,
    FROM_INT,
    FROM_SHORT_INT,
    NEW_INT,
    CALL,
    ACQUIRE,
    RELEASE,
    NEW_TUPLE,
    DECREF,
    INCREF,
) = range(len(C_API))

LINE = 8  # words in a cache line
# One job at a time. `UNCLAIMED` counts the parts that no thread has begun, and `PENDING` those not finished.
UNCLAIMED, TASK, ARRAYS, PARTS, FLOAT_MODE, STATUS, PENDING, BUSY = range(2 * LINE, 3 * LINE)
FINISHED = 3 * LINE  # the lock on which the caller sleeps
# From here on each worker has a line of its own.
WORKERS = 4 * LINE
ASLEEP, ALARM, POOL = range(3)

# A recording is (plan, makers, what it keeps alive). A maker is (function, *arguments), and makes one array.
# The plan begins with these words. `RESULTS` is 0 if the call gives one array, and not a tuple.
RESULTS, LAUNCHES, LONG, PLAN_HEAD = range(4)
# Then come, for each maker, the operand that it is given in place of its arguments, or -1;
# for each result, its maker; and for each launch, its task, parts and number of arrays.
# Each array is then a base, an offset, a rank, a shape and strides. The bases are numbered from these:
ABSOLUTE, FIRST_GIVEN, FIRST_MADE = 0, 1, 17
MOST_GIVEN, MOST_MADE, MOST_ARRAYS = FIRST_MADE - FIRST_GIVEN, 32, 64
