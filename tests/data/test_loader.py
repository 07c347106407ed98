import shutil
import threading
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch

from convoy_workers.data.augmentation import Augmentation
from convoy_workers.data.config import AugmentConfig
from convoy_workers.data.loader import NO_LABEL, TrainLoader
from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.net_input import Normalizer, mirror
from convoy_workers.data.order import EMPTY, lanes_of_rank
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import locate
from tests.helpers import COLORS, make_dataset

FIELDS = ("rows", "crops", "labels", "flips", "color_shifts")


def loader(data, rank=0, ranks=1, threads=1, batch_size=8):
    dataset = open_dataset(str(data))
    augmentation = Augmentation(AugmentConfig(scale=(36, 48)), 32, dataset.manifest)
    lanes = lanes_of_rank(batch_size, rank, ranks)
    return TrainLoader(dataset.open_split("train"), augmentation, batch_size, 0, lanes, threads)


def global_batches(data, ranks=1, threads=1, start=0, stop=26):
    shares = [list(loader(data, rank, ranks, threads).batches(start, stop)) for rank in range(ranks)]
    return [
        [np.concatenate([getattr(part, field) for part in parts]).tobytes() for field in FIELDS]
        for parts in zip(*shares, strict=True)
    ]


@pytest.mark.parametrize(("ranks", "threads"), [(1, 3), (2, 1), (3, 2), (8, 1)])
def test_global_batches_do_not_depend_on_ranks_or_threads(tiny_data, ranks, threads):
    assert global_batches(tiny_data, ranks, threads) == global_batches(tiny_data)


@pytest.mark.parametrize("start", [1, 7, 12, 13, 20])
def test_starting_at_any_step_gives_the_same_batches(tiny_data, start):
    assert global_batches(tiny_data, start=start) == global_batches(tiny_data)[start:]


def test_an_epoch_gives_each_image_once_with_its_own_label(tiny_data):
    batches = list(loader(tiny_data).batches(0, 13))
    rows, crops, labels = (np.concatenate([getattr(batch, field) for batch in batches]) for field in FIELDS[:3])
    assert sorted(rows) == [EMPTY] * 3 + list(range(101))
    assert ((rows == EMPTY) == (labels == NO_LABEL)).all()
    assert np.abs(crops[rows != EMPTY].mean((1, 2)) - np.array(COLORS)[labels[rows != EMPTY]]).max() < 8


def test_no_two_visits_are_augmented_alike(tiny_data):
    shifts = [batch.color_shifts for rank in (0, 1) for batch in loader(tiny_data, rank, 2).batches(0, 26)]
    assert len(torch.cat(shifts).unique(dim=0)) == 26 * 8


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_the_ranks_together_read_the_shards_once(tmp_path, ranks):
    data = make_dataset(tmp_path / "data", {"train": 200}, side=160, shard_megabytes=1)
    loaders = [loader(data, rank, ranks) for rank in range(ranks)]
    list(loaders[0].batches(0, 1))  # anything that is imported late is read now
    before = psutil.Process().io_counters().read_chars
    for share in loaders:
        list(share.batches(25, 50))
    read = psutil.Process().io_counters().read_chars - before
    assert 0.7 < read / sum(shard.size() for shard in loaders[0].split.shards) <= 1.2


def test_shards_stream_from_s3(tiny_data, s3_address):
    local, remote = locate(tiny_data), locate(s3_address("tiny"))
    for file in local.path.rglob("*"):
        if file.is_file():
            locate(file).copy_to(remote / str(file.relative_to(local.path)))
    assert global_batches(remote) == global_batches(tiny_data)


def test_a_passing_fault_is_retried_and_a_lasting_one_names_the_shard(tiny_data, tmp_path, short_patience):
    copy = shutil.copytree(tiny_data, tmp_path / "copy")
    shard = loader(copy).split.shards[0]
    whole = shard.read()
    shard.write(whole[: len(whole) // 1024 * 512])
    with pytest.raises(ConvoyError, match=f"{shard.path.name}: it ends before"):
        global_batches(copy, stop=13)
    threading.Timer(0.3, shard.write, [whole]).start()
    assert global_batches(copy) == global_batches(tiny_data)


def test_bytes_that_rot_name_the_shard(tiny_data, tmp_path):
    rotten = loader(tiny_data)
    zeros = locate(tmp_path / "zeros.tar")
    zeros.write(bytes(rotten.split.shards[0].size()))
    rotten = replace(rotten, split=replace(rotten.split, shards=[zeros, *rotten.split.shards[1:]]))
    with pytest.raises(ConvoyError, match=r"zeros\.tar, no longer decodes"):
        list(rotten.batches(0, 13))


def test_flips_and_centring_on_the_device():
    crops = torch.arange(24, dtype=torch.uint8).view(2, 2, 2, 3)
    images = Normalizer((100, 0, 0))(mirror(crops, torch.tensor([True, False])))
    assert images[:, 0].tolist() == [[[-97, -100], [-91, -94]], [[-88, -85], [-82, -79]]]
    assert images.is_contiguous(memory_format=torch.channels_last)
