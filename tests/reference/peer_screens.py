"""The tuned peer for screenshots: Transformers' vision tower in front of the tuned language model.

Each of the tower's blocks is under torch.compile with cuDNN attention, and a whole prompt replays as one
CUDA Graph. The peer starts from normalised patches on the card, and has all that depends only on the picture's
size worked out beforehand.
"""

import argparse
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from jobs import Json
from timing import LETTERS, Bench, Call, random_ids

# Each screen with its patches down and across, once resized.
SCREENS = {"1280x720": (44, 80), "1920x1080": (68, 120)}
TEXT_BEFORE, TEXT_AFTER = 100, 42  # tokens around the picture in a prompt of `s1q bench`


def load_tower(bench: Bench, arguments: argparse.Namespace) -> Any:
    from models import load_base

    return load_base(arguments.model, "image", torch.bfloat16, bench.device).model.visual


def tower_call(tower: Any, grid: torch.Tensor, patches: torch.Tensor) -> Call:
    from transformers.models.qwen3_5.modeling_qwen3_5 import apply_rotary_pos_emb_vision
    from transformers.vision_utils import get_vision_interpolation_indices_and_weights, get_vision_position_ids

    # Transformers' own block reads the pictures' lengths back from the card, which a graph cannot do.
    @torch.compile(dynamic=False)
    def block(weights: Any, hidden: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> Any:
        query, key, value = (
            weights.attn.qkv(weights.norm1(hidden)).unflatten(1, (3, weights.attn.num_heads, -1)).unbind(1)
        )
        parts = [*apply_rotary_pos_emb_vision(query, key, cos, sin), value]
        mixed = torch.nn.functional.scaled_dot_product_attention(*[part.transpose(0, 1)[None] for part in parts])
        hidden = hidden + weights.attn.proj(mixed[0].transpose(0, 1).flatten(1))
        return hidden + weights.mlp(weights.norm2(hidden))

    corners, shares = get_vision_interpolation_indices_and_weights(
        grid, num_grid_per_side=tower.num_grid_per_side, mode="bilinear", align_corners=True, spatial_merge_size=2
    )
    positions = (tower.pos_embed(corners) * shares[:, :, None]).sum(1).to(patches.dtype)
    turns = tower.rotary_pos_emb(positions, get_vision_position_ids(grid, 2))
    embedding = tower.patch_embed.proj

    def run() -> Any:
        hidden = torch.nn.functional.linear(patches, embedding.weight.flatten(1), embedding.bias) + positions
        for weights in tower.blocks:
            hidden = block(weights, hidden, *turns)
        return tower.merger(hidden)

    return run


def prompt_call(language: Any, masks: Json, features: Call, device: str) -> Call:
    """The positions are those of plain text, which take the same time."""
    ids = random_ids((1, TEXT_BEFORE + TEXT_AFTER), device)

    def run() -> Any:
        before, after = language.embed_tokens(ids).split([TEXT_BEFORE, TEXT_AFTER], dim=1)
        embedded = torch.cat([before, features()[None], after], dim=1)
        hidden = language(inputs_embeds=embedded, attention_mask=masks, use_cache=False).last_hidden_state
        return (hidden[:, -1] @ language.embed_tokens.weight[LETTERS].T).float().softmax(-1)

    return run


def add_screens(bench: Bench, language: Any, masks: Json, arguments: argparse.Namespace) -> None:
    tower = load_tower(bench, arguments)
    for screen, (down, across) in SCREENS.items():
        grid = torch.tensor([[1, down, across]], device=bench.device)
        patches = torch.rand(down * across, 3 * 2 * 16 * 16, device=bench.device).mul(2).sub(1).bfloat16()
        backend = SDPBackend.CUDNN_ATTENTION if bench.on_gpu else SDPBackend.MATH
        with bench.attempt(case := f"screen_{screen}"), sdpa_kernel(backend):
            features = tower_call(tower, grid, patches)
            bench.add(f"tower_{screen}", bench.graph(features))
            bench.add(case, bench.graph(prompt_call(language, masks, features, bench.device)))
            # How far this is from the tower that it stands for.
            plain = tower(patches, grid_thw=grid).pooler_output.float()
            bench.facts[f"off_plain_tower_{screen}"] = float((features() - plain).norm() / plain.norm())
