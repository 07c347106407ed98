"""The mean and covariance of a split's pixels."""

from pathlib import Path

import numpy as np

from convoy_workers.data.decoding import decode
from convoy_workers.data.packing.progress import Advance, Pool
from convoy_workers.data.packing.tars import Extent

_IMAGES = 2000
_IMAGES_PER_TASK = 50
_PIXELS_PER_IMAGE = 4096


def colour_statistics(shards: list[Path], index: np.ndarray, seed: int, pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """Each image of a seeded sample counts equally, whatever its size."""
    chosen = np.sort(np.random.default_rng([seed, 2]).permutation(len(index))[:_IMAGES])

    def moments(positions: np.ndarray, advance: Advance) -> np.ndarray:
        total = np.zeros((4, 4))
        for position, row in zip(positions, index[positions], strict=True):
            with shards[row["shard"]].open("rb") as file:
                pixels = decode(Extent(int(row["offset"]), int(row["size"])).read(file)).reshape(-1, 3)
            # Picking pixels keeps their variance, where shrinking the image would lower it.
            picked = np.random.default_rng([seed, position]).integers(len(pixels), size=_PIXELS_PER_IMAGE)
            with_ones = np.column_stack([pixels[picked], np.ones(_PIXELS_PER_IMAGE)])
            total += with_ones.T @ with_ones
            advance(1)
        return total

    tasks = [chosen[start : start + _IMAGES_PER_TASK] for start in range(0, len(chosen), _IMAGES_PER_TASK)]
    sums = np.sum(pool.map("measuring colour", moments, tasks, len(chosen)), axis=0)
    averages = sums / sums[3, 3]
    mean = averages[3, :3]
    return mean, averages[:3, :3] - np.outer(mean, mean)
