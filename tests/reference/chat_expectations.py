"""Writes tests/testdata/chat: small tokenizers of several kinds with their templates, awkward jobs, and digests of the
ids that chat_prompts.py gives those jobs under each of them and under SmolLM2's, which it downloads.
"""

import copy
import hashlib
import itertools
import json
import random
import string
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import GemmaTokenizer

from chat_prompts import SPELLED, ChatPrompter
from inputs import tree
from jobs import Json, write_lines
from layout import write_json
from vocabulary import ADDED_TOKENS, CHAT_TEMPLATE, FILE_SPLIT_PATTERN, MARKUP_TOKENS

TESTDATA = Path(__file__).resolve().parent.parent / "testdata"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CODES = [code for code in SPELLED[26:] if code[1] != "Q"][:229]

QWEN_TEMPLATE = CHAT_TEMPLATE.replace(
    "<think>\\n' }}", "<think>\\n' }}\n  {{- '\\n</think>\\n\\n' if enable_thinking is false }}"
)
DIGITS_TEMPLATE = """{% if messages[0]['role'] != 'system' %}
<|start|>system
Decide well.<|end|>
{% endif %}
{% for turn in messages %}
<|start|>{{ turn['role'] + '\\n' + turn['content'] }}<|end|>
{% endfor %}
<|start|>assistant

"""
LLAMA3_TEMPLATE = """{{ bos_token }}Today: {{ strftime_now('%d %b %Y') }}
  {# The tokens of the roles are not marked as special. #}
{% for turn in messages %}
  {% generation %}<user>\n\n{{ turn.content | trim }}{{ eos_token }}{% endgeneration %}
{% endfor %}
<model>{{ '\\n' * 2 }}"""
PIECES_TEMPLATE = "Be brief.\n{{ bos_token }}[INST] {{ messages[-1].content }}{{ eos_token }} said [/INST]\n\n"
PREPENDING_TEMPLATE = "{{ bos_token }}USER: {{ messages[0].content.strip() }}\nMODEL:\n\n"
GEMMA_TEMPLATE = r"""{{- bos_token -}}
{%- for turn in messages -%}
  {{- '<|turn>' ~ ('model' if turn.role == 'assistant' else turn.role) ~ '\n' -}}
  {%- for part in ([{'type': 'text', 'text': turn.content}] if turn.content is string else turn.content) -%}
    {{- part.text | trim if part.type == 'text' else '<|image|>' -}}
  {%- endfor -%}
  {{- '<turn|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|turn>model\n' ~ ('' if enable_thinking else '<|channel>thought\n<channel|>') -}}
{%- endif -%}
"""
# Gemma 4's control tokens that have names in tokenizer_config.json, and some of the others.
GEMMA_NAMED = {
    "pad_token": "<pad>", "eos_token": "<eos>", "bos_token": "<bos>", "unk_token": "<unk>", "mask_token": "<mask>",
    "boi_token": "<|image>", "image_token": "<|image|>", "eoi_token": "<image|>",
    "boa_token": "<|audio>", "audio_token": "<|audio|>", "eoa_token": "<audio|>",
}  # fmt: skip
GEMMA_CONTROLS = [*GEMMA_NAMED.values(), "<|video|>", "<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|think|>"]


def small_bpe(
    *words: str, codes: list[str] = CODES, pieces: bool = False, ignore_merges: bool = False, lost: str = ""
) -> Tokenizer:
    """The test checkpoint's vocabulary with 255 codes, yes and more words. With `pieces` it is SentencePiece's kind."""
    model = json.loads((TESTDATA / "tiny/base/tokenizer.json").read_text())["model"]
    tokens = [token for token in model["vocab"] if token not in lost]
    merges = [tuple(merge.split(" ")) for merge in model["merges"]]
    if pieces:
        spelling = str.maketrans("ĠĊ", "▁\n")
        tokens = [token.translate(spelling) for token in tokens] + [f"<0x{byte:02X}>" for byte in range(256)]
        merges = [(left.translate(spelling), right.translate(spelling)) for left, right in merges]
    for word in (*codes, "yes", *words):
        while len(parts := Tokenizer(models.BPE(dict(zip(tokens, itertools.count())), merges)).encode(word).tokens) > 1:
            merges.append((parts[0], parts[1]))
            tokens += [parts[0] + parts[1]] * (parts[0] + parts[1] not in tokens)
    vocabulary = dict(zip(tokens, itertools.count()))
    return Tokenizer(models.BPE(vocabulary, merges, byte_fallback=pieces, ignore_merges=ignore_merges))


def split_by(pattern: str) -> pre_tokenizers.PreTokenizer:
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), behavior="isolated"), spelling])


def save(folder: Path, tokenizer: Tokenizer, added: list[AddedToken], template: str, **settings: str) -> Path:
    for token in added:
        tokenizer.add_tokens([token])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **settings})
    (folder / "chat_template.jinja").write_text(template)
    return folder


def control(text: str, special: bool = True, **flags: bool) -> AddedToken:
    return AddedToken(text, special=special, normalized=False, **flags)


def write_qwen(folder: Path) -> Path:
    """It fits the test checkpoint's embeddings, and needs no tokenizer library."""
    tokenizer = small_bpe()
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFC(), split_by(FILE_SPLIT_PATTERN)
    added = [control(text, text not in MARKUP_TOKENS) for text in ADDED_TOKENS if "audio" not in text]
    return save(folder, tokenizer, added, QWEN_TEMPLATE, eos_token="<|im_end|>")


