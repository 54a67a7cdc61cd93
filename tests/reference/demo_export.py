"""Writes the trained demo model as a base checkpoint and two adapters."""

from pathlib import Path

import torch
from torch import Tensor

from layout import ALPHA, RANK, TARGETS, adapter_tensors, write_adapter, write_checkpoint
from shapes import LANGUAGE, Shape


def export(folder: Path, shape: Shape, weights: dict[str, Tensor]) -> None:
    """Reverses the strongest directions of each adapted matrix, and has the adapters turn them back.

    The base plus an adapter is then the trained model, and the base alone is spoiled. Merely
    removing those directions would leave it most of its skill.
    """
    base = {name: weights[name].float().cpu() for name in shape.tensors()}
    factors: dict[str, Tensor] = {}
    for key in adapter_tensors(shape, "multimodal"):
        module, is_first, _ = key.partition(".lora_A.")
        if not is_first:
            continue
        name = module.removeprefix("base_model.model.") + ".weight"
        left, strengths, right = torch.linalg.svd(base[name], full_matrices=False)
        scale = (2 * strengths[:RANK] * RANK / ALPHA).sqrt()
        down, up = scale[:, None] * right[:RANK], left[:, :RANK] * scale
        base[name] = base[name] - ALPHA / RANK * up @ down
        for spelling in (module, module.replace(LANGUAGE, "model.")):
            factors |= {f"{spelling}.lora_A.weight": down, f"{spelling}.lora_B.weight": up}
    write_checkpoint(folder / "base", shape, base.__getitem__)
    for adapter in TARGETS:
        write_adapter(folder / "adapters", adapter, shape, factors.__getitem__)
