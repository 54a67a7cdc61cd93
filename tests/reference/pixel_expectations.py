"""Writes tests/testdata/pictures: small files in every layout, and the pixels that the reference sees."""

import argparse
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
from PIL import ExifTags, Image, ImageOps
from transformers import AutoImageProcessor, Gemma4ImageProcessor, Gemma4UnifiedImageProcessor

from jobs import Json, write_lines
from pictures import open_image

TESTDATA = Path(__file__).resolve().parents[1] / "testdata"
FOLDER = TESTDATA / "pictures"

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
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
ORIENTATIONS = range(1, 9)

SIZES = [(1, 1), (2, 3), (200, 1), (1, 200), (256, 256), (512, 256), (256, 512), (333, 777), (272, 304), (1366, 768)]
CAPPED_SIZES = [(1920, 1080, 1 << 20), (3840, 2160, 1 << 21), (1280, 720, 1 << 16), (6000, 31, 1 << 16)]
# With Gemma's budget of tokens. Among them are pictures that keep their size, and some with a side that comes to 0.
GEMMA_SIZES = [(width, height, 70) for width, height in [*SIZES, (480, 336), (710, 10), (9, 777), (700, 10)]]
GEMMA_SIZES += [(1920, 1080, tokens) for tokens in (140, 280, 560, 1120)] + [(1280, 720, 280), (2880, 1800, 280)]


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
    # Low values show which byte of 16 bits is kept, and a zero alpha hides a colour.
    samples[::2] %= 300
    if layout in ("grey-alpha", "rgba"):
        samples[:, ::3, -1] = 0
    chunks = [png_chunk(b"IHDR", struct.pack(">IIBBBBB", 13, 7, depth, colour_type, 0, 0, interlaced))]
    chunks.append(png_chunk(b"gAMA", struct.pack(">I", 100000)))
    if layout == "palette":
        chunks.append(png_chunk(b"PLTE", generator.bytes(3 << depth)))
    if transparent and (layout, depth) == ("rgb", 16):
        # Pillow compares the key's low bytes with the pixels' high ones. s1q follows the standard.
        samples[0, 0] = (0x1111, 0x8080, 0x4444)
    if transparent:
        hidden = b"\0\x80" if layout == "palette" else samples[0, 0].astype(">u2").tobytes()
        chunks.append(png_chunk(b"tRNS", hidden))
    passes = [samples[y::down, x::across] for x, y, across, down in ADAM7] if interlaced else [samples]
    chunks.append(png_chunk(b"IDAT", zlib.compress(b"".join(png_rows(part, depth) for part in passes))))
    return PNG_SIGNATURE + b"".join(chunks) + png_chunk(b"IEND", b"")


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


def oriented(orientation: int, endian: str = ">") -> Image.Exif:
    exif = Image.Exif()
    exif.endian = endian
    exif[ExifTags.Base.Make] = "a tag before the orientation"
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def with_marked_exif(webp: bytes) -> bytes:
    """Starts the last chunk, which is the EXIF, with JPEG's marker, as some writers do."""
    at = webp.rindex(b"EXIF")
    (length,) = struct.unpack_from("<I", webp, at + 4)
    body = webp[8:at] + b"EXIF" + struct.pack("<I", length + 6) + b"Exif\0\0" + webp[at + 8 :]
    return b"RIFF" + struct.pack("<I", len(body)) + body


def without_huffman_tables(jpeg: bytes) -> bytes:
    """Makes a frame of Motion JPEG, which leaves the standard tables out."""
    return jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xda") :]


def every_level_at_every_alpha() -> Image.Image:
    alpha = Image.linear_gradient("L")
    level = alpha.transpose(Image.Transpose.TRANSPOSE)
    return Image.merge("RGBA", (level, ImageOps.invert(level), alpha, alpha))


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
    yield "every-alpha.png", saved(every_level_at_every_alpha(), "PNG", optimize=True)
    for orientation in ORIENTATIONS:
        yield f"exif-{orientation}.png", saved(noise(7, 4), "PNG", exif=oriented(orientation))
        yield f"exif-{orientation}.webp", saved(noise(7, 4), "WEBP", lossless=True, exif=oriented(orientation, "<"))
    yield "exif-marked.webp", with_marked_exif(saved(noise(7, 4), "WEBP", lossless=True, exif=oriented(6)))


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
    yield "motion.jpg", without_huffman_tables(saved(image, "JPEG", subsampling="4:2:2"))
    for orientation in ORIENTATIONS:
        exif = oriented(orientation, "<>"[orientation % 2])
        yield f"exif-{orientation}.jpg", saved(image.crop((35, 26, 54, 37)), "JPEG", exif=exif)
    yield "exif-8.webp", saved(image.crop((35, 26, 54, 37)), "WEBP", exif=oriented(8))
    yield "lossy.webp", saved(image, "WEBP")
    image.putalpha(image.convert("L"))
    yield "lossy-alpha.webp", saved(image, "WEBP", exact=True)


