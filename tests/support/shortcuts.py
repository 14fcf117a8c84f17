"""Short ways into the pipeline, for tests of ops that have one result for each check."""

import numpy as np
from lastbit.checks.driver import drive
from lastbit.checks.job import Given, Job
from lastbit.checks.standards import judge_for
from lastbit.core.call import Call
from lastbit.core.ops import SIGNATURES


def run_check(impl, check, settings):
    (result,) = drive([Job(impl, check, settings)])
    return result


def check_calls(impl, check, settings, calls):
    (result,) = drive([Job(impl, check, settings, list(map(Given, calls)))])
    return result


def judge_of(impl, check, settings):
    job = Job(impl, check, settings)
    return judge_for(job, *job.outputs)


def make_call(op, fmt, mode, inputs, params, tangents=(), grad=None):
    """From lists or arrays. One number fills a tangent or the gradient."""
    signature = SIGNATURES[op]
    params = signature.read_params(params)
    dtypes = [x.format(fmt, params).dtype for x in signature.inputs]
    inputs = tuple(map(np.asarray, inputs, dtypes))
    if mode == "vjp":
        (due,) = signature.due(Call(op, fmt, "forward", inputs, params))
        return Call(op, fmt, mode, inputs, params, grads=(np.full(due.shape, grad, due.fmt.dtype),))
    directions = [
        None if t is None else np.full(x.shape, t, x.dtype)
        for x, t in zip(inputs, tangents or (), strict=False)
    ]
    return Call(op, fmt, mode, inputs, params, tuple(directions) if mode == "jvp" else ())
