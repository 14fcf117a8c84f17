"""The tables of int64 words that Python fills and the CPU's compiled loops read.

They stand apart from the loops so that filling one does not import Numba's compiler.
"""

# `walk` is given these arrays: the kernel's description, its uniforms, the inputs, the outputs, and
# a workspace if the description asks for one.
FIRST_OPERAND = 2
# A description holds these words. Each operand's element size follows, from SIZES on.
KERNEL, WIDTH, INPUTS, OPERANDS, FOLDS, BUFFER, HEAP, SIZES = range(8)
MAX_AXES = 66  # NumPy's 64, and two to spare
CACHE_LINE = 64
_BUFFER_BYTES = 2**14
_STACK_OPERANDS = 8


def ceil_div(length: int, unit: int) -> int:
    return -(-length // unit)


def whole_lines(size: int) -> int:
    """`size` bytes, rounded up to whole cache lines."""
    return ceil_div(size, CACHE_LINE) * CACHE_LINE


def buffer_bytes(operands: int, vector: int) -> int:
    """The size of each operand's buffer, which must hold at least the widest `vector`, given in bytes.

    Many operands get smaller buffers, so that together they still fit the cache.
    """
    share = _BUFFER_BYTES * _STACK_OPERANDS // max(operands, _STACK_OPERANDS)
    return whole_lines(max(share, _BUFFER_BYTES // 16, vector))


def workspace_bytes(operands: int, buffer: int) -> int:
    """What one thread of `walk` needs: the buffers, a row for each axis, and three tables of addresses."""
    return whole_lines(operands * buffer + 8 * (1 + operands) * (MAX_AXES + 3))


# A workspace up to this size lies on the thread's stack, which saves a small call an allocation.
STACK_BYTES = workspace_bytes(_STACK_OPERANDS, _BUFFER_BYTES)

# The plan of a vector fold holds these words. From FOLD_OPERANDS on come every operand's
# strides across the folded axis, then those along it; then for each outer axis its length and every
# operand's stride. The totals are the first operand.
FOLD_AXES, FOLD_COUNT, FOLD_TILE, FOLD_LENGTH, FOLD_CHUNK, FOLD_BLOCK, FOLD_OPERANDS = range(7)
FOLD_WIDTH = 16  # lanes; the same on every CPU, so that the terms are added in the same order everywhere