def large_files() -> Iterator[tuple[str, bytes]]:
    """Small files that are large once decoded, in the layouts that take the most memory."""
    image = Image.new("RGBA", (1024, 768), (200, 30, 90, 128))
    image.paste(noise(4, 4))
    colour = image.convert("RGB")
    yield "turned.jpg", saved(colour, "JPEG", exif=oriented(6), optimize=True)
    yield "progressive-444.jpg", saved(colour, "JPEG", progressive=True, subsampling="4:4:4")
    yield "progressive-restarts.jpg", saved(colour, "JPEG", progressive=True, restart_marker_rows=1)
    yield "progressive-cmyk.jpg", saved(colour.convert("CMYK"), "JPEG", progressive=True)
    yield "lossy-alpha.webp", saved(image, "WEBP")
    yield "lossless.webp", saved(image, "WEBP", lossless=True)
    passes = (np.zeros((768, 1024, 4), int)[y::down, x::across] for x, y, across, down in ADAM7)
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 1024, 768, 16, 6, 0, 0, 1))
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(png_rows(part, 16) for part in passes)))
    yield "rgba-16-interlaced.png", PNG_SIGNATURE + header + pixels + png_chunk(b"IEND", b"")


def refused_files() -> Iterator[tuple[str, bytes]]:
    for file_format in ("PNG", "WEBP", "GIF"):
        data = saved(noise(4, 4), file_format, save_all=True, append_images=[noise(4, 4).rotate(90)])
        yield f"animated.{file_format.lower()}", data


def unused_alpha_files() -> Iterator[tuple[str, bytes]]:
    opaque = Image.linear_gradient("L").resize((32, 32)).convert("RGB")
    unused = opaque.copy()
    unused.putalpha(0)
    yield "opaque.png", saved(opaque, "PNG")
    yield "lossless.webp", saved(unused, "WEBP", lossless=True, exact=True)
    yield "lossy.webp", saved(unused, "WEBP", quality=95, exact=True)


def resized(processor: Any, image: Image.Image, max_pixels: int = 1 << 24) -> Json:
    """Runs the image processor short of normalising, and puts its patches back in rows."""
    size = {"shortest_edge": 1 << 16, "longest_edge": max_pixels}
    output = processor(images=[image], size=size, do_rescale=False, do_normalize=False, return_tensors="pt")
    _, rows, columns = output["image_grid_thw"][0].tolist()
    patches = output["pixel_values"].numpy().reshape(rows // 2, columns // 2, 2, 2, 3, 2, 16, 16)[:, :, :, :, :, 0]
    pixels = patches.transpose(0, 2, 5, 1, 3, 6, 4).astype(np.uint8).tobytes()
    return {"width": columns * 16, "height": rows * 16, "sha256": hashlib.sha256(pixels).hexdigest()}


def resized_for_gemma(image: Image.Image, tokens: int) -> Json:
    """The same for Gemma's two processors, which must agree."""
    results = []
    for kind, side in ((Gemma4ImageProcessor, 16), (Gemma4UnifiedImageProcessor, 48)):
        output = kind(max_soft_tokens=tokens)(images=[image], do_rescale=False, return_tensors="pt")
        columns, rows = (output["image_position_ids"][0].max(0).values + 1).tolist()
        patches = output["pixel_values"][0, : rows * columns].numpy().reshape(rows, columns, side, side, 3)
        pixels = patches.transpose(0, 2, 1, 3, 4).astype(np.uint8).tobytes()
        results.append({"width": columns * side, "height": rows * side, "sha256": hashlib.sha256(pixels).hexdigest()})
    assert results[0] == results[1]
    return results[0]


def noise_expectations(processor: Any) -> Iterator[Json]:
    for width, height, cap in noise_sizes():
        yield {"from": [width, height], "max_pixels": cap, **resized(processor, noise(width, height), cap)}
    for width, height, tokens in GEMMA_SIZES:
        yield {"from": [width, height], "max_soft_tokens": tokens, **resized_for_gemma(noise(width, height), tokens)}


def noise_sizes() -> list[tuple[int, int, int]]:
    generator = random.Random(1)
    sizes = SIZES + [(generator.randint(5, 700), generator.randint(5, 700)) for _ in range(30)]
    return [(width, height, 1 << 24) for width, height in sizes] + CAPPED_SIZES


def write(folder: Path, files: Iterator[tuple[str, bytes]]) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files:
        (folder / name).write_bytes(data)
    return sorted(folder.iterdir())


def expectations(processor: Any, paths: list[Path], root: Path) -> Iterator[Json]:
    for path in paths:
        yield {"file": path.relative_to(root).as_posix(), **resized(processor, open_image(path.read_bytes()))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the outside data, with PngSuite in pictures/pngsuite")
    data = parser.parse_args().data
    processor = AutoImageProcessor.from_pretrained(TESTDATA / "tiny/base")
    if data:
        suite = sorted(data.glob("pictures/pngsuite/*.png"))
        write_lines(FOLDER / "pngsuite.jsonl", expectations(processor, suite, data))
    write(FOLDER / "refused", refused_files())
    write(FOLDER / "unused-alpha", unused_alpha_files())
    write(FOLDER / "large", large_files())
    lossy = write(FOLDER / "lossy", lossy_files())
    write(
        FOLDER / "lossy-decoded", ((f"{path.name}.png", saved(open_image(path.read_bytes()), "PNG")) for path in lossy)
    )
    exact = write(FOLDER / "exact", exact_files()) + sorted((TESTDATA / "screens").glob("*.png"))
    exact += sorted((FOLDER / "ordinary").glob("*.png"))
    write_lines(FOLDER / "exact.jsonl", expectations(processor, exact, TESTDATA))
    write_lines(FOLDER / "noise.jsonl", noise_expectations(processor))


if __name__ == "__main__":
    main()
