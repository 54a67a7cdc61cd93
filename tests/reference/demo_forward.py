"""Qwen3.5's forward pass over Transformers' own parameters, written to be recorded in a CUDA Graph.

Transformers' pass reads shapes back from the device and walks images one at a time, which leaves a
model this small waiting on the host. Here every shape is fixed and nothing synchronises.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

from demo_tasks import IMAGE_TOKENS, SCREEN_SIDE

EPSILON = 1e-6
CHUNK = 32
PATCH_GRID = SCREEN_SIDE // 16
TOKEN_GRID = PATCH_GRID // 2


class Forward:
    """Runs rows padded on the right to one length. A batch's last rows hold its screenshots."""

    def __init__(self, model: Any, length: int, image_start: int) -> None:
        self.language, self.visual = model.model.language_model, model.model.visual
        self.image_start = image_start
        embeddings = self.language.embed_tokens.weight
        positions = torch.stack([torch.arange(length).expand(3, -1), screen_positions(length, image_start)], 1)
        self.rotary = self.language.rotary_emb(embeddings, positions.to(embeddings.device))
        grid = torch.tensor([[1, PATCH_GRID, PATCH_GRID]], device=embeddings.device)
        self.patch_rotary = self.visual.rotary_pos_emb(embeddings, qwen.get_vision_position_ids(grid, 2))
        self.taps, self.tap_weights = qwen.get_vision_interpolation_indices_and_weights(
            grid, num_grid_per_side=48, mode="bilinear", align_corners=True, spatial_merge_size=2
        )

    def __call__(self, tokens: Tensor, boxes: Tensor) -> Tensor:
        """Returns the final norm's output at every token."""
        texts = len(tokens) - len(boxes)
        x = self.language.embed_tokens(tokens)
        x[texts:, self.image_start : self.image_start + IMAGE_TOKENS] = self.tower(paint(boxes)).float()
        cos, sin = (torch.cat([t[:1].expand(texts, -1, -1), t[1:].expand(len(boxes), -1, -1)]) for t in self.rotary)
        for layer in self.language.layers:
            u = norm(x, layer.input_layernorm)
            if hasattr(layer, "linear_attn"):
                x = x + delta_net(layer.linear_attn, u)
            else:
                x = x + attention(layer.self_attn, u, cos, sin)
            x = x + layer.mlp(norm(x, layer.post_attention_layernorm))
        return norm(x, self.language.norm)

    def tower(self, pixels: Tensor) -> Tensor:
        blocks = (pixels / 127.5 - 1).view(-1, TOKEN_GRID, 2, 16, TOKEN_GRID, 2, 16, 3)
        patches = blocks.permute(0, 1, 4, 2, 5, 7, 3, 6).reshape(len(pixels), PATCH_GRID**2, -1)
        embed = self.visual.patch_embed.proj
        # Both time slots hold the same pixels.
        x = functional.linear(patches, embed.weight.sum(2).flatten(1), embed.bias)
        x = x + (self.visual.pos_embed(self.taps) * self.tap_weights[..., None]).sum(1)
        for block in self.visual.blocks:
            q, k, v = block.attn.qkv(block.norm1(x)).unflatten(-1, (3, -1, 64)).unbind(2)
            q, k = qwen.apply_rotary_pos_emb_vision(q, k, *self.patch_rotary)
            x = x + block.attn.proj(attend(q, k, v, causal=False))
            x = x + block.mlp(block.norm2(x))
        features: Tensor = self.visual.merger(x)
        return features.view(len(pixels), IMAGE_TOKENS, -1)


