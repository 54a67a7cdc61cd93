"""Gemma 4's peer: Transformers' language model with each layer under torch.compile, replayed as a CUDA Graph.

Transformers would give the window to attention as a dense mask. Here FlashAttention skips what lies outside it.
The first layers, up to a global one, stand for all the others. They overflow the L2 cache many times.
"""

import argparse
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface

from gemma_model import load_gemma
from peer_tuned import TUNING_LENGTH, compile_layers, forward
from pooled import unshare
from timing import Bench, random_ids

NO_MASKS = {"full_attention": None, "sliding_attention": None}


@torch.library.custom_op("peer::attend", mutates_args=())
def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, window: int) -> torch.Tensor:
    """Takes and gives [prompt, token, head, value]. A window of 0 is a global layer."""
    length = query.shape[1]
    if query.is_cuda and 0 < window < length:
        options = {"scale": 1.0, "window_size_left": window - 1, "window_size_right": 0}
        flash = torch.ops.aten._flash_attention_forward
        return torch.as_tensor(flash(query, key, value, None, None, length, length, 0.0, True, False, **options)[0])
    if not window:  # the only fused kernel for heads of 512 knows no groups
        key, value = (one.repeat_interleave(query.shape[2] // one.shape[2], 2) for one in (key, value))
    best = SDPBackend.CUDNN_ATTENTION if window else SDPBackend.EFFICIENT_ATTENTION
    with sdpa_kernel(best if query.is_cuda else SDPBackend.MATH):
        by_head = [one.transpose(1, 2) for one in (query, key, value)]
        out = torch.nn.functional.scaled_dot_product_attention(*by_head, is_causal=True, scale=1, enable_gqa=window > 0)
    return out.transpose(1, 2).contiguous()


attend.register_fake(lambda query, *_: query.new_empty(query.shape))


def windowed(_: Any, *inputs: torch.Tensor, sliding_window: int | None, **__: Any) -> tuple[torch.Tensor, None]:
    query, key, value = (one.transpose(1, 2) for one in inputs[:3])
    return attend(query, key, value, sliding_window or 0), None


def prepare(bench: Bench, arguments: argparse.Namespace) -> None:
    model = load_gemma(arguments.model, torch.bfloat16, bench.device).model.language_model
    AttentionInterface.register("windowed", windowed)
    model.config._attn_implementation = "windowed"
    first = model.layers[: model.config.layer_types.index("full_attention") + 1]
    unshare(first)
    for layer in first:
        layer.self_attn.store_full_length_kv = False
    compile_layers(first)
    model.layers = torch.nn.ModuleList([*first] * (len(model.layers) // len(first)))
    bench.say("loaded")
    forward(model, random_ids((1, TUNING_LENGTH), bench.device), [TUNING_LENGTH], NO_MASKS)()
    bench.say("compiled the layers")
    for length in arguments.lengths:
        with bench.attempt(case := str(length)):
            bench.add(case, bench.graph(forward(model, random_ids((1, length), bench.device), [length], NO_MASKS)))
    bench.facts["compiled_graphs"] = torch._dynamo.utils.counters["stats"]["unique_graphs"]
