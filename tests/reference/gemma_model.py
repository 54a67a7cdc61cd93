"""Loads Transformers' Gemma 4, and gives it a prompt with its pictures and its masks."""

from pathlib import Path
from typing import Any
from unittest import mock

import torch
from transformers import (
    AutoConfig,
    AutoImageProcessor,
    Gemma4ForConditionalGeneration,
    Gemma4UnifiedForConditionalGeneration,
)

from jobs import Json, images_of
from models import checked
from pictures import open_image
from pooled import pooled_tensors

CLASSES: dict[str, Any] = {
    "gemma4": Gemma4ForConditionalGeneration,
    "gemma4_unified": Gemma4UnifiedForConditionalGeneration,
}


def load_gemma(base: Path, dtype: torch.dtype, device: str) -> Any:
    config, tensors = AutoConfig.from_pretrained(base), pooled_tensors(base, dtype, device)
    # For heads of 512 this leaves PyTorch's plain attention, whose error is the least.
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    # The warm-up would take the memory of a whole model, which pooled tensors spare.
    with mock.patch("transformers.modeling_utils.caching_allocator_warmup"):
        loaded = CLASSES[config.model_type].from_pretrained(
            None if tensors else base,
            config=config,
            state_dict=tensors or None,
            dtype=dtype,
            device_map=device,
            # In fp32 the fused CUDA kernel multiplies in TF32 pieces.
            attn_implementation="eager" if dtype == torch.float32 else "sdpa",
            output_loading_info=True,
        )
    return checked(base, *loaded)


class Pictures:
    def __init__(self, base: Path) -> None:
        self.processor = AutoImageProcessor.from_pretrained(base)

    def of(self, job: Json) -> tuple[list[int], Json]:
        """Gives the number of tokens in each picture, and the model's inputs for them."""
        if not (images := [open_image(data) for data in images_of(job)]):
            return [], {}
        inputs = dict(self.processor(images=images, return_tensors="pt"))
        return [int(count) for count in inputs.pop("num_soft_tokens_per_image")], inputs


def additive(seen: dict[str, torch.Tensor], dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """Eager attention would add a boolean mask to the scores."""
    return {kind: torch.where(mask, 0, -torch.inf).to(dtype)[None, None] for kind, mask in seen.items()}


def masks(in_picture: torch.Tensor, window: int, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """The masks of `generate`: a picture's tokens see each other, in sliding layers only and within the window."""
    at = torch.arange(len(in_picture), device=in_picture.device)
    picture = (~in_picture).cumsum(0)
    causal = at[:, None] >= at
    same_picture = (picture[:, None] == picture) & in_picture[:, None] & in_picture
    seen = {"full_attention": causal, "sliding_attention": (causal | same_picture) & (at > at[:, None] - window)}
    return additive(seen, dtype)


def gemma_inputs(model: Any, ids: list[int], pictures: Json) -> Json:
    inputs: Json = {name: tensor.to(model.device) for name, tensor in pictures.items()}
    inputs["input_ids"] = torch.tensor([ids], device=model.device)
    in_picture = inputs["input_ids"] == model.config.image_token_id
    if pictures and model.config.model_type == "gemma4_unified":
        # Its `forward` would open a picture in every layer, as neither its `generate` nor vLLM does.
        inputs["attention_mask"] = masks(in_picture[0], model.config.text_config.sliding_window, model.dtype)
    elif pictures:
        inputs["mm_token_type_ids"] = in_picture.long()
    return inputs
