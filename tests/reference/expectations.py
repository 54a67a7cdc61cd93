"""What expect.py writes and compare.py reads."""

import hashlib
from pathlib import Path

# The keys under which a question holds Transformers' probabilities in each precision.
REFERENCE = "probabilities"
BF16 = {"separate": "bf16_separate", "merged": "bf16_merged"}
PEERS = {"bf16": BF16, "fp8": {"separate": "fp8_separate", "merged": "fp8_merged"}}
WAYS = [key for modes in PEERS.values() for key in modes.values()]

SAMPLE_BYTES = 1 << 20


def fingerprint(base: Path, adapters: Path) -> str:
    """Tells one set of random weights from another by the end of each file, without reading gigabytes."""
    digest = hashlib.sha256()
    for path in sorted(base.glob("*.safetensors")) + sorted(adapters.glob("*/*.safetensors")):
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - SAMPLE_BYTES))
            digest.update(file.read())
    return digest.hexdigest()[:16]
