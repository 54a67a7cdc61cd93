"""Writes tests/testdata/pictures: small files in every layout, and the pixels that the reference sees."""

import hashlib
import io
import random
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from transformers import AutoImageProcessor

from jobs import Json, write_lines
from prompts import open_image

TESTDATA = Path(__file__).resolve().parents[1] / "testdata"
FOLDER = TESTDATA / "pictures"

# PNG's colour types, with their samples per pixel and their depths.
PNG_LAYOUTS = {
    "grey": (0, 1, (1, 2, 4, 8, 16)),
    "rgb": (2, 3, (8, 16)),
    "palette": (3, 1, (1, 4, 8)),
    "grey-alpha": (4, 2, (8, 16)),
    "rgba": (6, 4, (8, 16)),
}
# The first column, first row and steps of each interlacing pass.
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]

SIZES = [(1, 1), (2, 3), (200, 1), (1, 200), (256, 256), (512, 256), (256, 512), (333, 777), (272, 304), (1366, 768)]
CAPPED_SIZES = [(1920, 1080, 1 << 20), (3840, 2160, 1 << 21), (1280, 720, 1 << 16), (6000, 31, 1 << 16)]


def noise(width: int, height: int) -> Image.Image:
    """Pixels that a test can make again from their place alone."""
    place = np.arange(width * height * 3, dtype=np.uint32)
    mixed = place * np.uint32(2654435761)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(2246822519)
    return Image.fromarray((mixed >> 24).astype(np.uint8).reshape(height, width, 3))


def png_chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png_rows(samples: NDArray[Any], depth: int) -> bytes:
    bits = (samples[..., None] >> np.arange(depth)[::-1]) & 1
    return b"".join(b"\0" + np.packbits(row.astype(np.uint8)).tobytes() for row in bits if row.size)


def png(layout: str, depth: int, *, interlaced: bool = False, transparent: bool = False) -> bytes:
    """Pillow cannot write most of these layouts."""
    colour_type, count, _ = PNG_LAYOUTS[layout]
    generator = np.random.default_rng(depth)
    samples = generator.integers(0, 1 << depth, (7, 13, count))
    # Low values show the clipping of 16-bit grey, and a zero alpha hides a colour.
    samples[::2] %= 300
    if layout in ("grey-alpha", "rgba"):
        samples[:, ::3, -1] = 0
    chunks = [png_chunk(b"IHDR", struct.pack(">IIBBBBB", 13, 7, depth, colour_type, 0, 0, interlaced))]
    chunks.append(png_chunk(b"gAMA", struct.pack(">I", 100000)))
    if layout == "palette":
        chunks.append(png_chunk(b"PLTE", generator.bytes(3 << depth)))
    if transparent:
        hidden = b"\0\x80" if layout == "palette" else samples[0, 0].astype(">u2").tobytes()
        chunks.append(png_chunk(b"tRNS", hidden))
    passes = [samples[y::down, x::across] for x, y, across, down in ADAM7] if interlaced else [samples]
    chunks.append(png_chunk(b"IDAT", zlib.compress(b"".join(png_rows(part, depth) for part in passes))))
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks) + png_chunk(b"IEND", b"")


