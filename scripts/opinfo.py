"""PyTorch's operators on their own test samples, each as the kernel and as its reference.

It exits with 1 if a failure is not among the known faults.
Needs `expecttest`, which PyTorch's table of samples imports.
"""

import argparse
import json
import re
import sys
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import lastbit
import torch
from lastbit.core.errors import InputError
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))

from pytorch_faults import FAULTS

OUTCOMES = ("crashed", "fail", "inconclusive", "pass", "refused")  # a sample has the first that applies
# These return memory that nothing has written.
UNSET = re.compile("empty|resize_")


def samples_of(op, dtype, most):
    """Those with a tensor, spread evenly if there are too many. They need a gradient if the op has one."""
    torch.manual_seed(0)
    derived = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    found = [
        (k, (x.input, *x.args), x.kwargs)
        for k, x in enumerate(op.sample_inputs("cpu", dtype, requires_grad=derived))
        if any(map(torch.is_tensor, tree_leaves((x.input, x.args, x.kwargs))))
    ]
    return (
        found if len(found) <= most else [found[(2 * k + 1) * len(found) // (2 * most)] for k in range(most)]
    )


def outcome_of(op, args, kwargs):
    """With the reason, for any but a pass."""

    def function(*args, **kwargs):
        return op.op(*args, **kwargs)

    try:
        results = lastbit.check(impl=function, like=function, args=args, kwargs=kwargs, inputs="given")
    except InputError as error:
        return "refused", str(error)
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {error}"
    verdicts = {x.verdict if x.verdict in OUTCOMES else "crashed" for x in results}
    reasons = [
        f"{x.output} {x.verdict} {x.max_share or 0:.3g} {' '.join(x.passes_with)} {(x.message or '')[-200:]}"
        + (f" got {x.worst.got.text} for {x.worst.exact.text}" if x.worst else "")
        for x in results
        if x.verdict != "pass"
    ]
    return min(verdicts, key=OUTCOMES.index), "; ".join(reasons)


def records(pattern, dtypes, most):
    for op in op_db:
        if not re.fullmatch(pattern, op.full_name) or UNSET.search(op.name):
            continue
        for name in dtypes:
            if (dtype := getattr(torch, name)) in op.supported_dtypes("cpu"):
                for k, args, kwargs in samples_of(op, dtype, most):
                    outcome, why = outcome_of(op, args, kwargs)
                    yield {"op": op.full_name, "dtype": name, "sample": k, "outcome": outcome, "why": why}


def summary(found):
    print("| dtype | operators traced | refused | samples traced |", " | ".join(reversed(OUTCOMES)), "|")
    for dtype in dict.fromkeys(x["dtype"] for x in found):
        own = [x for x in found if x["dtype"] == dtype]
        counts, traced = (
            Counter(x["outcome"] for x in own),
            {x["op"] for x in own if x["outcome"] != "refused"},
        )
        row = [dtype, len(traced), len({x["op"] for x in own} - traced), len(own) - counts["refused"]]
        print("|", " | ".join(map(str, row + [counts[name] for name in reversed(OUTCOMES)])), "|")


def unexplained(found):
    """Lists the failures by the fault that the operator is known to have in 16 bits."""
    failed = defaultdict(Counter)
    for x in found:
        if x["outcome"] in ("crashed", "fail"):
            known = x["outcome"] == "fail" and x["dtype"].endswith("16")
            names = [fault.name for fault in FAULTS if known and re.fullmatch(fault.operators, x["op"])]
            failed[", or ".join(names) or "UNEXPLAINED"][x["op"]] += 1
    for name, counts in failed.items():
        print(f"{name}:", ", ".join(f"{op} {n}" for op, n in counts.items()))
    return "UNEXPLAINED" in failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", default=".*", help="a pattern for the names")
    parser.add_argument("--dtype", nargs="+", default=["float32", "bfloat16", "float16"])
    parser.add_argument("--most", type=int, default=10**6, help="samples for each operator and dtype")
    parser.add_argument("--log", default="/dev/null", help="gets a line of JSON for each sample")
    options, found = parser.parse_args(), []
    warnings.simplefilter("ignore")
    with open(options.log, "w", buffering=1) as log:
        for record in records(options.op, options.dtype, options.most):
            found.append(record)
            print(json.dumps(record), file=log)
    summary(found)
    sys.exit(unexplained(found))


if __name__ == "__main__":
    main()
