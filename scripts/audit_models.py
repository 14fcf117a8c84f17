"""Audits three pretrained models, and times each audit beside one float64 run. Needs transformers and timm.

python scripts/audit_models.py [NAME...]
"""

import copy
import sys
from collections import Counter
from collections.abc import Callable
from time import perf_counter
from typing import Any

import lastbit
import torch

GPT, LLAMA, RESNET = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "timm/resnet18.a1_in1k"
TEXT = "A kernel that is fast and slightly wrong passes its tests, and ships before anyone asks why. "


def loaded(name: str) -> tuple[Any, list[Any]]:
    """The model, with a small input and a larger one."""
    if name == RESNET:
        import timm

        return timm.create_model(f"hf-hub:{name}", pretrained=True).eval(), [
            torch.randn(n, 3, 224, 224) for n in (1, 16)
        ]
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(name)(TEXT * 40, return_tensors="pt").input_ids
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval(), [
        ids[:, :128],
        ids[:, :512],
    ]


@torch.no_grad()
def forward(model: Any, x: Any) -> list[Any]:
    y = model(x)
    return [getattr(y, "logits", y)]


def step(model: Any, ids: Any) -> list[Any]:
    model.train()(ids, labels=ids).loss.backward()
    torch.optim.AdamW(model.parameters()).step()
    return list(model.parameters())


def timed(work: Callable[..., Any], model: Any, x: Any, dtype: Any, audited: bool) -> tuple[float, Any, Any]:
    model, x = copy.deepcopy(model).to(dtype), x.to(dtype) if x.is_floating_point() else x
    torch.manual_seed(0)
    start, run = perf_counter(), None
    if audited:
        with lastbit.audit() as run:
            found = work(model, x)
    else:
        found = work(model, x)
    return perf_counter() - start, [*found, torch.get_rng_state()], run


def measure(name: str, work: Callable[..., Any], model: Any, x: Any) -> None:
    wide = min(timed(work, model, x, torch.float64, False)[0] for _ in range(2))
    for dtype in (torch.float32, torch.bfloat16):
        plain = timed(work, model, x, dtype, False)[1]
        seconds, found, run = min(
            (timed(work, model, x, dtype, True) for _ in range(2)), key=lambda own: own[0]
        )
        judged, calls = (sum(getattr(r.audit, key) for r in run.results) for key in ("judged", "calls"))
        print(
            f"{name} {work.__name__} {list(x.shape)} {dtype}:",
            f"{seconds:.2f} s, {seconds / wide:.1f} times float64;",
            f"{judged} of {calls} calls judged; same bits: {all(map(torch.equal, plain, found))};",
            dict(Counter(f"{r.op} {r.verdict}" for r in run.results if r.verdict != "pass")),
            flush=True,
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    for name in sys.argv[1:] or (GPT, LLAMA, RESNET):
        model, inputs = loaded(name)
        for x in inputs:
            measure(name, forward, model, x)
        if name == GPT:
            measure(name, step, model, inputs[1])