def saved(image: Image.Image, file_format: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def resampled(jpeg: bytes, factors: int) -> bytes:
    """Rewrites the luma's sampling factors. With as many blocks in a unit, that only shuffles them."""
    at = jpeg.index(b"\xff\xc0") + 11
    return jpeg[:at] + bytes([factors]) + jpeg[at + 1 :]


def coloured_edges() -> Image.Image:
    """A piece of a real page, with saturated blocks on which chroma upsampling shows."""
    image = open_image((TESTDATA / "screens/checkout-1280x720.png").read_bytes()).crop((200, 535, 267, 580))
    image.paste(noise(6, 3).resize((30, 15), Image.Resampling.NEAREST), (37, 30))
    return image


def exact_files() -> Iterator[tuple[str, bytes]]:
    for layout, (_, _, depths) in PNG_LAYOUTS.items():
        for depth in depths:
            yield f"{layout}-{depth}.png", png(layout, depth)
    for layout, depth in [("grey", 2), ("grey", 16), ("rgb", 8), ("rgb", 16), ("palette", 4)]:
        yield f"{layout}-{depth}-transparent.png", png(layout, depth, transparent=True)
    for layout, depth in [("rgb", 8), ("rgba", 8), ("palette", 4)]:
        yield f"{layout}-{depth}-interlaced.png", png(layout, depth, interlaced=True)
    yield "lossless.webp", saved(coloured_edges(), "WEBP", lossless=True)
    yield "lossless-alpha.webp", saved(Image.open(io.BytesIO(png("rgba", 8))), "WEBP", lossless=True, exact=True)


def lossy_files() -> Iterator[tuple[str, bytes]]:
    image = coloured_edges()
    for ratio in ("4:4:4", "4:2:2", "4:2:0"):
        yield ratio.replace(":", "") + ".jpg", saved(image, "JPEG", subsampling=ratio, quality=90)
    yield "440.jpg", resampled(saved(image.crop((35, 13, 67, 45)), "JPEG", subsampling="4:2:2"), 0x12)
    yield "411.jpg", resampled(saved(image.crop((35, 13, 67, 45)), "JPEG", subsampling="4:2:0"), 0x41)
    yield "narrow.jpg", saved(image.crop((40, 26, 44, 45)), "JPEG")
    yield "progressive.jpg", saved(image, "JPEG", progressive=True)
    yield "restarts.jpg", saved(image, "JPEG", restart_marker_blocks=2)
    yield "progressive-restarts.jpg", saved(image, "JPEG", progressive=True, restart_marker_blocks=2)
    yield "progressive-rows.jpg", saved(image, "JPEG", progressive=True, restart_marker_rows=1, subsampling="4:2:2")
    yield "grey.jpg", saved(image.convert("L"), "JPEG")
    yield "rgb.jpg", saved(image, "JPEG", keep_rgb=True)
    yield "cmyk.jpg", saved(Image.merge("CMYK", (*image.split(), image.convert("L"))), "JPEG")
    turned = Image.Exif()
    turned[0x0112] = 6
    yield "exif-turned.jpg", saved(image, "JPEG", exif=turned)
    yield "lossy.webp", saved(image, "WEBP")
    image.putalpha(image.convert("L"))
    yield "lossy-alpha.webp", saved(image, "WEBP", exact=True)


def refused_files() -> Iterator[tuple[str, bytes]]:
    for file_format in ("PNG", "WEBP", "GIF"):
        data = saved(noise(4, 4), file_format, save_all=True, append_images=[noise(4, 4).rotate(90)])
        yield f"animated.{file_format.lower()}", data


def resized(processor: Any, image: Image.Image, max_pixels: int = 1 << 24) -> Json:
    """Runs the image processor short of normalising, and puts its patches back in rows."""
    size = {"shortest_edge": 1 << 16, "longest_edge": max_pixels}
    output = processor(images=[image], size=size, do_rescale=False, do_normalize=False, return_tensors="pt")
    _, rows, columns = output["image_grid_thw"][0].tolist()
    patches = output["pixel_values"].numpy().reshape(rows // 2, columns // 2, 2, 2, 3, 2, 16, 16)[:, :, :, :, :, 0]
    pixels = patches.transpose(0, 2, 5, 1, 3, 6, 4).astype(np.uint8).tobytes()
    return {"width": columns * 16, "height": rows * 16, "sha256": hashlib.sha256(pixels).hexdigest()}


def noise_sizes() -> list[tuple[int, int, int]]:
    generator = random.Random(1)
    sizes = SIZES + [(generator.randint(5, 700), generator.randint(5, 700)) for _ in range(30)]
    return [(width, height, 1 << 24) for width, height in sizes] + CAPPED_SIZES


def write(folder: Path, files: Iterator[tuple[str, bytes]]) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files:
        (folder / name).write_bytes(data)
    return sorted(folder.iterdir())


def main() -> None:
    processor = AutoImageProcessor.from_pretrained(TESTDATA / "tiny/base")
    write(FOLDER / "refused", refused_files())
    lossy = write(FOLDER / "lossy", lossy_files())
    write(
        FOLDER / "lossy-decoded", ((f"{path.name}.png", saved(open_image(path.read_bytes()), "PNG")) for path in lossy)
    )
    exact = write(FOLDER / "exact", exact_files()) + sorted((TESTDATA / "screens").glob("*.png"))
    write_lines(
        FOLDER / "exact.jsonl",
        (
            {"file": path.relative_to(TESTDATA).as_posix(), **resized(processor, open_image(path.read_bytes()))}
            for path in exact
        ),
    )
    write_lines(
        FOLDER / "noise.jsonl",
        (
            {"from": [width, height], "max_pixels": cap, **resized(processor, noise(width, height), cap)}
            for width, height, cap in noise_sizes()
        ),
    )


if __name__ == "__main__":
    main()
