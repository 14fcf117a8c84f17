"""Which answers of a sort are right where elements are equal, or nearly so."""

import itertools

import numpy as np
import pytest
from lastbit.core.formats import F32
from lastbit.oracles.graph import derivatives, nodes
from lastbit.oracles.graph.allowance.examiner import Examiner
from lastbit.oracles.graph.fronts.sorting import ranked

ROW = np.float32([2, 5, 2, 1, 2])
X, Y = (nodes.argument(k, (5,), F32) for k in range(2))
PICKS = list(itertools.product(range(5), repeat=3))


def passing(root, arrays, output_of):
    """Those picks of three places whose outputs pass."""
    examiner = Examiner([root], arrays, ())
    return {own for own in PICKS if not examiner.judge(0, output_of(list(own))).failures}


TOP_THREE = {(1, *rest) for rest in itertools.permutations([0, 2, 4], 2)}


@pytest.mark.parametrize(
    ("order", "right"),
    [
        ("stable", {(1, 0, 2)}),
        ("sorted", TOP_THREE),
        ("unsorted", {each for own in TOP_THREE for each in itertools.permutations(own)}),
    ],
)
def test_places_must_hold_the_right_values_and_differ(order, right):
    assert passing(ranked(X, 0, range(3), True, order)[1], [ROW], np.array) == right


def test_within_their_errors_unequal_values_may_change_places():
    row = ROW + np.float32([0, 0, 2**-22, 0, -(2**-23)])
    assert passing(ranked(X, 0, range(3), True)[1], [row], np.array) == {(1, 2, 0)}
    assert passing(ranked(nodes.apply("exp", X), 0, range(3), True)[1], [row], np.array) == TOP_THREE


def test_an_argmax_may_be_any_of_three_rivals_but_nothing_between():
    examiner = Examiner([nodes.argmax(nodes.apply("exp", X), 0)], [np.float32([2, 1, 2, 1, 2])], ())
    assert [k for k in range(-1, 6) if not examiner.judge(0, np.array([k])).failures] == [0, 2, 4]


def test_a_gradient_goes_to_one_right_choice():
    g = np.float32([1, 10, 100])
    (root,) = derivatives.vjp([ranked(X, 0, range(3), True)[0]], [nodes.constant(g)], [X])
    assert passing(root, [ROW], lambda own: np.bincount(own, g, 5).astype(np.float32)) == TOP_THREE


def test_a_further_step_may_use_any_rival_but_no_other():
    other = np.float32([1, 50, 2, 90, 3])
    root = nodes.gather(Y, ranked(X, 0, range(3), True)[1], 0)
    assert passing(root, [ROW, other], other.__getitem__) == {
        (1, *rest) for rest in itertools.product([0, 2, 4], repeat=2)
    }
