"""Sets SmolLM2's and Qwen3's times beside their peers', as Markdown. The exit status is 1 if a target is missed.

plain.py config    prints the sizes of Qwen3-4B, for the floor
plain.py RESULTS
"""

import json
import sys
from pathlib import Path

from targets import Target, benchmark_medians, by_field, print_tables, target_table

QWEN3_4B = {
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "head_dim": 128,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 36,
    "layer_types": ["full_attention"] * 36,
}


def main(folder: Path) -> int:
    peers, targets = json.loads((folder / "plain.json").read_text()), []
    for device, part, peer, least in (("cuda", "compiled", "compiled", 1.3), ("cpu", "cpu", "fp32", 1.0)):
        for row in by_field(folder / f"plain-{device}.jsonl", "run").values():
            tokens, ours = round(row["tokens_per_job"]), row["engine"]["device_p50_ms"]
            theirs = peers[part]["ms"][str(tokens)]
            measure = f"SmolLM2 at {tokens:,} tokens on {peers[part]['hardware']}: {peer} Transformers' {theirs:.2f} ms"
            targets.append(Target(f"{measure} over {ours:.2f}", theirs / ours, least))
    passes, floor = benchmark_medians(folder / "qwen3.txt"), json.loads((folder / "qwen3.json").read_text())["floor"]
    for tokens in (712, 2048):
        ours, products = passes[f"tokens={tokens}"], floor["ms"][f"products_{tokens}"]
        measure = f"Qwen3-4B at {tokens:,} tokens: {ours:.2f} ms over its products' {products:.2f}"
        targets.append(Target(measure, ours / products, most=1.2))
    print_tables(target_table(targets))
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    if sys.argv[1] == "config":
        print(json.dumps(QWEN3_4B))
    else:
        sys.exit(main(Path(sys.argv[1])))
