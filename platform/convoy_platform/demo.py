"""The main job in miniature, on the handwritten digits that scikit-learn ships."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from convoy_platform import environment
from convoy_platform.recipes.library import build_spec
from convoy_platform.specs import EvalSpec, JobSpec, PackSpec
from convoy_workers.data.manifest import MANIFEST_FILE

DIGIT_SIDE = 80
# A mirrored digit is another digit, or none.
SETTINGS = {"preset": "small", "augment.flip": False, "schedule.epochs": 15}


def run_demo(carry_out: Callable[[JobSpec], str]) -> list[str]:
    """Pack, train A, warm start D from it, and score both. `carry_out` finishes a job and gives its id."""
    data = environment.home() / "data" / "digits"
    if not (data / MANIFEST_FILE).exists():
        with tempfile.TemporaryDirectory() as images:
            write_digits(Path(images))
            carry_out(PackSpec(source=images, dest=str(data), val_fraction=0.2))

    trained: list[str] = []
    for recipe in ("vgg-a", "vgg-d"):
        own = {
            "data": str(data),
            "name": f"demo {recipe}",
            "init.warm_start": trained[0] if trained else None,
        }
        trained.append(carry_out(build_spec(recipe, [SETTINGS, own])))
    for run_id in trained:
        carry_out(EvalSpec(models=(run_id,), data=str(data)))
    return trained


def write_digits(folder: Path, most: int | None = None) -> None:
    """Alpaydin and Kaynak's 1,797 digits (UCI, 1998), enlarged from 8 x 8, in class folders."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for number, (ink, label) in enumerate(zip(digits.images[:most], digits.target[:most], strict=True)):
        file = folder / str(label) / f"{number}.jpg"
        file.parent.mkdir(exist_ok=True)
        image = Image.fromarray(np.pad(255 * ink / 16, 1).astype(np.uint8))
        image.resize((DIGIT_SIDE, DIGIT_SIDE), Image.Resampling.BICUBIC).save(file, quality=95)
