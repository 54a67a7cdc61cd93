"""Writes a checkpoint to OUT/fp8 as FP8 models are published, and the same values in fp32 to OUT/widened."""

import argparse
import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from fp8 import FP8, LARGE, LARGEST
from layout import write_json

BLOCK = 128


def in_blocks(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Gives the codes, each block's scale, and the values that they stand for."""
    scales = torch.nn.functional.max_pool2d(weight.float().abs()[None], BLOCK, ceil_mode=True)[0] / LARGEST
    spread = scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)[: weight.shape[0], : weight.shape[1]]
    codes = (weight / spread).to(FP8)
    return codes, scales, codes.float() * spread


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()

    widened = {
        name: tensor for path in arguments.base.glob("*.safetensors") for name, tensor in load_file(path).items()
    }
    published = dict(widened)
    for name, tensor in widened.items():
        if name.removesuffix(".weight").rpartition(".")[2] in LARGE:
            published[name], published[f"{name}_scale_inv"], widened[name] = in_blocks(tensor)
    for folder, tensors in {arguments.out / "fp8": published, arguments.out / "widened": widened}.items():
        shutil.copytree(arguments.base, folder, ignore=shutil.ignore_patterns("*.safetensors*"), dirs_exist_ok=True)
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = arguments.out / "fp8" / "config.json"
    method = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [BLOCK, BLOCK]}
    write_json(config, json.loads(config.read_text()) | {"quantization_config": method})


if __name__ == "__main__":
    main()