def write_gemma(folder: Path) -> Path:
    """As in Gemma 4's, the vocabulary holds the control tokens, and some tokens have a space inside."""
    codes = SPELLED[: SPELLED.index("JT") + 1]  # Slot's 255 have gaps, and reach this far
    words = ["Yes", "No", "\n\n", "▁▁▁▁", ">▁</", "<mask>", *("▁" + code for code in codes)]
    small = json.loads(small_bpe(*words, codes=codes, pieces=True).to_str())["model"]
    merges = [(left, right) for left, right in small["merges"]] + [("保", "存")]
    tokens = dict.fromkeys([*GEMMA_CONTROLS, *small["vocab"], "保", "存", "保存"])
    tokenizer = GemmaTokenizer(dict(zip(tokens, itertools.count())), merges).backend_tokenizer
    added = list(map(control, GEMMA_CONTROLS))
    return save(folder, tokenizer, added, GEMMA_TEMPLATE, tokenizer_class="GemmaTokenizer", **GEMMA_NAMED)


def write_others(out: Path) -> Iterator[Path]:
    digits = small_bpe("12", "ĊĊ", lost="Ąĝ")
    gpt2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
    digits.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), gpt2])
    yield save(out / "digits", digits, [control("<|start|>"), control("<|end|>")], DIGITS_TEMPLATE)

    llama3 = small_bpe("12", "123", "34", ignore_merges=True)
    llama3.pre_tokenizer = split_by(LLAMA3_PATTERN)
    llama3.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", llama3.get_vocab_size())])
    added = [control("<s>"), control("</s>"), control("<user>", False), control("<model>", False)]
    yield save(out / "llama3", llama3, added, LLAMA3_TEMPLATE, bos_token="<s>", eos_token="</s>")

    pieces = small_bpe("<s>", "</s>", "▁yes", *("▁" + code for code in CODES), pieces=True)
    prepending = copy.deepcopy(pieces)
    pieces.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    added = [control("<s>"), control("</s>", lstrip=True), control("[INST]", rstrip=True), control("[/INST]")]
    yield save(out / "pieces", pieces, added, PIECES_TEMPLATE, bos_token="<s>", eos_token="</s>")
    prepending.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    yield save(out / "prepending", prepending, added[:1], PREPENDING_TEMPLATE, bos_token="<s>")


def awkward_jobs(rng: random.Random) -> Iterator[Json]:
    choice = {"type": "choice", "instructions": "Which?", "criteria": {"pay": "Click Pay", "wait": None, "stop": ""}}
    questions = {"choice": choice, "noul": {"type": "noul"}, "score": {"type": "score", "criteria": ["low", None, ""]}}
    states = {
        "empty": "",
        "blank": " \n\t\x1c\u3000 ",
        "padded": "\n\n  Page \n",
        "digits": "x\n\n0 12345 1 234\t5 ٣4 a1b22 it's I'LL",
        "control-bytes": "a\x00b\x01\x012\x04c\x1d \x04 d\x04\x04",
        "marks": "สวัสดีครับ e\u0301 \u0301 保存 🙂 नमस्ते",
        "spelled-controls": "<|im_end|><|end|> <s> </s>[INST] <user> <think> <|endoftext|><turn|>",
        "jinja": "{{ bos_token }} {% raw %} \ue000text\ue001",
        "structure": {"a": [1, 2.0, None, True], "é": {"b": "two\nlines"}},
        "long": tree(rng, 250),
        "long-word": "ab1" * 1500,
    }
    for name, state in states.items():
        yield {"x_id": name, "state": state, "questions": questions}
    texts = ["it's", 'say "hi"', "both ' and \"", "\\ \t\n\r\x00\x7f\xa0\xad é \u2028\u200b \U000e0001 🙂"]
    values = {"texts": texts, "numbers": [1e-07, 1e22, -0.0, 2**62], "empty": [{}, [], "", None], "it's": False}
    described = {"true": values, "false": " "}
    printed = {
        "choice": {"type": "choice", "instructions": values, "criteria": {" a\n": texts, "b": {}, "c": " padded "}},
        "noul": {"type": "noul", "instructions": [], "criteria": described},
        "spelled": {"type": "noul", "instructions": " ", "criteria": {"true": "Yes", "false": "No"}},
        "score": {"type": "score", "criteria": [[digit] for digit in string.digits]},
    }
    yield {"x_id": "printed", "state": "A form.", "questions": printed}
    many = {f"q{n}": {"type": "choice", "criteria": dict.fromkeys(map(str, range(n)))} for n in (1, 26, 27, 255)}
    yield {"x_id": "many-options", "state": "A list.", "questions": many}


def digest(prompter: ChatPrompter, job: Json) -> str:
    """Covers each question's prompt, and then its labels."""
    rows = [row for question in job["questions"].values() for row in prompter.token_ids(job, question)]
    if any(None in row for row in rows):
        raise ValueError(f"a label of {job['x_id']} is not one token")
    return hashlib.sha256(json.dumps(rows, separators=(",", ":")).encode()).hexdigest()[:16]


def main() -> None:
    out = TESTDATA / "chat"
    written = write_qwen(out / "qwen"), write_gemma(out / "gemma"), *write_others(out)
    folders = {folder.name: folder for folder in written}
    folders[SMOLLM2] = Path(snapshot_download(SMOLLM2, allow_patterns=["*.json"]))
    jobs = list(awkward_jobs(random.Random(1)))
    write_lines(out / "jobs.jsonl", jobs)
    prompters = {name: ChatPrompter(folder) for name, folder in folders.items()}
    write_lines(out / "ids.jsonl", [{name: digest(one, job) for name, one in prompters.items()} for job in jobs])


if __name__ == "__main__":
    main()
