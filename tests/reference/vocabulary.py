"""The tokenizer, chat template and preprocessor files of a checkpoint folder."""

import gzip
import json
import shutil
from collections.abc import Iterable
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

# Qwen3.5's added tokens in id order. The last group is declared in tokenizer_config.json alone.
CONTROL_TOKENS = [
    f"<|{name}|>"
    for name in (
        "endoftext im_start im_end object_ref_start object_ref_end box_start box_end quad_start quad_end "
        "vision_start vision_end vision_pad image_pad video_pad"
    ).split()
]
MARKUP_TOKENS = (
    "<tool_call> </tool_call> <|fim_prefix|> <|fim_middle|> <|fim_suffix|> <|fim_pad|> <|repo_name|> "
    "<|file_sep|> <tool_response> </tool_response> <think> </think>"
).split()
AUDIO_TOKENS = (
    "<|audio_start|> <|audio_end|> <tts_pad> <tts_text_bos> <tts_text_eod> <tts_text_bos_single> <|audio_pad|>"
).split()
ADDED_TOKENS = CONTROL_TOKENS + MARKUP_TOKENS + AUDIO_TOKENS

# The pattern in Qwen3.5's tokenizer.json. Transformers replaces it on loading, as s1q must.
FILE_SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# Covers what a decision needs: a system message, and a user message with at most one image.
CHAT_TEMPLATE = r"""{%- for turn in messages -%}
  {%- set body -%}
    {%- if turn.content is string -%}
      {{ turn.content }}
    {%- else -%}
      {%- for part in turn.content -%}
        {{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}
      {%- endfor -%}
    {%- endif -%}
  {%- endset -%}
  {{ '<|im_start|>' ~ turn.role ~ '\n' ~ body | trim ~ '<|im_end|>\n' }}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{ '<|im_start|>assistant\n<think>\n' }}
{%- endif -%}
"""


def train_tokenizer(folder: Path, corpus: Iterable[str], base_tokens: int) -> int:
    """Writes a byte-level BPE built like Qwen3.5's, and returns the id of its first added token.

    That id is `base_tokens`, or less if the corpus runs out of merges.
    """
    tokenizer = Tokenizer(models.BPE(continuing_subword_prefix="", end_of_word_suffix=""))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(FILE_SPLIT_PATTERN), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=base_tokens, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus, trainer)
    first_added = int(tokenizer.get_vocab_size())
    tokenizer.add_special_tokens([AddedToken(text, normalized=False) for text in CONTROL_TOKENS])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in MARKUP_TOKENS])

    document = json.loads(tokenizer.to_str())
    # Qwen3.5's file spells a merge as one string, where the library now writes a pair.
    document["model"]["merges"] = [" ".join(pair) for pair in document["model"]["merges"]]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(document, ensure_ascii=False) + "\n", encoding="utf-8")
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    write_tokenizer_config(folder, first_added)
    write_preprocessor(folder)
    return first_added


def write_tokenizer_config(folder: Path, first_added: int) -> None:
    flags = dict.fromkeys(("lstrip", "rstrip", "normalized", "single_word"), False)
    settings = {
        "tokenizer_class": "Qwen2Tokenizer",
        "add_prefix_space": False,
        "bos_token": None,
        "unk_token": None,
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "model_max_length": 262144,
        "added_tokens_decoder": {
            str(first_added + index): {"content": text, "special": text not in MARKUP_TOKENS, **flags}
            for index, text in enumerate(ADDED_TOKENS)
        },
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")


def write_preprocessor(folder: Path) -> None:
    settings = {
        "processor_class": "Qwen3VLProcessor",
        "image_processor_type": "Qwen2VLImageProcessorFast",
        "patch_size": 16,
        "merge_size": 2,
        "temporal_patch_size": 2,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        "size": {"shortest_edge": 256 * 256, "longest_edge": 4096 * 4096},
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(settings, indent=2) + "\n")


def unpack_tokenizer(source: Path, folder: Path) -> None:
    """Makes `folder` loadable by Prompter from a real tokenizer, whose tokenizer.json may be gzipped."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("tokenizer_config.json", "chat_template.jinja"):
        shutil.copyfile(source / name, folder / name)
    packed = source / "tokenizer.json.gz"
    data = gzip.decompress(packed.read_bytes()) if packed.exists() else (source / "tokenizer.json").read_bytes()
    (folder / "tokenizer.json").write_bytes(data)
    write_preprocessor(folder)
