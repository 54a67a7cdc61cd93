"""A model of Transformers with a LoRA of PEFT's, which reads examples as s1q does."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy
import peft
import psutil
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from ._examples import Example, Refusal

WEIGHTS_FILE = "adapter_model.safetensors"
PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
# Whatever the rank, so that one learning rate suits every rank.
ALPHA = 32
# Longer passes are no faster on a CPU, and have more padding.
CPU_PASS_TOKENS = 1024


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise Refusal(f"--device {name}: PyTorch {torch.__version__} sees {torch.cuda.device_count()} GPUs")
    return device


def check_base(weights: Path, has_pictures: bool) -> None:
    config = transformers.AutoConfig.from_pretrained(weights)
    if getattr(config, "quantization_config", None):
        raise Refusal("quantised weights, such as FP8, cannot be tuned; give the model that they were made from")
    if has_pictures and config.model_type != "qwen3_5":
        raise Refusal(f"rows with pictures can be tuned on qwen3_5 alone, and this model is a {config.model_type}")


class Model:
    """Continues the adapter in the folder `start`, or begins one of this rank."""

    def __init__(
        self, weights: Path, start: Path | None, rank: int, examples: Sequence[Example], device: torch.device
    ) -> None:
        stored = load_file(start / WEIGHTS_FILE) if start else {}
        with_tower = any(example.pictures for example in examples) or any(".visual." in name for name in stored)
        self.device = device
        self.dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        base = _load_base(weights, with_tower, self.dtype, device)
        self._config = base.config
        self.width: int = base.config.get_text_config().hidden_size
        self._pass_tokens = self._plan_memory(base, max(map(self._size, examples)))

        torch.manual_seed(0)
        if start:
            config = peft.LoraConfig.from_pretrained(str(start))
            config.inference_mode, config.init_lora_weights = False, True
        else:
            config = peft.LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=ALPHA, target_modules=PROJECTIONS)
            if base.config.model_type == "gemma4":  # whose towers have projections of the same names
                config.exclude_modules = r".*_tower\..*"
        config.base_model_name_or_path = None
        self.network = peft.get_peft_model(base, config)
        self._restore(stored)
        self.parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]

    def _plan_memory(self, base: Any, longest: int) -> int:
        """Gives the most tokens for a pass. If a prompt has more, layers are computed again in place of being kept."""
        layers = self._config.get_text_config().num_hidden_layers
        # About what a layer keeps of a token for the backward pass. The delta rule keeps twice as much.
        values = (96 if "qwen3_5" in self._config.model_type else 48) * self.width
        on_gpu = self.device.type == "cuda"
        free = torch.cuda.mem_get_info(self.device)[0] if on_gpu else psutil.virtual_memory().available
        tokens = int(0.6 * free / (layers * values * self.dtype.itemsize))
        if longest > tokens:
            base.gradient_checkpointing_enable({"use_reentrant": False})
            tokens *= 4
        return tokens if on_gpu else min(tokens, CPU_PASS_TOKENS)

    def _size(self, example: Example) -> int:
        """Counts a picture's tokens twice, for the tower's share."""
        pictured = example.tokens.count(self._config.image_token_id) if example.pictures else 0
        return len(example.tokens) + pictured

    def _state(self) -> dict[str, torch.Tensor]:
        return dict(peft.get_peft_model_state_dict(self.network, save_embedding_layers=False))

    def _restore(self, stored: dict[str, torch.Tensor]) -> None:
        """PEFT alone would pass over a tensor that is stored under another prefix, and start it afresh."""
        names = {_short(name): name for name in self._state()}
        # s1q has checked that these equal the base's.
        stored = {name: tensor for name, tensor in stored.items() if not re.search("base_layer|embed_tokens", name)}
        for name in stored:
            if _short(name) not in names:
                raise Refusal(f"the adapter cannot be continued: its config gives PEFT no place for the tensor {name}")
        if stored:
            peft.set_peft_model_state_dict(self.network, {names[_short(name)]: one for name, one in stored.items()})

    def save(self, folder: Path, base: str) -> None:
        config = self.network.peft_config["default"]
        config.inference_mode, config.base_model_name_or_path, config.revision = True, base, None
        config.save_pretrained(str(folder))
        tensors = {name: tensor.to("cpu", copy=True) for name, tensor in self._state().items()}
        save_file(tensors, folder / WEIGHTS_FILE, metadata={"format": "pt"})
        # safetensors lets only the owner read it, and a worker may run as another user.
        (folder / WEIGHTS_FILE).chmod((folder / "adapter_config.json").stat().st_mode)

    def passes(self, examples: Sequence[Example]) -> Iterator[list[Example]]:
        """Parts examples into those that fit in memory together, the longest first."""
        rest = sorted(examples, key=self._size, reverse=True)
        while rest:
            count = max(self._pass_tokens // self._size(rest[0]), 1)
            yield rest[:count]
            rest = rest[count:]

    def logits(self, examples: Sequence[Example]) -> torch.Tensor:
        """Gives the whole vocabulary's, at each prompt's last token."""
        # No token sees the padding that follows it, so no mask is needed.
        padded = numpy.zeros((len(examples), max(len(example.tokens) for example in examples)), numpy.int64)
        for row, example in zip(padded, examples, strict=True):
            row[: len(example.tokens)] = example.tokens
        tokens = torch.from_numpy(padded).to(self.device)
        last = torch.tensor([len(example.tokens) - 1 for example in examples], device=self.device)
        pictures = self._picture_inputs([path for example in examples for path in example.pictures], tokens)

        def only_last(_: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
            return inputs[0].take_along_dim(last[:, None, None], dim=1)

        with self.network.get_output_embeddings().register_forward_pre_hook(only_last):
            return self.network(input_ids=tokens, use_cache=False, **pictures).logits[:, 0].float()

    def _picture_inputs(self, paths: Sequence[Path], tokens: torch.Tensor) -> dict[str, torch.Tensor]:
        """Cuts pictures, which s1q has resized, into Qwen3.5's patches."""
        if not paths:
            return {}
        tower = self._config.vision_config
        side, merge, frames = tower.patch_size, tower.spatial_merge_size, tower.temporal_patch_size
        patches, grids = [], []
        for path in paths:
            with Image.open(path) as picture:
                pixels = torch.from_numpy(numpy.array(picture.convert("RGB"))).to(self.device) / 127.5 - 1
            rows, columns = pixels.shape[0] // side, pixels.shape[1] // side
            blocks = pixels.view(rows // merge, merge, side, columns // merge, merge, side, 3)
            planes = blocks.permute(0, 3, 1, 4, 6, 2, 5).reshape(rows * columns, 3, side * side)
            patches.append(planes.repeat(1, 1, frames).flatten(1))
            grids.append((1, rows, columns))
        return {
            "pixel_values": torch.cat(patches).to(self.dtype),
            "image_grid_thw": torch.tensor(grids, device=self.device),
            "mm_token_type_ids": (tokens == self._config.image_token_id).int(),
        }


def _load_base(weights: Path, with_tower: bool, dtype: torch.dtype, device: torch.device) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # cuDNN plans its attention anew for every length of prompt.
    torch.backends.cuda.enable_cudnn_sdp(False)
    kind = transformers.AutoModelForImageTextToText if with_tower else transformers.AutoModelForCausalLM
    base, report = kind.from_pretrained(weights, dtype=dtype, device_map=device, output_loading_info=True)
    if missing := report["missing_keys"]:
        raise Refusal(f"Transformers finds no {min(missing)} in {weights}; save the model again with Transformers")
    return base


def _short(name: str) -> str:
    """Drops what trainers put around a tensor's name."""
    name = re.sub(r"_orig_mod\.|\.default(?=\.weight$)|\.modules_to_save", "", name)
    return re.sub(r"^((base_model|model|language_model)\.)+", "", name)
