"""Rewrites tests/testdata/tiny/wide_tower.json: what a vision tower with heads of 72 makes of one picture.

The weights are those that TestWideTowerMatchesTransformers in engine/cpu saves.
"""

import argparse
import json
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoImageProcessor

from models import load_base

TINY = Path(__file__).resolve().parent.parent / "testdata" / "tiny"
WIDTH, HEIGHT = 160, 128  # 80 patches: a whole block and part of one


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    tower = load_base(parser.parse_args().model, "image", torch.float32, "cpu").model.visual
    picture = Image.frombytes("RGB", (WIDTH, HEIGHT), bytes(i * i // 7 % 256 for i in range(3 * WIDTH * HEIGHT)))
    inputs = AutoImageProcessor.from_pretrained(TINY / "base")(images=[picture], do_resize=False, return_tensors="pt")
    rows = tower(inputs["pixel_values"], grid_thw=inputs["image_grid_thw"]).pooler_output.tolist()
    features = [[round(value, 6) for value in row] for row in rows]
    (TINY / "wide_tower.json").write_text(json.dumps({"width": WIDTH, "height": HEIGHT, "features": features}) + "\n")


if __name__ == "__main__":
    main()
