"""The floor: a language pass's matrix products with nothing between them, and its attention alone."""

import argparse
import json
import math

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from jobs import Json
from shapes import ATTENTION, DELTA_HEAD
from timing import SUSTAINED_SECONDS, Bench, Call


def matrix_sizes(config: Json, kind: str) -> list[tuple[int, int]]:
    """Gives a layer's four products as (out, in): the input projections are one, and so are gate and up."""
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    if "global_head_dim" in config:  # Gemma 4's 12B or 31B, whose global layers take their keys for values
        size = config["global_head_dim" if kind == ATTENTION else "head_dim"]
        mixed = size * config["num_attention_heads"]
        shared = config["num_global_key_value_heads"] if kind == ATTENTION else 2 * config["num_key_value_heads"]
        projected = mixed + size * shared
    elif kind == ATTENTION:
        mixed = config["head_dim"] * config["num_attention_heads"]
        gates = mixed if config.get("attn_output_gate") else 0
        projected = mixed + gates + 2 * config["head_dim"] * config["num_key_value_heads"]
    else:
        heads = config["linear_num_value_heads"]
        mixed = DELTA_HEAD * heads
        projected = 2 * DELTA_HEAD * config["linear_num_key_heads"] + 2 * mixed + 2 * heads
    return [(projected, hidden), (hidden, mixed), (2 * mlp, hidden), (hidden, mlp)]


def normal(bench: Bench, *size: int) -> torch.Tensor:
    return torch.randn(size, dtype=torch.bfloat16, device=bench.device)


def layer_matrices(bench: Bench, config: Json) -> list[torch.Tensor]:
    """Repeats the first few layers' matrices, which at full size already overflow the L2 cache many times."""
    period = max(config["layer_types"].index(ATTENTION) + 1, 4)
    first = [
        [normal(bench, *size) / math.sqrt(size[1]) for size in matrix_sizes(config, kind)]
        for kind in config["layer_types"][:period]
    ]
    return [matrix for layer in range(config["num_hidden_layers"]) for matrix in first[layer % period]]


def products(bench: Bench, matrices: list[torch.Tensor], length: int) -> Call:
    rows = {width: normal(bench, length, width) for width in {matrix.shape[1] for matrix in matrices}}

    def run() -> None:
        for matrix in matrices:
            torch.nn.functional.linear(rows[matrix.shape[1]], matrix)

    return run


def attention(bench: Bench, config: Json, length: int) -> Call:
    heads = [config["num_attention_heads"], config["num_key_value_heads"], config["num_key_value_heads"]]
    query, key, value = (normal(bench, 1, length, count, config["head_dim"]).transpose(1, 2) for count in heads)

    def run() -> None:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if bench.on_gpu else SDPBackend.MATH):
            for _ in range(config["layer_types"].count(ATTENTION)):
                torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)

    return run


def text_config(arguments: argparse.Namespace) -> Json:
    config = json.loads((arguments.model / "config.json").read_text())
    return dict(config.get("text_config", config))


def prepare(bench: Bench, arguments: argparse.Namespace) -> None:
    config = text_config(arguments)
    matrices = layer_matrices(bench, config)
    bench.facts["gflop_per_token"] = 2 * sum(matrix.numel() for matrix in matrices) / 1e9
    for length in arguments.lengths:
        with bench.attempt(case := f"products_{length}"):
            bench.add(case, bench.graph(products(bench, matrices, length)), SUSTAINED_SECONDS)
        if "global_head_dim" not in config:  # cuDNN has no heads of 512
            with bench.attempt(case := f"attention_{length}"):
                bench.add(case, bench.graph(attention(bench, config, length)))


def prepare_reading(bench: Bench, arguments: argparse.Namespace) -> None:
    """Reads as many bytes as the layers' matrices have, in one kernel."""
    config = text_config(arguments)
    weights = sum(math.prod(size) for kind in config["layer_types"] for size in matrix_sizes(config, kind))
    bench.facts["weights"] = weights
    words = torch.rand(weights // 2, device=bench.device)
    bench.add("bf16", bench.graph(words.sum))
    bench.add("fp8", bench.graph(words[: weights // 4].sum))
