"""The lengths and shapes at which kernels change their ways."""

from ...core.call import Shape

# Vectors, warps, blocks and tiles have these sizes. A kernel's last one may be nearly full, full, or hold
# a single element, and many kernels choose another path where one more is needed.
TILES = tuple(2**k for k in range(3, 13))
AROUND_TILES = tuple(tile + step for tile in TILES for step in (-1, 0, 1))
# Past what int16 holds; and past uint16, and the 65,535 blocks of a grid's second axis. Their bits
# alternate, so that between them they leave a tail at every level of tiling.
LONG = (2**15 + 0b0101_0101_0101, 2**16 + 0b1010_1010_1011)
# The widths of real models, far from any power of two: heads, feature maps, tokens, channels and classes.
WIDTHS = (12, 24, 55, 77, 197, 768, 1000)
# By rank. No two axes are alike, so that a kernel which mixes them up gives other values.
RANKS: tuple[Shape, ...] = ((), (5,), (3, 5), (2, 3, 5), (3, 2, 5, 4), (2, 3, 5, 4, 7))
# Here every axis is alike, so that a transposed result still has the right shape.
CUBES: tuple[Shape, ...] = ((6, 6), (4, 4, 4))

# Kernels take their fastest path where every axis is a whole number of tiles.
ALIGNED = (64, 128)

# A whole operand's shape, and one that broadcasts to it: a scalar, a bias, a scale or a mask.
BROADCASTS: tuple[tuple[Shape, Shape], ...] = (
    ((67,), ()),
    ((67,), (1,)),
    *(((19, 37), small) for small in ((37,), (1, 37), (19, 1))),
    ((6, 6), (6,)),  # the lengths do not tell which axis is meant
    ((1, 7), (7,)),  # nor do the sizes tell that anything is broadcast
    ((0, 7), (7,)),  # the gradient is a sum of nothing
    *(((3, 5, 7), small) for small in ((7,), (5, 7), (5, 1), (3, 1, 1), (3, 1, 7), (3, 5, 1))),
    *(((2, 3, 5, 4), small) for small in ((1, 3, 1, 1), (2, 1, 1, 4))),
)
# Shapes of which each broadcasts against the other.
OUTER: tuple[tuple[Shape, Shape], ...] = (
    ((19, 1), (1, 37)),
    ((3, 1, 7), (5, 1)),
    ((1, 3, 1, 4, 1), (2, 1, 5, 1, 3)),
)
