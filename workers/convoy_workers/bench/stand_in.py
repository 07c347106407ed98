"""Made-up images that cost a decoder what ImageNet's do."""

from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from convoy_workers.data.packing.config import PackConfig
from convoy_workers.data.packing.pack import pack

IMAGENET = {"train": 1_281_167, "val": 50_000}
CLASSES, IMAGES = 1000, 64


def pack_stand_in(folder: Path) -> str:
    random, source = np.random.default_rng(0), folder / "images"
    for split in IMAGENET:
        for number in range(IMAGES):
            file = source / split / str(number) / "image.jpg"
            file.parent.mkdir(parents=True)
            file.write_bytes(_like_a_photograph(random, *((500, 375) if number % 4 == 0 else (375, 500))))
    (classes := folder / "classes.txt").write_text("\n".join(map(str, range(CLASSES))))
    pack(PackConfig(source=str(source), dest=str(folder / "data"), classes=str(classes)))
    return str(folder / "data")


def _like_a_photograph(random: np.random.Generator, height: int, width: int) -> bytes:
    """Patches of colour and some grain. Like most of ImageNet, it has about 110 kB and full-resolution colour."""
    patches = Image.fromarray(random.integers(256, size=(height // 20, width // 20, 3), dtype=np.uint8))
    pixels = np.asarray(patches.resize((width, height), Image.Resampling.BICUBIC))
    grainy = pixels + 4 * random.standard_normal((height, width, 1), np.float32)
    return simplejpeg.encode_jpeg(grainy.clip(0, 255).astype(np.uint8), 95, colorsubsampling="444")
