import multiprocessing
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st

from convoy_workers.data import shard_cache
from convoy_workers.data.shard_cache import ShardCache
from convoy_workers.errors import ConvoyError
from tests.data.loading import batches_of, global_batches, loader, swap_two_bytes, upload
from tests.helpers import make_dataset

SHARD = 8192


@pytest.fixture
def folder(home, monkeypatch):
    monkeypatch.delenv("CONVOY_SHARD_CACHE_GB")
    return home / "shard-cache"


def reserved(folder):
    return sum(max(status.st_size, 512 * status.st_blocks) for status in map(Path.stat, folder.glob("*.shard")))


def filled_cache(folder, bound, name, shards):
    cache = ShardCache(folder, bound, name * 64, [SHARD] * shards)
    for shard in range(shards):
        cache.read(shard, 0, SHARD)
        cache.write(shard, 0, name.encode() * SHARD)
    return cache


def shards_held(cache, name, shards):
    return sum(cache.read(shard, 0, SHARD) == name.encode() * SHARD for shard in range(shards))


def test_a_set_that_fits_is_read_from_the_store_once_by_all_ranks_and_runs(served, tiny_data, folder):
    global_batches(served.address, ranks=2, stop=13)
    shares = [loader(served.address, rank, 3) for rank in range(3)]
    served.relay.reset_counts()
    assert batches_of(shares, 13, 26) == global_batches(tiny_data, start=13)
    assert not served.relay.requests
    assert folder.stat().st_mode & 0o077 == 0


def test_a_larger_set_keeps_to_the_bound_and_hits_in_proportion(on_the_web, tiny_data, folder, monkeypatch):
    bound = sum(shard.size() for shard in loader(tiny_data).split.shards) // 2
    monkeypatch.setenv("CONVOY_SHARD_CACHE_GB", f"{bound / 1e9:.9f}")
    share, requests = loader(on_the_web.address), []
    for start in (0, 13, 26):
        on_the_web.relay.reset_counts()
        assert batches_of([share], start, start + 13) == global_batches(tiny_data, start=start, stop=start + 13)
        assert 0 < reserved(folder) <= bound
        requests.append(on_the_web.relay.requests["GET"])
    assert all(0.4 < later / requests[0] < 0.8 for later in requests[1:])


def test_torn_bytes_are_fetched_again(on_the_web, tiny_data, folder):
    global_batches(on_the_web.address, stop=13)
    for number, file in enumerate(sorted(folder.glob("*.shard"))):
        whole = file.read_bytes()
        file.write_bytes([whole[:5000], whole[:5000] + bytes(len(whole) - 5000), whole[::-1]][number % 3])
    assert global_batches(on_the_web.address) == global_batches(tiny_data)


def test_wrong_bytes_are_not_cached(on_the_web, folder, no_patience):
    split = loader(on_the_web.address).split
    shard, entry = on_the_web.files / split.shards[0].name, split.index[1]
    shard.write(swap_two_bytes(shard.read(), entry))
    with pytest.raises(ConvoyError, match="has changed"):
        global_batches(on_the_web.address, stop=13)
    assert split.cache.read(0, entry["offset"], entry["size"]) == bytes(int(entry["size"]))


def test_another_set_at_the_same_address_is_not_served_from_the_old_one(on_the_web, folder, tmp_path):
    global_batches(on_the_web.address, stop=13)
    upload(other := make_dataset(tmp_path / "other", {"train": 20}), str(on_the_web.files))
    assert global_batches(on_the_web.address, stop=3) == global_batches(other, stop=3)


@pytest.mark.parametrize("trouble", ["no folder", "frozen neighbour", "removed"])
def test_a_cache_that_cannot_be_used_changes_nothing(on_the_web, tiny_data, folder, monkeypatch, trouble):
    monkeypatch.setattr(shard_cache, "LOCK_SECONDS", 0.01)
    share, neighbour = loader(on_the_web.address), FileLock(folder / "review.lock")
    if trouble == "no folder":
        folder.write_text("a file in its place")
    elif trouble == "frozen neighbour":
        neighbour.acquire()
    else:
        batches_of([share], stop=1)
        shutil.rmtree(folder)
    assert batches_of([share], stop=13) == global_batches(tiny_data, stop=13)


def test_local_sets_are_not_cached_and_a_bad_size_is_refused(on_the_web, tiny_data, folder, monkeypatch):
    global_batches(tiny_data, stop=1)
    assert not folder.exists()
    monkeypatch.setenv("CONVOY_SHARD_CACHE_GB", "lots")
    with pytest.raises(ConvoyError, match="CONVOY_SHARD_CACHE_GB"):
        loader(on_the_web.address)


def test_only_unused_sets_are_displaced_and_the_oldest_first(tmp_path):
    (tmp_path / "mine.shard").write_text("not the cache's")
    for name in "ab":
        filled_cache(tmp_path, 6 * SHARD, name, 2)
    os.utime(tmp_path / f"{'b' * 64}.claim", (1, 1))
    in_use = filled_cache(tmp_path, 6 * SHARD, "c", 4)
    assert {file.name[0] for file in tmp_path.glob("*.shard")} == {"a", "c", "m"}
    assert shards_held(filled_cache(tmp_path, 6 * SHARD, "d", 5), "d", 5) == 2
    assert shards_held(in_use, "c", 4) == 4


def fill_and_die(folder):
    cache = filled_cache(folder, 4 * SHARD, "a", 4)
    os.kill(os.getpid(), signal.SIGKILL)
    return cache


def test_a_killed_run_leaves_its_bytes_and_no_claim(tmp_path):
    (process := multiprocessing.get_context("fork").Process(target=fill_and_die, args=[tmp_path])).start()
    process.join()
    assert shards_held(filled_cache(tmp_path, 4 * SHARD, "b", 1), "b", 1) == 1
    assert shards_held(ShardCache(tmp_path, 4 * SHARD, "a" * 64, [SHARD] * 4), "a", 4) == 3


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(1, 12), st.booleans()), max_size=6))
def test_the_bound_holds_whoever_comes_and_goes(runs):
    with tempfile.TemporaryDirectory() as folder:
        running = []
        for name, bound, stays in runs:
            cache = filled_cache(Path(folder), bound * SHARD, name, 5)
            assert reserved(Path(folder)) <= bound * SHARD
            assert running or shards_held(cache, name, 5) == min(bound, 5)
            running += [cache] * stays
            del cache
