"""Convolutions and pools of every geometry, against their definitions as loops."""

import numpy as np
import pytest
from lastbit.core.formats import F32, F64
from lastbit.oracles.graph import boxes, derivatives, nodes
from lastbit.oracles.graph.fronts.windows import Slide, convolve, windows
from lastbit.oracles.graph.plain import Plain


def geometry(rng, rank):
    """Strides, paddings that may cut, and both dilations."""
    slides = [Slide(*rng.integers([1, -1, -1, 1, 1], [4, 4, 4, 3, 4]).tolist()) for _ in range(rank)]
    return slides, rng.integers(5, 9, rank).tolist(), rng.integers(1, 4, rank).tolist()


def reads(slide, length, size):
    """Whether tap t of window p reads place i, as [t, p, i]."""
    end = (length - 1) * slide.input_dilation + slide.high - (size - 1) * slide.dilation
    starts = np.arange(-slide.low, end + 1, slide.stride)
    at = starts + np.arange(size)[:, None] * slide.dilation
    return 1.0 * (at[..., None] == np.arange(length) * slide.input_dilation)


def assert_parts_equal(node, arrays, expected, rng):
    np.testing.assert_allclose(Plain(arrays)(node), expected, 1e-12, 1e-12, strict=True)
    for _ in range(3 if node.size else 0):
        box = tuple(range(low, high + 1) for low, high in (sorted(rng.integers(0, n, 2)) for n in node.shape))
        np.testing.assert_allclose(Plain(arrays)(node, box), boxes.cut(expected, box), 1e-12, 1e-12)


@pytest.mark.parametrize("seed", range(40))
def test_a_convolution_and_its_gradients(seed):
    rng = np.random.default_rng(seed)
    slides, lengths, sizes = geometry(rng, 2)
    x, w = rng.normal(size=(2, 2, 2, *lengths)), rng.normal(size=(2, 3, 2, *sizes))  # in two groups
    arrays = [x.reshape(2, 4, *lengths), w.reshape(6, 2, *sizes)]
    inputs = [nodes.argument(k, own.shape, F64) for k, own in enumerate(arrays)]
    y, marks = convolve(*inputs, slides, 2, F64), list(map(reads, slides, lengths, sizes))
    g = rng.normal(size=(2, 2, 3, *(own.shape[1] for own in marks)))
    expected = [
        np.einsum(f"spi,tqj,{rest}", *marks, *operands, optimize="greedy")
        for rest, operands in [
            ("ngcij,gocst->ngopq", (x, w)),
            ("ngopq,gocst->ngcij", (g, w)),
            ("ngopq,ngcij->gocst", (g, x)),
        ]
    ]
    found = [y, *derivatives.vjp([y], [nodes.constant(g.reshape(y.shape))], inputs)]
    for node, own in zip(found, expected, strict=True):
        assert_parts_equal(node, arrays, own.reshape(node.shape), rng)


@pytest.mark.parametrize("seed", range(40))
def test_windows_and_their_gradient(seed):
    rng = np.random.default_rng(seed)
    (slide,), (length,), (size,) = geometry(rng, 1)
    x, own, marks = (
        rng.normal(size=(2, length)),
        nodes.argument(0, (2, length), F64),
        reads(slide, length, size),
    )
    y = windows(own, [size], [slide], -7)
    assert_parts_equal(y, [x], np.einsum("tpi,ni->ntp", marks, x + 7) - 7, rng)
    (found,) = derivatives.vjp([y], [nodes.constant(g := rng.normal(size=y.shape))], [own])
    assert_parts_equal(found, [x], np.einsum("tpi,ntp->ni", marks, g), rng)


def terms_of(root):
    return [node.args[0].shape[-1] for node in nodes.ordered([root]) if node.op == "matmul"]


def test_the_zeros_of_a_dilated_input_are_no_terms():
    x, w = nodes.argument(0, (1, 8, 16, 16), F32), nodes.argument(1, (8, 8, 4, 4), F32)
    assert terms_of(convolve(x, w, [Slide(1, 2, 2, 1, 2)] * 2, 1, F32)) == [8 * 2 * 2]


def test_a_tile_of_a_convolution_reads_only_its_own_part_of_one_image():
    x, w = nodes.argument(0, (8, 64, 56, 56), F32), nodes.argument(1, (64, 64, 3, 3), F32)
    y = convolve(x, w, [Slide(1, 1, 1)] * 2, 1, F32)
    assert len(nodes.ordered([y])) < 30
    needed = boxes.needed({y: (range(3, 4), range(64), range(10, 12), range(56))})
    assert needed[x] == (range(3, 4), range(64), range(9, 13), range(56))


def test_a_run_across_two_rows_is_split_at_their_border():
    flat = nodes.reshape(nodes.argument(0, (4, 3, 100), F32), (4, 300))
    parts = boxes.split_for_reshape(flat, (range(4), range(95, 105)), 0)
    assert [own for _, own in parts] == [range(95, 100), range(100, 105)]
