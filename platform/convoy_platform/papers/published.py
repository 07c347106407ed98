"""The figures that the papers print, from results.csv."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# ILSVRC-2012 classification. The digest is of its 1,000 sorted wnids, one to a line.
ILSVRC_CLASSES_SHA256 = "385e0240499426c022b773be1ae4da780f057b89c9694c7f47199f62746b6edd"
ILSVRC_IMAGES = {"train": 1_281_167, "val": 50_000}


@dataclass(frozen=True)
class PublishedRow:
    """One net's own result on the ILSVRC-2012 validation images."""

    paper: str
    table: str
    model: str
    train_scale: str
    """`256`, or `256-512` for jitter."""
    method: str
    test_scales: str
    top1_error: float
    top5_error: float

    @property
    def protocol(self) -> str:
        return f"{self.method} at Q={self.test_scales}"


def scale_label(scale: tuple[int, int]) -> str:
    return "-".join(map(str, dict.fromkeys(scale)))


@cache
def published_rows() -> list[PublishedRow]:
    errors: dict[tuple[str, ...], dict[str, float]] = {}
    with (Path(__file__).parent / "results.csv").open(newline="", encoding="utf-8") as file:
        for line in csv.DictReader(file):
            is_own_single_net = line["n_models"] == "1" and not line["setting"]
            if is_own_single_net and (line["task"], line["split"]) == ("ilsvrc2012_cls", "val"):
                model = line["model"].replace("_", "-")
                key = (
                    line["paper"],
                    line["table"],
                    model,
                    line["train_scale"],
                    line["eval_method"],
                    line["test_scale"],
                )
                errors.setdefault(key, {})[line["metric"]] = float(line["value"])
    return [
        PublishedRow(*key, found["top1_error"], found["top5_error"])  # type: ignore[call-arg, arg-type]
        for key, found in errors.items()
        if {"top1_error", "top5_error"} <= found.keys()
    ]
