"""Opens a picture with Pillow as people see it: upright, and on white where it is transparent."""

import io

import numpy as np
from PIL import Image, ImageOps


def eight_bit_grey(image: Image.Image) -> Image.Image:
    """Keeps the top 8 bits. Pillow does so for every other 16-bit layout, but clips this one."""
    levels = np.asarray(image)
    alpha = np.where(levels == image.info.get("transparency", -1), 0, 255)
    return Image.fromarray(np.stack([levels >> 8, alpha], axis=-1).astype(np.uint8))


def open_image(data: bytes) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode == "I;16":
        image = eight_bit_grey(image)
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
