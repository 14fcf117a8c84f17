"""A kernel takes any number of operands, of any width.

The simulator is chosen when Numba is imported, so this file also runs as a script, in a process of its own.
"""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from lastbit.core.compile.kernel import Kernel, Slot
from lastbit.core.targets import grid
from lastbit.core.targets.fold_plans import fold_in_registers
from lastbit.core.targets.select import machine
from lastbit.core.threads import set_threads
from lastbit.engine.indexing import programs
from lastbit.engine.indexing.calls import indexer_for
from lastbit.engine.indexing.reductions import Reduction, doubles

CPU = machine("cpu")
COUNTS = [9, 40, 300]
TYPES = ["u8", "i16", "f32", "f64", "i64"]


@pytest.fixture(autouse=True)
def three_threads():
    set_threads(3)
    yield
    set_threads(None)


def slots(count):
    return [Slot(TYPES[k % len(TYPES)]) for k in range(count)]


def weighted(records):
    """Each operand has its own weight, so that no two can change places unseen."""
    return sum(x[0].to("f64") * (k + 1) for k, x in enumerate(records))


def expected(arrays):
    return sum(x.astype(float) * (k + 1) for k, x in enumerate(arrays))


def mapping(count):
    return Kernel(
        f"map {count}",
        slots(count - 3),
        lambda *x: [[weighted(x)], [x[-1][0].to("u8")], [x[0][0].to("f32")]],
    )


def folding(count):
    return Kernel(f"fold {count}", [Slot("f64"), *slots(count - 1)], lambda t, *x: [[t[0] + weighted(x)]])


def operands(kinds, shape, mixed):
    """Contiguous; or in turn contiguous, transposed, backwards with gaps, and broadcast along two axes."""
    rng, found = np.random.default_rng(0), []
    for k, kind in enumerate(kinds):
        x = rng.integers(0, 100, shape).astype(kind.dtype)
        layouts = [x, np.asfortranarray(x), x.repeat(2, -1)[..., ::-2], x[..., :1], x[..., :1, :]]
        found.append(np.broadcast_to(layouts[k // 2 % 5], shape) if mixed else x)
    return found


def check_map(on, count, shape, mixed):
    kernel = mapping(count)
    inputs = operands(kernel.inputs, shape, mixed)
    outs = [on.put(np.zeros(shape, x.dtype, "F" if mixed else "C")) for x in kernel.outputs]
    on.map(kernel, list(map(on.put, inputs)), outs)
    np.testing.assert_equal(list(map(on.get, outs)), [expected(inputs), inputs[-1], inputs[0]])


def check_fold(on, count, shape):
    kernel, total = folding(count), on.put(np.ones(shape[1:]))
    inputs = operands(kernel.inputs[1:], shape, True)
    on.fold(kernel, total, list(map(on.put, inputs)))
    np.testing.assert_equal(on.get(total), 1 + expected(inputs).sum(0))


def check_look_up(on, count, shape):
    kernel = Kernel(f"look up {count}", slots(count - 2), lambda *x: [[weighted(x)]])
    table, *rest = operands(kernel.inputs, shape, True)
    indices, out = np.random.default_rng(1).integers(0, shape[0], shape), on.empty(shape, np.dtype(float))
    indexer_for(on, shape, on.put(indices), 0).look_up(
        kernel, [on.put(table)], list(map(on.put, rest)), out, True
    )
    np.testing.assert_equal(on.get(out), expected([np.take_along_axis(table, indices, 0), *rest]))


def check_wide(on, fields):
    kernel = Kernel(
        f"ends of {fields}", [Slot("u8", fields), Slot("u8")], lambda x, y: [[x[0] + x[-1] + y[0]]]
    )
    x, y = (np.random.default_rng(0).integers(0, 80, s, np.uint8) for s in ((150, fields), 75))
    out = on.empty((75,), y.dtype)
    on.map(kernel, [on.put(x.view(f"V{fields}")[::2, 0]), on.put(y)], [out])
    np.testing.assert_equal(on.get(out), x[::2, 0] + x[::2, -1] + y)


@pytest.mark.parametrize("count", COUNTS)
def test_map(count):
    for shape in ((3, 5), (67, 301)):
        for mixed in (False, True):
            check_map(CPU, count, shape, mixed)


@pytest.mark.parametrize("count", COUNTS)
def test_fold(count):
    check_fold(CPU, count, (3, 37, 131))


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("shape", [(5, 3000), (600, 37)])
def test_fold_in_registers(count, shape):
    step, merge = folding(count), Kernel("add", [Slot("f64")] * 2, lambda a, b: [[a[0] + b[0]]])
    inputs = operands(step.inputs[1:], shape, False)
    inputs[1] = np.broadcast_to(inputs[1][:, :1], shape)
    axis = int(np.argmax(shape))
    inputs = [x if axis else x.T for x in inputs]
    totals = fold_in_registers(
        machine("cpu"), step, merge, inputs, inputs[0].shape, [x.strides for x in inputs], 1
    )
    np.testing.assert_equal(totals.sum(0), expected(inputs).sum(1))


@pytest.mark.parametrize("count", COUNTS)
def test_look_up(count):
    check_look_up(CPU, count, (37, 41))


def test_an_element_wider_than_the_usual_buffer():
    check_wide(CPU, 300)  # a vector of 64 such elements is 19,200 bytes


def test_wide_totals_in_windows():
    """Threads split the slots here, and send each other's updates to spare cells of 160 bytes."""
    count, length, one = 20, 2**16, Slot("f64")
    reduction = Reduction(
        "wide totals",
        doubles(0) * count,
        [one] * count,
        lambda *x: [y[0] for y in x],
        lambda a, b: [x + y for x, y in zip(a, b, strict=True)],
        [],
        lambda total: [[weighted([[x] for x in total])]],
    )
    values, out = operands([one] * count, (1, length), False), np.empty((1, length))
    indices = np.random.default_rng(1).integers(0, length, out.shape)
    indexer_for(CPU, out.shape, indices, 1).reduce(reduction, values, [], [out], True)
    np.testing.assert_equal(out[0], np.bincount(indices[0], expected(values)[0], length))


def test_a_small_stack_is_enough():
    check_map(CPU, 300, (3, 5), True)  # compiled here, on the main thread's stack
    passed, before = [], threading.stack_size(2**19)
    try:
        thread = threading.Thread(target=lambda: passed.append(check_map(CPU, 300, (9, 33), True)))
        thread.start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert passed


def simulate():
    on = machine("cuda")
    for count in COUNTS:
        check_map(on, count, (3, 3), False)
        check_map(on, count, (3, 3), True)
        check_fold(on, count, (2, 2, 3))
        check_look_up(on, count, (3, 2))
    check_wide(on, 300)


def test_in_the_simulator():
    pytest.importorskip("numba_cuda")
    environment = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("count", COUNTS)
def test_the_ptx_links(count):
    pytest.importorskip("numba_cuda")
    from lastbit.core.targets.ptx import cubin, ptx

    kernel = mapping(count)
    for program in (
        grid.packed(kernel),
        grid.strided(kernel, 2),
        grid.folding(folding(count), 2),
        programs.looking_up(kernel, 1, "i64"),
    ):
        assert cubin(program, (9, 0)).startswith(b"\x7fELF")
        assert 8 * ptx(program, (9, 0)).count(".param .u64") <= 4096


if __name__ == "__main__":
    simulate()
