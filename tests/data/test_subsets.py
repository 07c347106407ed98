from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from convoy_workers.data import reading
from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.subsets import SubsetConfig, training_splits
from convoy_workers.storage import LocalPath


def images_of(split):
    return set(split.index[["shard", "offset"]].tolist())


@given(st.floats(0.01, 1), st.floats(0.01, 1), st.floats(0.01, 0.5))
def test_parts_are_even_by_class_nested_and_apart_from_the_holdout(tiny_data, one, other, holdout):
    dataset, subsets = (
        open_dataset(tiny_data),
        [SubsetConfig(fraction=f, holdout=holdout) for f in sorted([one, other])],
    )
    (small, held), (large, held_again) = (training_splits(dataset, subset) for subset in subsets)
    assert images_of(small) <= images_of(large) and images_of(held) == images_of(held_again)
    assert not images_of(large) & images_of(held)
    assert (len(large), len(held)) == (subsets[1].trained_on(101), subsets[1].held_out(101))
    assert all(np.ptp(np.bincount(part.index["label"], minlength=7)) <= 2 for part in (small, large, held))


def test_without_a_holdout_a_run_validates_on_val(tiny_data):
    train, val = training_splits(open_dataset(tiny_data), SubsetConfig(fraction=0.25))
    assert (len(train), val.name, len(val)) == (25, "val", 23)


def test_the_bytes_between_far_images_are_not_read(tiny_data, monkeypatch):
    whole = open_dataset(tiny_data).open_split("train")
    rows = [0, 1, int(np.flatnonzero(whole.index["shard"] == 0)[-1])]
    expected, read_range, sizes = [reading.read_image(whole, row) for row in rows], LocalPath.read_range, []
    monkeypatch.setattr(reading, "LONGEST_GAP_READ", 8000)
    monkeypatch.setattr(
        LocalPath, "read_range", lambda file, at, size: sizes.append(size) or read_range(file, at, size)
    )
    assert [*reading.read_block(replace(whole, index=whole.index[rows]), 0, 2).values()] == expected
    assert len(sizes) == 2 and sum(sizes) < sum(map(len, expected)) + 8000
