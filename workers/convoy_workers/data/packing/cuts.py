"""Cutting a val split from train, class by class."""

import hashlib
from collections import Counter, defaultdict

import numpy as np

from convoy_workers.data.packing.catalogue import Sample
from convoy_workers.data.packing.config import PackConfig
from convoy_workers.data.packing.naming import some_of
from convoy_workers.data.subsets import without_copies
from convoy_workers.errors import ConvoyError


def cut_val(splits: dict[str, list[Sample]], config: PackConfig) -> dict[str, list[Sample]]:
    if "val" in splits or "train" not in splits:
        raise ConvoyError(
            f"{'--per-class' if config.per_class else '--val-fraction'} cuts a val split from train, "
            f"but the source has {' and '.join(splits)}. Leave it out, or give only the training images."
        )
    by_class = defaultdict(list)
    for sample in splits["train"]:
        by_class[sample.class_id].append(sample)
    if config.per_class and (small := [name for name, found in by_class.items() if len(found) <= config.per_class]):
        fewest = min(map(len, by_class.values()))
        raise ConvoyError(
            f"--per-class {config.per_class} leaves no image for val of {some_of(small)}. "
            f"The smallest class has {fewest}: ask for fewer, or add images."
        )
    random = np.random.default_rng([config.seed, 1])
    cut: dict[str, list[Sample]] = {"train": [], "val": []}
    for samples in by_class.values():
        in_val, in_train = _shares(len(samples), config)
        originals, ranks = _originals(samples), random.permutation(len(samples))
        line = np.lexsort((ranks, ranks[originals]))  # copies stand together
        # Drawn from opposite ends, so that a smaller train split lies within a larger one.
        train = line[len(samples) - in_train :]
        val = without_copies(line[:in_val], train, originals)
        for split, places in (("train", train), ("val", val)):
            cut[split] += [samples[place] for place in np.sort(places)]
    if not cut["val"]:
        raise ConvoyError("No class has a second image to spare for val. Add images, or leave --val-fraction out.")
    return cut


def _shares(images: int, config: PackConfig) -> tuple[int, int]:
    """How many of a class's images go to val, and how many to train."""
    if config.per_class:
        return min(images - config.per_class, config.val_per_class or images), config.per_class
    in_val = min(max(round((config.val_fraction or 0) * images), 1), images - 1)
    return in_val, images - in_val


def _originals(samples: list[Sample]) -> np.ndarray:
    """For each sample, the first that has the same bytes. Only files of equal size are read."""
    sizes, first = Counter(sample.image.size for sample in samples), dict[bytes, int]()
    places = np.arange(len(samples))
    for place, sample in enumerate(samples):
        if sizes[sample.image.size] > 1:
            places[place] = first.setdefault(hashlib.sha256(sample.image.read()).digest(), place)
    return places
