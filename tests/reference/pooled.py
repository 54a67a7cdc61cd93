"""Makes the tensors of a checkpoint that checkpointtest.SavePooled has saved, on a device and without the disk."""

import base64
import json
import math
from pathlib import Path

import torch

TYPES = {"BF16": torch.bfloat16, "F32": torch.float32}
ALIGNMENT = 128  # values; the quick products need aligned matrices


def pooled_tensors(folder: Path, dtype: torch.dtype, device: str) -> dict[str, torch.Tensor]:
    """A tensor is its pool, repeated, from its phase on. The result is empty for an ordinary checkpoint.

    The tensors of one pool overlap, so a model takes little more memory than its embeddings. Clone what is to change.
    """
    tensors = {}
    for path in folder.glob("*.pooled"):
        file = json.loads(path.read_text())
        for index, data in enumerate(file["pools"]):
            members = {name: tensor for name, tensor in file["tensors"].items() if tensor["pool"] == index}
            stored = TYPES[next(iter(members.values()))["dtype"]]
            pool = torch.frombuffer(bytearray(base64.b64decode(data)), dtype=stored).to(device, dtype)
            largest = max(math.prod(tensor["shape"]) for tensor in members.values())
            # A pool's length is odd, so one of any ALIGNMENT turns starts at an aligned place.
            turns = ALIGNMENT if largest > len(pool) else 1
            repeated = pool.repeat(math.ceil(largest / len(pool)) + turns)
            for name, tensor in members.items():
                starts = range(tensor["phase"] // stored.itemsize, turns * len(pool), len(pool))
                count = math.prod(tensor["shape"])
                values = repeated[min(starts, key=lambda start: start % ALIGNMENT) :][:count].view(tensor["shape"])
                tensors[name] = values if count > len(pool) else values.clone()
    return tensors


def unshare(module: torch.nn.Module) -> None:
    for parameter in module.parameters():
        parameter.data = parameter.data.clone()
