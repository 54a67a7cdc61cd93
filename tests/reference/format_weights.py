"""What each format that s1q runs as data, and KnowLine, adds to a checkpoint. family_weights.py lists them."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors.torch import save_file

from layout import write_json, write_safetensors
from random_weights import RandomSource
from shapes import LANGUAGE, Inventory

if TYPE_CHECKING:
    from family_weights import Base

SEED = 5
TEMPERATURES = {"choice": 1.7, "noul": 0.6, "score": 2.3}
SOFTCAP = 9.0

TEMPLATE = r"""{# Macros, a namespace, tojson, white space control, pictures and a mark. #}
{% macro show(value) -%}
  {% if value is string %}{{ value | trim }}
  {%- elif value is mapping %}
    {%- for key, item in value.items() %}{{ key | upper }}={{ show(item) }}{{ '; ' if not loop.last }}{% endfor %}
  {%- elif value is sequence and value | selectattr('type', 'in', ['text', 'image']) | list | length > 0 %}
    {%- for part in value %}{{ part.text | default('<|vision_start|><|image_pad|><|vision_end|>') }}{% endfor %}
  {%- else %}{{ value | tojson(separators=(',', ':')) }}{% endif %}
{%- endmacro %}
{% set count = namespace(described=0) %}
<|im_start|>user
{{ show(state) }}<|split|>
{{ question.name | title }} ({{ question.type }}): {{ show(question.instructions or 'Decide.') }}
{% for option in question.options %}
  {% set described = question.descriptions[loop.index0] %}
  {% if described %}{% set count.described = count.described + 1 %}{% endif %}
  {{ question.labels[loop.index0] }}) {{ option }}{% if described %} - {{ described }}{% endif +%}
{% endfor %}
{{ '%d of %d' | format(count.described, question.options | length) }} are described.{{ eos_token }}
<|im_start|>assistant
<|mark|>
"""
JOINT_TEMPLATE = r"""<|im_start|>user
{{ state if state is string else state | tojson(indent=1, sort_keys=true) }}
{% for question in questions %}
{{ loop.index }}/{{ loop.length }}. {{ question.instructions }}
  {%- for label in question.labels %} [{{ label }}] {{ question.options[loop.index0] }}{% endfor +%}
Answer:<|mark|>
{% endfor %}
That is all.<|im_end|>
"""


def normal(seed: int, *size: int) -> torch.Tensor:
    return torch.randn(size, generator=torch.Generator().manual_seed(seed))


def slot(base: "Base", out: Path) -> None:
    attention = {"full_attention": "block_bidirectional", "linear_attention": "causal"}
    overrides = {"attention": attention, "readout": "slot_lm", "n_slots": 256, "head_dim": 256}
    base.link(out, base.config | {"modeling_overrides": overrides})


def knowline(base: "Base", out: Path) -> None:
    """The limit lies among the lengths of the jobs."""
    base.link(out, base.config | {"knowline_config": {"twice_max_tokens": 900}})


def karpo(base: "Base", out: Path) -> None:
    base.link(out, base.config | {"final_logit_softcapping": SOFTCAP})
    codes = base.codes()
    settings = {"template": "karpo-blocks-v1", "codes": list(codes), "token_ids": list(codes.values())}
    settings |= {"attention": "bidirectional", "base_model": "lab/base", "marker": "<mask>"}
    rest = {"temperatures": TEMPERATURES, "max_pixels": 1638400, "readout_dtype": "float32", "backbone": None}
    (out / "decision_config.json").write_text(json.dumps(settings | rest | {"format_version": 1}) + "\n")
    save_file({"weight": normal(SEED, len(codes), base.hidden).bfloat16()}, out / "readout.safetensors")


def sieve(base: "Base", out: Path) -> None:
    """It needs a tokenizer with Gemma 4's control tokens."""
    base.link(out, base.config)
    table = {"choice": 1.4, "choice:10-25": 0.7, "choice:2:text": 2.0, "noul:2:empty": 0.5, "score:3-4:struct": 3.0}
    saved = {"readout": "letters", "global_attention": "bidirectional", "attention_rule": "A", "temperature": 1.2}
    more = {"temperatures": {"rule": "type_options_state", "table": table}, "serving": {"reads": 1, "orders": 2}}
    torch.save(saved | more, out / "head.pt")


def write_settings(base: "Base", out: Path, **settings: object) -> None:
    labels = {"choice": list(base.codes()), "score": list("0123456789"), "noul": ["N", "Y"]}
    (out / "decision.json").write_text(json.dumps({"labels": labels, "temperature": TEMPERATURES} | settings) + "\n")


def template(base: "Base", out: Path) -> None:
    base.link(out, base.config, pictures=True)
    write_settings(base, out, noul_options=["false", "true"], adapter="lora")
    (out / "decision_template.jinja").write_text(TEMPLATE)
    targets = ["v_proj", "down_proj"]
    tensors: Inventory = {}
    for name, size in base.shapes().items():
        module = "base_model.model." + name.removesuffix(".weight")
        if name.startswith(LANGUAGE) and module.rpartition(".")[2] in targets:
            tensors[f"{module}.lora_A.weight"] = (base.rank, size[1])
            tensors[f"{module}.lora_B.weight"] = (size[0], base.rank)
    (out / "lora").mkdir(exist_ok=True)
    write_safetensors(out / "lora/adapter_model.safetensors", tensors, RandomSource(tensors, SEED, "cpu"))
    lora = {"peft_type": "LORA", "r": base.rank, "lora_alpha": 32, "bias": "none", "target_modules": targets}
    write_json(out / "lora/adapter_config.json", lora)


def template_plain(base: "Base", out: Path) -> None:
    base.link(out, base.config, pictures=True)
    write_settings(base, out, labels={"choice": list(base.codes())})


def template_joint(base: "Base", out: Path) -> None:
    base.link(out, base.config)
    write_settings(base, out, chat_template=JOINT_TEMPLATE, sanitize_control_tokens=False)


def jev(base: "Base", out: Path) -> None:
    """The head is a shard of its own, and attention goes both ways."""
    rows, offsets = 267, {"noul": 0, "score": 2, "choice": 12}
    inner = base.config | {"text_config": base.config["text_config"] | {"is_causal": False}}
    config = {"model_type": "jev", "architectures": ["JevForDecision"], "hidden_size": base.hidden}
    config |= {"num_verbalizers": rows, "offsets": offsets, "softcap": SOFTCAP, "text_config": inner}
    base.link(out, config, pictures=True)
    head = {"proj.weight": normal(SEED, rows, base.hidden).bfloat16(), "proj.bias": normal(SEED + 1, rows).bfloat16()}
    save_file(head, out / "head-00001.safetensors", {"format": "pt"})
    index = out / "model.safetensors.index.json"
    if index.exists():
        shards = json.loads(index.read_text())["weight_map"]
        index.unlink()
    else:
        shards = dict.fromkeys(base.shapes(), (out / "model.safetensors").rename(out / "backbone.safetensors").name)
    write_json(index, {"metadata": {}, "weight_map": shards | dict.fromkeys(head, "head-00001.safetensors")})
    write_settings(base, out)
    (out / "decision_template.jinja").write_text(TEMPLATE)
