"""The sizes of a dense Qwen3.5, and the config.json and tensor inventory that follow from them.

`shapes.py SIZE` prints that config.json, which is all that the floor needs.
"""

import json
import sys
from dataclasses import dataclass

from jobs import Json
from vocabulary import ADDED_TOKENS

Inventory = dict[str, tuple[int, ...]]

DELTA, ATTENTION = "linear_attention", "full_attention"
ATTENTION_HEAD, DELTA_HEAD = 256, 128
LANGUAGE, VISUAL = "model.language_model.", "model.visual."


@dataclass(frozen=True)
class Shape:
    hidden: int
    mlp: int
    layers: int
    attention_interval: int
    query_heads: int
    kv_heads: int
    key_heads: int
    value_heads: int
    vision_depth: int
    vision_width: int
    vision_mlp: int
    vision_head: int = 64
    tied: bool = True
    first_added_token: int = 248044
    vocabulary: int = 248320

    @property
    def layer_types(self) -> list[str]:
        return [DELTA if (layer + 1) % self.attention_interval else ATTENTION for layer in range(self.layers)]

    def token_id(self, added_token: str) -> int:
        return self.first_added_token + ADDED_TOKENS.index(added_token)

    def config(self) -> Json:
        return {
            "architectures": ["Qwen3_5ForConditionalGeneration"],
            "transformers_version": "5.17.0",  # without it, Transformers suspects the tokenizer of a Mistral bug
            "model_type": "qwen3_5",
            "tie_word_embeddings": self.tied,
            "image_token_id": self.token_id("<|image_pad|>"),
            "video_token_id": self.token_id("<|video_pad|>"),
            "vision_start_token_id": self.token_id("<|vision_start|>"),
            "vision_end_token_id": self.token_id("<|vision_end|>"),
            "text_config": self.text_config(),
            "vision_config": self.vision_config(),
        }

    def text_config(self) -> Json:
        return {
            "model_type": "qwen3_5_text",
            "dtype": "bfloat16",
            "vocab_size": self.vocabulary,
            "eos_token_id": self.token_id("<|endoftext|>"),
            "tie_word_embeddings": self.tied,
            "hidden_size": self.hidden,
            "intermediate_size": self.mlp,
            "hidden_act": "silu",
            "rms_norm_eps": 1e-6,
            "num_hidden_layers": self.layers,
            "full_attention_interval": self.attention_interval,
            "layer_types": self.layer_types,
            "num_attention_heads": self.query_heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": ATTENTION_HEAD,
            "attention_bias": False,
            "attn_output_gate": True,
            "linear_num_key_heads": self.key_heads,
            "linear_num_value_heads": self.value_heads,
            "linear_key_head_dim": DELTA_HEAD,
            "linear_value_head_dim": DELTA_HEAD,
            "linear_conv_kernel_dim": 4,
            "mamba_ssm_dtype": "float32",
            "max_position_embeddings": 262144,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 10_000_000,
                "partial_rotary_factor": 0.25,
                "mrope_interleaved": True,
                "mrope_section": [11, 11, 10],
            },
        }

    def vision_config(self) -> Json:
        return {
            "model_type": "qwen3_5",
            "depth": self.vision_depth,
            "hidden_size": self.vision_width,
            "intermediate_size": self.vision_mlp,
            "out_hidden_size": self.hidden,
            "num_heads": self.vision_width // self.vision_head,
            "hidden_act": "gelu_pytorch_tanh",
            "in_channels": 3,
            "patch_size": 16,
            "temporal_patch_size": 2,
            "spatial_merge_size": 2,
            "num_position_embeddings": 48 * 48,
            "deepstack_visual_indexes": [],
        }

    def tensors(self) -> Inventory:
        """Names every tensor of the model as the hub does, which is also its state_dict key."""
        tensors: Inventory = {f"{LANGUAGE}embed_tokens.weight": (self.vocabulary, self.hidden)}
        for layer, kind in enumerate(self.layer_types):
            tensors |= prefixed(f"{LANGUAGE}layers.{layer}.", self.layer_tensors(kind))
        tensors[f"{LANGUAGE}norm.weight"] = (self.hidden,)
        if not self.tied:
            tensors["lm_head.weight"] = (self.vocabulary, self.hidden)
        return tensors | prefixed(VISUAL, self.vision_tensors())

    def layer_tensors(self, kind: str) -> Inventory:
        mixer = self.attention_tensors() if kind == ATTENTION else self.delta_tensors()
        return mixer | {
            "input_layernorm.weight": (self.hidden,),
            "post_attention_layernorm.weight": (self.hidden,),
            "mlp.gate_proj.weight": (self.mlp, self.hidden),
            "mlp.up_proj.weight": (self.mlp, self.hidden),
            "mlp.down_proj.weight": (self.hidden, self.mlp),
        }

    def attention_tensors(self) -> Inventory:
        queries, keys = ATTENTION_HEAD * self.query_heads, ATTENTION_HEAD * self.kv_heads
        return {
            "self_attn.q_proj.weight": (2 * queries, self.hidden),
            "self_attn.k_proj.weight": (keys, self.hidden),
            "self_attn.v_proj.weight": (keys, self.hidden),
            "self_attn.o_proj.weight": (self.hidden, queries),
            "self_attn.q_norm.weight": (ATTENTION_HEAD,),
            "self_attn.k_norm.weight": (ATTENTION_HEAD,),
        }

    def delta_tensors(self) -> Inventory:
        values = DELTA_HEAD * self.value_heads
        channels = 2 * DELTA_HEAD * self.key_heads + values
        return {
            "linear_attn.in_proj_qkv.weight": (channels, self.hidden),
            "linear_attn.in_proj_z.weight": (values, self.hidden),
            "linear_attn.in_proj_a.weight": (self.value_heads, self.hidden),
            "linear_attn.in_proj_b.weight": (self.value_heads, self.hidden),
            "linear_attn.A_log": (self.value_heads,),
            "linear_attn.dt_bias": (self.value_heads,),
            "linear_attn.conv1d.weight": (channels, 1, 4),
            "linear_attn.norm.weight": (DELTA_HEAD,),
            "linear_attn.out_proj.weight": (self.hidden, values),
        }

    def vision_tensors(self) -> Inventory:
        width = self.vision_width
        block: Inventory = {
            "norm1": (width,),
            "norm2": (width,),
            "attn.qkv": (3 * width, width),
            "attn.proj": (width, width),
            "mlp.linear_fc1": (self.vision_mlp, width),
            "mlp.linear_fc2": (width, self.vision_mlp),
        }
        modules: Inventory = {
            "patch_embed.proj": (width, 3, 2, 16, 16),
            "merger.norm": (width,),
            "merger.linear_fc1": (4 * width, 4 * width),
            "merger.linear_fc2": (self.hidden, 4 * width),
        }
        for index in range(self.vision_depth):
            modules |= prefixed(f"blocks.{index}.", block)
        tensors: Inventory = {"pos_embed.weight": (48 * 48, width)}
        for name, size in modules.items():
            tensors |= {f"{name}.weight": size, f"{name}.bias": size[:1]}
        return tensors


