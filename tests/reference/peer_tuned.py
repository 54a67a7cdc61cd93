"""The tuned peer: Transformers' language model made as fast as published parts allow.

It has flash-linear-attention's delta rule, cuDNN attention with no masks and each layer under torch.compile,
and every size replays as a CUDA Graph.
"""

import argparse
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from fla_kernels import DeltaRule
from fp8 import use_scaled_products
from jobs import read_lines
from peer_screens import add_screens
from timing import BATCH, LETTERS, Bench, Call, batch_sizes, random_ids

# Kernels keep the launch settings chosen for the first size they meet, so that is a middling one.
# It equals no width of the model, which the compiler would take for the same variable.
TUNING_LENGTH = 2000
SAMPLED_BATCHES = 4
NO_MASKS = {"full_attention": None, "linear_attention": None}


def compile_layers(layers: Any) -> None:
    # Past this limit the compiler would quietly leave layers eager.
    torch._dynamo.config.recompile_limit = 64
    # Epsilons and scales never change, and tracing them as variables compiles layers twice.
    torch._dynamo.config.specialize_float = True
    for layer in layers:
        layer.compile(dynamic=True)


def load_tuned(bench: Bench, arguments: argparse.Namespace, fp8: bool = False) -> Any:
    kernels = DeltaRule(arguments.fla, arguments.model, TUNING_LENGTH) if bench.on_gpu else None

    # Importing Transformers takes a while, which the compilers can use.
    from transformers.models.qwen3_5 import modeling_qwen3_5

    from models import load_base

    model = load_base(arguments.model, "text", torch.bfloat16, bench.device).model
    if fp8:
        use_scaled_products(model)
    bench.say("loaded")
    rule = kernels.tuned() if kernels else modeling_qwen3_5.torch_chunk_gated_delta_rule
    bench.say("tuned the delta rule")

    @torch.compiler.disable
    def chunked(query: Any, key: Any, value: Any, **options: Any) -> Any:
        known = {name: options[name] for name in ("g", "beta", "initial_state", "output_final_state")}
        return rule(query, key, value, use_qk_l2norm_in_kernel=True, **known)

    modeling_qwen3_5.torch_chunk_gated_delta_rule = chunked
    compile_layers(model.layers)
    return model


def forward(model: Any, ids: torch.Tensor, lengths: list[int], masks: Any = NO_MASKS) -> Call:
    """Padding follows a prompt's last token, so causality hides it and no mask is needed."""
    rows = torch.arange(len(lengths), device=ids.device)
    last = torch.tensor(lengths, device=ids.device) - 1

    def run() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if ids.is_cuda else SDPBackend.MATH):
            hidden = model(input_ids=ids, attention_mask=masks, use_cache=False).last_hidden_state
        return (hidden[rows, last] @ model.embed_tokens.weight[LETTERS].T).float().softmax(-1)

    return run


def sampled_batches(prompts: list[list[int]]) -> list[list[list[int]]]:
    """Batches prompts of like length, as a server at best could, and takes an even sample of the batches."""
    ordered = sorted(prompts, key=len)
    batches = [ordered[start : start + BATCH] for start in range(0, len(ordered) - BATCH + 1, BATCH)] or [ordered]
    count = min(SAMPLED_BATCHES, len(batches))
    return [batches[(2 * index + 1) * len(batches) // (2 * count)] for index in range(count)]


def add_jobs(bench: Bench, model: Any, arguments: argparse.Namespace) -> None:
    from prompts import Prompter

    prompter = Prompter(arguments.model)
    jobs = read_lines(arguments.jobs)
    chats = [prompter.chat(job, question) for job in jobs for question in job["questions"].values()]
    prompts = prompter.tokenizer(chats)["input_ids"]
    batches = sampled_batches(prompts)
    replays = []
    for batch in batches:
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(prompt) for prompt in batch], batch_first=True)
        replays.append(bench.graph(forward(model, ids.to(bench.device), [len(prompt) for prompt in batch])))
    bench.add("jobs", lambda: [replay() for replay in replays])
    timed = [prompt for batch in batches for prompt in batch]
    bench.facts["jobs"] = {
        "timed_prompts": len(timed),
        "timed_tokens": sum(map(len, timed)),
        "file_jobs": len(jobs),
        "file_prompts": len(prompts),
        "file_tokens": sum(map(len, prompts)),
    }


def prepare_fp8(bench: Bench, arguments: argparse.Namespace) -> None:
    prepare(bench, arguments, fp8=True)


def prepare(bench: Bench, arguments: argparse.Namespace, fp8: bool = False) -> None:
    model = load_tuned(bench, arguments, fp8)
    forward(model, random_ids((1, TUNING_LENGTH), bench.device), [TUNING_LENGTH])()
    bench.say("compiled the layers")
    sizes = batch_sizes(arguments.lengths)
    for case, (prompts, length) in sizes.items():
        with bench.attempt(case):
            ids = random_ids((prompts, length), bench.device)
            bench.add(case, bench.graph(forward(model, ids, [length] * prompts)))
    bench.note_answer(next(iter(sizes)))
    if arguments.jobs and not fp8:
        with bench.attempt("jobs"):
            add_jobs(bench, model, arguments)
    if bench.on_gpu and not fp8:
        with bench.attempt("screens"):
            add_screens(bench, model, NO_MASKS, arguments)
    bench.facts["compiled_graphs"] = torch._dynamo.utils.counters["stats"]["unique_graphs"]
