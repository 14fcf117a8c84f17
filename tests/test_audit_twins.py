"""Each planted fault is blamed on its operator and module, and on no other."""

import lastbit
import pytest

pytest.importorskip("torch")
from planted_model import FAULTS, Planted, built


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_blamed_where_it_is(name):
    func, number, kernel, module, mode = FAULTS[name]
    model, args = built()
    with Planted(func, number, kernel), lastbit.audit() as run:
        model(*args).backward()
    assert [(r.op, r.name, r.mode, r.verdict) for r in run.results if r.verdict != "pass"] == [
        (func.__name__, module, mode, "fail")
    ]
