"""Loads a model of Transformers with a PEFT adapter, and reads the letters' probabilities from it."""

import sys
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors import safe_open
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AutoModelForCausalLM, Qwen3_5ForConditionalGeneration
from transformers.utils import logging

ADAPTERS = {"text": "text", "image": "multimodal"}
MODEL_CLASSES: dict[str, Any] = {"text": AutoModelForCausalLM, "image": Qwen3_5ForConditionalGeneration}
QUERY_BLOCK = 1024

if "fla" in sys.modules:
    raise ImportError("Transformers has picked up flash-linear-attention; take it off the import path")
logging.disable_progress_bar()


def blocked_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any, scaling: float, **__: Any
) -> tuple[torch.Tensor, None]:
    """PyTorch's unfused attention, a block of queries at a time, for one unpadded sequence.

    In fp32 the fused CUDA kernel multiplies in TF32 pieces, and whole score matrices take 15 GB at 15,000 tokens.
    """
    length = query.shape[2]
    positions = torch.arange(length, device=query.device)
    blocks = []
    for start in range(0, length, QUERY_BLOCK):
        rows = slice(start, start + QUERY_BLOCK)
        seen = slice(0, rows.stop if module.is_causal else length)
        mask = positions[rows, None] >= positions[seen] if module.is_causal else None
        with sdpa_kernel(SDPBackend.MATH):
            block = torch.nn.functional.scaled_dot_product_attention(
                query[:, :, rows], key[:, :, seen], value[:, :, seen], mask, scale=scaling, enable_gqa=True
            )
        blocks.append(block)
    return torch.cat(blocks, dim=2).transpose(1, 2).contiguous(), None


AttentionInterface.register("blocked", blocked_attention)


def load_base(base: Path, kind: str, dtype: torch.dtype, device: str, attention: str = "sdpa") -> Any:
    """Loads the class that Cua-S1 uses for "text" or "image" jobs."""
    loaded = MODEL_CLASSES[kind].from_pretrained(
        base, dtype=dtype, device_map=device, attn_implementation=attention, output_loading_info=True
    )
    return checked(base, *loaded)


def checked(base: Path, model: Any, report: dict[str, Any]) -> Any:
    if report["missing_keys"] or report["unexpected_keys"]:
        raise ValueError(f"{base} does not fit {type(model).__name__}: {report}")
    return model.eval()


def with_adapter(model: Any, adapters: Path, kind: str) -> Any:
    return with_peft_folder(model, adapters / ADAPTERS[kind])


def with_peft_folder(model: Any, folder: Path) -> Any:
    """Adds an adapter, unmerged. PEFT alone would pass over keys that match nothing."""
    adapted = PeftModel.from_pretrained(model, str(folder), torch_device=str(model.device))
    with safe_open(folder / "adapter_model.safetensors", "pt") as file:
        unmatched = set(file.keys()) ^ set(get_peft_model_state_dict(adapted, save_embedding_layers=False))
    if unmatched:
        raise ValueError(f"{folder} and the model differ in {len(unmatched)} tensors, such as {min(unmatched)}")
    return adapted.eval()


@torch.inference_mode()
def letter_probabilities(model: Any, inputs: dict[str, Any], letter_ids: list[int]) -> list[float]:
    on_device = {name: tensor.to(model.device) for name, tensor in inputs.items()}
    logits = model(**on_device, use_cache=False, logits_to_keep=1).logits
    return list(logits[0, -1, letter_ids].float().softmax(-1).tolist())