def screen_positions(length: int, image_start: int) -> Tensor:
    cells = torch.arange(IMAGE_TOKENS)
    image = image_start + torch.stack([0 * cells, cells // TOKEN_GRID, cells % TOKEN_GRID])
    after = image_start + TOKEN_GRID + torch.arange(length - image_start - IMAGE_TOKENS)
    return torch.cat([torch.arange(image_start).expand(3, -1), image, after.expand(3, -1)], 1)


def paint(boxes: Tensor) -> Tensor:
    """Turns [screen, box, 7] into pixels [screen, y, x, 3]."""
    axis = torch.arange(SCREEN_SIDE, device=boxes.device)
    pixels = torch.zeros(len(boxes), SCREEN_SIDE, SCREEN_SIDE, 3, dtype=torch.uint8, device=boxes.device)
    for box in boxes.unbind(1):
        left, top, width, height = box[:, :4, None].unbind(1)
        columns, rows = (axis >= left) & (axis < left + width), (axis >= top) & (axis < top + height)
        inside = rows[:, :, None, None] & columns[:, None, :, None]
        pixels = torch.where(inside, box[:, None, None, 4:].to(torch.uint8), pixels)
    return pixels


def rms(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x.float(), weight.shape, weight, EPSILON)


def norm(x: Tensor, module: Any) -> Tensor:
    return rms(x, 1 + module.weight)


def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    """Takes [row, token, head, size] and returns the heads joined."""
    group = q.shape[2] // k.shape[2]
    q, k, v = (t.to(v.dtype).transpose(1, 2).contiguous() for t in (q, share(k, group), share(v, group)))
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2)


def share(heads: Tensor, group: int) -> Tensor:
    return heads[:, :, :, None].expand(-1, -1, -1, group, -1).flatten(2, 3)


def attention(module: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    q, gate = module.q_proj(x).unflatten(-1, (-1, 512)).chunk(2, -1)
    k, v = (projection(x).unflatten(-1, (-1, 256)) for projection in (module.k_proj, module.v_proj))
    q, k = (norm(q, module.q_norm).to(v.dtype), norm(k, module.k_norm).to(v.dtype))
    q, k = qwen.apply_rotary_pos_emb(q, k, cos.to(v.dtype), sin.to(v.dtype), unsqueeze_dim=2)
    output: Tensor = module.o_proj(attend(q, k, v, causal=True) * gate.sigmoid().flatten(2))
    return output


def delta_net(module: Any, x: Tensor) -> Tensor:
    """A Gated DeltaNet layer with one key head."""
    mixed = module.conv1d(module.in_proj_qkv(x).transpose(1, 2))[..., : x.shape[1]]
    q, k, v = functional.silu(mixed).transpose(1, 2).contiguous().split([128, 128, module.value_dim], -1)
    beta = module.in_proj_b(x).float().sigmoid()
    g = -module.A_log.exp() * functional.softplus(module.in_proj_a(x).float() + module.dt_bias)
    with torch.autocast(x.device.type, enabled=False):
        q, k = qwen.l2norm(q.float()) * 128**-0.5, qwen.l2norm(k.float())
        v, beta, g = (t.transpose(1, 2) for t in (v.unflatten(-1, (-1, 128)), beta, g))
        o = delta_rule(q, k, v, beta.contiguous(), g.contiguous()).transpose(1, 2)
    gate = functional.silu(module.in_proj_z(x))
    output: Tensor = module.out_proj(rms(o, module.norm.weight).flatten(2).to(gate.dtype) * gate)
    return output


def delta_rule(q: Tensor, k: Tensor, v: Tensor, beta: Tensor, g: Tensor) -> Tensor:
    """The whole prompt as one chunk, so no state is carried. v, beta and g are [row, head, token]."""
    total = g.cumsum(-1)
    future = torch.ones(q.shape[1], q.shape[1], dtype=torch.bool, device=q.device).triu(1)
    decay = (total[..., :, None] - total[..., None, :]).masked_fill(future, -torch.inf).exp()
    lower = (k @ k.mT)[:, None] * decay * beta[..., None]
    updates: Tensor = UnitLowerSolve.apply(lower, v * beta[..., None])  # type: ignore[no-untyped-call]
    return ((q @ k.mT)[:, None] * decay) @ updates


class UnitLowerSolve(torch.autograd.Function):
    """Solves (I + L)·U = B, where L is the part below the diagonal, with matrix products alone."""

    @staticmethod
    def forward(context: Any, lower: Tensor, right: Tensor) -> Tensor:
        inverse = unit_lower_inverse(lower)
        solution = inverse @ right
        context.save_for_backward(inverse, solution)
        return solution

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        inverse, solution = context.saved_tensors
        right = inverse.mT @ gradients[0]
        return (-right @ solution.mT).tril(-1), right


def unit_lower_inverse(lower: Tensor) -> Tensor:
    """Inverts the diagonal blocks by doubling their size, then fills in one row of blocks at a time."""
    starts = range(0, lower.shape[-1], CHUNK)
    blocks = torch.stack([lower[..., at : at + CHUNK, at : at + CHUNK] for at in starts]).tril(-1)
    index = torch.arange(CHUNK, device=lower.device)
    apart = index[:, None] ^ index
    inverses = (apart == 0).float() - blocks * (apart == 1)
    for level in range(1, CHUNK.bit_length() - 1):
        inverses = inverses - inverses @ (blocks * (apart >> level == 1)) @ inverses
    inverse = torch.zeros_like(lower)
    for at, block in zip(starts, inverses, strict=True):
        rows = slice(at, at + CHUNK)
        inverse[..., rows, rows] = block
        if at:
            inverse[..., rows, :at] = -block @ (lower[..., rows, :at] @ inverse[..., :at, :at])
    return inverse
