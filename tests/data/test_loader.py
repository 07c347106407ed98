import shutil
import threading
import zlib

import numpy as np
import psutil
import pytest
import torch

from convoy_workers.data.loader import NO_LABEL
from convoy_workers.data.net_input import Normalizer, mirror
from convoy_workers.data.order import EMPTY
from convoy_workers.errors import ConvoyError, Outage
from convoy_workers.storage import faults
from tests.data.loading import FIELDS, cut_between_samples, cut_within_a_sample, global_batches, loader, swap_two_bytes
from tests.helpers import COLORS, make_dataset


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


@pytest.mark.parametrize("cut", [cut_within_a_sample, cut_between_samples, swap_two_bytes])
def test_a_damaged_shard_is_waited_for_and_then_named(tiny_data, tmp_path, no_patience, monkeypatch, cut):
    copy = shutil.copytree(tiny_data, tmp_path / "copy")
    split = loader(copy).split
    shard, whole = split.shards[0], split.shards[0].read()
    shard.write(cut(whole, split.index[1]))
    with pytest.raises(ConvoyError, match=f"{shard.name}: (it ends before|.* has changed)") as refusal:
        global_batches(copy, stop=13)
    assert not isinstance(refusal.value, Outage)
    monkeypatch.setattr(faults, "PATIENCE_SECONDS", 60)
    threading.Timer(0.15, shard.write, [whole]).start()
    assert global_batches(copy) == global_batches(tiny_data)


def test_an_image_that_no_longer_decodes_names_the_shard(tiny_data, tmp_path):
    rotten = loader(shutil.copytree(tiny_data, tmp_path / "copy"))
    shard, index = rotten.split.shards[0], rotten.split.index
    shard.write(bytes(shard.size()))
    index["crc32"][index["shard"] == 0] = [
        zlib.crc32(bytes(size)) for size in index["size"][index["shard"] == 0].tolist()
    ]
    with pytest.raises(ConvoyError, match=f"{shard.name}, no longer decodes"):
        list(rotten.batches(0, 13))


def test_a_late_step_costs_the_reads_of_an_early_one(tiny_data):
    def bytes_read_for(step):
        before = psutil.Process().io_counters().read_chars
        list(share.batches(step, step + 1))
        return psutil.Process().io_counters().read_chars - before

    share = loader(tiny_data)
    bytes_read_for(0)  # anything that is imported late is read now
    assert bytes_read_for(370_000) < 1.5 * bytes_read_for(10)


def test_flips_and_centring_on_the_device():
    crops = torch.arange(24, dtype=torch.uint8).view(2, 2, 2, 3)
    images = Normalizer((100, 0, 0))(mirror(crops, torch.tensor([True, False])))
    assert images[:, 0].tolist() == [[[-97, -100], [-91, -94]], [[-88, -85], [-82, -79]]]
    assert images.is_contiguous(memory_format=torch.channels_last)
