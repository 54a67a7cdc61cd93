"""Puts a Transformers model's large linear layers in FP8: as s1q rounds them, or as fast as PyTorch can."""

from typing import Any

import torch

FP8 = torch.float8_e4m3fn
LARGEST = 448.0
LARGE = {
    "q_proj",
    "k_proj",
    "v_proj",
    "o_proj",
    "in_proj_qkv",
    "in_proj_z",
    "out_proj",
    "gate_proj",
    "up_proj",
    "down_proj",
}


def large_layers(model: Any) -> dict[str, torch.nn.Linear]:
    """Under PEFT these are the base layers, so that an adapter still reads its input in bf16."""
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and name.removesuffix(".base_layer").rpartition(".")[2] in LARGE
    }


def rounded(rows: torch.Tensor) -> torch.Tensor:
    """What is left of each row in FP8, scaled by the least power of two that makes it fit."""
    fraction, exponent = torch.frexp(rows.abs().amax(-1, keepdim=True).double() / LARGEST)
    scale = torch.exp2(exponent - (fraction == 0.5).float())
    return ((rows / scale).to(FP8).float() * scale).to(rows.dtype)


@torch.no_grad()
def simulated(model: Any) -> Any:
    """Rounds weights and inputs in place. The products stay in the model's own type, which holds both exactly."""
    for layer in large_layers(model).values():
        layer.weight.copy_(rounded(layer.weight))
        layer.register_forward_pre_hook(lambda _, inputs: (rounded(inputs[0]),))
    return model


def quantised(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = rows.abs().amax(-1, keepdim=True).float().clamp(min=1e-12) / LARGEST
    return (rows / scale).to(FP8), scale


class ScaledLinear(torch.nn.Module):
    """A product with a scale for each token and each output, and fast accumulation."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        codes, scales = quantised(layer.weight.detach())
        # As parameters they keep their shapes when the compiler makes the others variable.
        self.codes = torch.nn.Parameter(codes, requires_grad=False)
        self.scales = torch.nn.Parameter(scales, requires_grad=False)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        codes, scales = quantised(inputs.flatten(0, -2))
        out = torch._scaled_mm(codes, self.codes.T, scales, self.scales.T, out_dtype=inputs.dtype, use_fast_accum=True)
        return out.unflatten(0, inputs.shape[:-1])


def use_scaled_products(model: Any) -> None:
    for name, layer in large_layers(model).items():
        model.set_submodule(name, ScaledLinear(layer))
