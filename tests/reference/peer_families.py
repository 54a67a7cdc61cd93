"""The peers of the other families: the tuned peer attending both ways, and Decider's own engine.

decider-ai 1.10.0 must be on the import path; its wheel will do. Both peers get flash-linear-attention's delta rule.
"""

import argparse
from typing import Any

import torch

from jobs import read_lines
from peer_tuned import TUNING_LENGTH, forward, load_tuned
from timing import Bench, random_ids


def add_both_ways(bench: Bench, model: Any, arguments: argparse.Namespace) -> None:
    for module in model.modules():
        if hasattr(module, "is_causal"):
            module.is_causal = False
    forward(model, random_ids((1, TUNING_LENGTH), bench.device), [TUNING_LENGTH])()
    bench.say("compiled the layers")
    for length in arguments.lengths:
        with bench.attempt(f"both ways {length}"):
            call = forward(model, random_ids((1, length), bench.device), [length])
            bench.add(f"both ways {length}", bench.graph(call))


def add_decider(bench: Bench, tuned: Any, arguments: argparse.Namespace) -> None:
    """Times both of its ways through the first job: a graph over all the rows, and the state once without graphs.

    The graph has the job's exact shape, which is better than the server's buckets. Tokenizing is not timed.
    """
    from decider.engine_v2 import EngineV2
    from decider.model import DecisionModel
    from decider.prompt_fast import build_rows

    model = DecisionModel(str(arguments.model), grad_ckpt=False)
    model.lm.model.load_state_dict(tuned.state_dict(), assign=True)  # so that the card holds the weights once
    model.lm.tie_weights()
    engine = EngineV2(device=bench.device, model=model.to(bench.device).eval())
    job = read_lines(arguments.jobs)[0]
    rows = [
        [(question["instructions"], [f"{key}: {text}" for key, text in question["criteria"].items()])]
        for question in job["questions"].values()
    ]
    items, state_tokens = build_rows(engine.tok, job["state"], rows)
    lengths = [len(item["ids"]) for item in items]
    engine.t_buckets = [max(lengths)]
    bench.facts["decider"] = {"state_tokens": state_tokens, "prompt_tokens": lengths}
    for case, score in {"decider shared": engine.score_shared, "decider graph": engine.score_items}.items():
        with bench.attempt(case):
            bench.add(case, lambda score=score: score(items))  # type: ignore[misc]
    bench.facts["decider"]["graphs"] = len(engine.graphs)


def prepare(bench: Bench, arguments: argparse.Namespace) -> None:
    model = load_tuned(bench, arguments)
    add_both_ways(bench, model, arguments)
    torch.cuda.empty_cache()
    with bench.attempt("decider"):
        add_decider(bench, model, arguments)
