import os
from functools import cache

import pytest
from hypothesis import HealthCheck, settings
from lastbit.checks.isolation.garbage import collect_seldom

# The suite runs in several processes, and threads that spin while they wait would starve the others.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
collect_seldom()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=1, help="how many seeds each twin is checked on")
    parser.addoption("--skipped", action="store_true", help="run only the tests that the last run skipped")


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("skipped") and hasattr(config, "cache"):
        config.cache.set("skipped", [report.nodeid for report in terminalreporter.stats.get("skipped", [])])


def pytest_collection_modifyitems(config, items):
    if config.getoption("skipped"):
        names = set(config.cache.get("skipped", []))  # of tests, and of whole files
        items[:] = [item for item in items if {item.nodeid, item.nodeid.partition("::")[0]} & names]


@pytest.fixture(scope="module")
def references_remembered():
    """A module's checks against one mpmath definition share its values. It must depend on nothing else."""
    from lastbit.checks import reference

    answers = {}

    class Remembering(reference.Calculus):
        def __init__(self, function):
            super().__init__(function)
            # A lambda in a test is a new function for each set of parameters, with the same code.
            plain = not (function.__closure__ or function.__defaults__ or function.__kwdefaults__)
            self.known = answers.setdefault(
                (function.__module__, function.__code__) if plain else function, {}
            )

        def solve(self, questions):
            if new := [question for question in questions if question not in self.known]:
                self.known.update(zip(new, super().solve(new), strict=True))
            return [self.known[question] for question in questions]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reference, "Calculus", Remembering)
        yield


@cache
def missing_gpu():
    from lastbit.core.errors import InputError
    from lastbit.core.targets.select import machine

    try:
        machine("cuda")
    except InputError as error:
        return str(error)
    return "the simulator is no GPU" if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1" else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := missing_gpu()):
        if os.environ.get("LASTBIT_NEED_GPU"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
