import json
import os
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import webdataset
from hypothesis import given, settings
from hypothesis import strategies as st

from convoy_workers.data.packing.images import checked_size
from convoy_workers.data.packing.verify import verify
from tests.packing.sources import (
    classes_by_name,
    contents,
    counts,
    kaggle,
    noise,
    noisy_classes,
    run_pack,
    stored,
    tar_of,
    write,
)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_webdataset_reads_what_the_index_describes(packed):
    dataset = packed(kaggle(), shard_megabytes=0.002)
    urls = list(map(str, dataset.open_split("train").shards))
    read = [
        (
            dataset.manifest.classes[int(each["cls"])],
            each["jpg"],
            json.loads(each.get("json", "{}")).get("boxes", []),
        )
        for each in webdataset.WebDataset(urls, shardshuffle=False)
    ]
    assert len(urls) > 1
    assert read == [(sample.class_id, sample.image, sample.boxes) for sample in stored(dataset)]


def test_classes_are_mixed_across_and_within_shards(packed):
    files = noisy_classes(10, 100)
    index = packed(files, shard_megabytes=sum(map(len, files.values())) / 9.9e6).open_split("train").index
    assert all(95 <= count <= 105 for count in np.bincount(index["shard"]))
    assert [len(set(index["label"][index["shard"] == shard])) for shard in range(10)] == [10] * 10
    assert len(set(index["label"][:32])) >= 8


def test_the_seed_alone_decides_the_bytes(source, tmp_path):
    write(source, noisy_classes())
    for name, options in {"one": {"threads": 1}, "many": {"threads": 4}, "other": {"seed": 1}}.items():
        run_pack(source, tmp_path / name, shard_megabytes=0.01, **options)
    assert contents(tmp_path / "one") == contents(tmp_path / "many") != contents(tmp_path / "other")


def test_dots_repeats_and_odd_names_stay_distinct(packed):
    names = ["x/a.b.JPEG", "x/a.c.JPEG", "x/1.jpg", "x/1.png", "y/1.jpg", "y/sub/1.jpg", f"é/{'長' * 70}.jpg"]
    files = {name: noise(seed) for seed, name in enumerate(names)}
    dataset = packed(files)
    assert {sample.name: sample.image for sample in stored(dataset)} == files
    assert classes_by_name(dataset) == {name: name[0] for name in names}


def test_names_that_are_not_text(source, dest):
    write(source, {"a.tar": tar_of({os.fsdecode(b"\xff/\xfe.jpg"): noise(0), os.fsdecode(b"b/\xfd.jpg"): b""})})
    dataset = run_pack(source / "a.tar", dest)
    assert (counts(dataset), len(dataset.manifest.skipped)) == ({"train": 1}, 1)


@settings(max_examples=15)
@given(
    sizes=st.lists(st.integers(2, 12), min_size=1, max_size=4),
    fraction=st.floats(0.01, 0.99),
    megabytes=st.floats(0.001, 0.05),
    seed=st.integers(0, 2**64),
)
def test_a_val_cut_takes_its_share_of_each_class_and_loses_nothing(tmp_path_factory, sizes, fraction, megabytes, seed):
    folder = tmp_path_factory.mktemp("cut")
    files = {f"c{c}/{n}.jpg": noise(100 * c + n) for c, size in enumerate(sizes) for n in range(size)}
    options = {"val_fraction": fraction, "shard_megabytes": megabytes, "seed": seed}
    dataset = run_pack(write(folder / "source", files), folder / "dest", **options)
    train, val = stored(dataset), stored(dataset, "val")
    assert sorted((sample.name, sample.image) for sample in train + val) == sorted(files.items())
    taken = Counter(sample.class_id for sample in val)
    for c, size in enumerate(sizes):
        assert 0 < taken[f"c{c}"] < size
        assert abs(taken[f"c{c}"] - fraction * size) < 1
    assert verify(str(folder / "dest")) == []


def test_the_val_cut_follows_the_seed(source, tmp_path):
    write(source, noisy_classes())
    first, again, other = (
        set(run_pack(source, tmp_path / str(n), val_fraction=0.3, seed=seed).sample_names("val"))
        for n, seed in enumerate([0, 0, 1])
    )
    assert first == again != other


def test_memory_does_not_hold_the_images(source, dest):
    image = noise(0) + bytes(1_000_000)
    write(source, {"set.tar": tar_of({f"c{n % 2}/{n}.jpg": image for n in range(60)})})
    checked_size(image)  # loads Numba
    tracemalloc.start()
    try:
        dataset = run_pack(source, dest, threads=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert counts(dataset) == {"train": 60}
    assert peak < 20e6