def prefixed(prefix: str, tensors: Inventory) -> Inventory:
    return {prefix + name: size for name, size in tensors.items()}


PUBLISHED = {
    "4b": Shape(
        hidden=2560, mlp=9216, layers=32, attention_interval=4,
        query_heads=16, kv_heads=4, key_heads=16, value_heads=32,
        vision_depth=24, vision_width=1024, vision_mlp=4096,
    ),
    "0.8b": Shape(
        hidden=1024, mlp=3584, layers=24, attention_interval=4,
        query_heads=8, kv_heads=2, key_heads=16, value_heads=16,
        vision_depth=12, vision_width=768, vision_mlp=3072,
    ),
    "9b": Shape(
        hidden=4096, mlp=12288, layers=32, attention_interval=4,
        query_heads=16, kv_heads=4, key_heads=16, value_heads=32,
        vision_depth=27, vision_width=1152, vision_mlp=4304, vision_head=72, tied=False,
    ),
    "27b": Shape(
        hidden=5120, mlp=17408, layers=64, attention_interval=4,
        query_heads=24, kv_heads=4, key_heads=16, value_heads=48,
        vision_depth=27, vision_width=1152, vision_mlp=4304, vision_head=72, tied=False,
    ),
}  # fmt: skip

if __name__ == "__main__":
    print(json.dumps(PUBLISHED[sys.argv[1]].config(), indent=2))
