import signal
import subprocess
import sys
import threading
import time

import pytest

from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.packing.config import PackConfig
from convoy_workers.data.packing.pack import check_pack
from convoy_workers.data.packing.progress import Pool
from convoy_workers.data.packing.verify import verify
from convoy_workers.errors import ConvoyError
from tests.packing.sources import contents, counts, noise, noisy_classes, run_pack, stored, tar_of, write

SMALL_SHARDS = {"shard_megabytes": 0.005, "threads": 1}
KILLED_PACK = """
import os, signal, sys
from convoy_workers.data.packing.config import PackConfig
from convoy_workers.data.packing.pack import pack

def die(phase, done, total):
    if phase == "packing" and done >= total / 3:
        os.kill(os.getpid(), signal.SIGKILL)

pack(PackConfig.model_validate_json(sys.argv[1]), die)
"""


def interrupt_at(when, share=0.5):
    def on_progress(phase, done, total):
        if phase == when and (total is None or done >= share * total):
            raise KeyboardInterrupt

    return on_progress


def finished_shards(dest):
    tars = (receipt.with_suffix(".tar") for receipt in dest.glob(".packing/*.json"))
    return {(tar.stat().st_ino, tar.stat().st_mtime_ns) for tar in tars}


def published_shards(dest):
    return {(tar.stat().st_ino, tar.stat().st_mtime_ns) for tar in dest.glob("*.tar")}


@pytest.mark.parametrize("phase", ["scanning", "decompressing", "labelling", "packing", "measuring colour"])
def test_an_interrupted_overwrite_leaves_the_old_set_and_resumes(phase, source, dest, tmp_path):
    old = run_pack(write(tmp_path / "old", noisy_classes(2, 3)), dest)
    archive = write(source, {"new.tgz": tar_of(noisy_classes(), "w:gz")}) / "new.tgz"
    with pytest.raises(KeyboardInterrupt):
        run_pack(archive, dest, interrupt_at(phase), overwrite=True, **SMALL_SHARDS)
    assert not any(thread.name.startswith("packing") for thread in threading.enumerate())
    assert (open_dataset(str(dest)).fingerprint, verify(str(dest))) == (old.fingerprint, [])
    finished = finished_shards(dest)
    assert bool(finished) == (phase in ("packing", "measuring colour"))

    run_pack(archive, dest, overwrite=True, **SMALL_SHARDS)
    run_pack(archive, tmp_path / "straight", **SMALL_SHARDS)
    assert finished <= published_shards(dest)
    assert contents(dest) == contents(tmp_path / "straight")


def test_a_killed_pack_resumes_from_its_finished_shards(source, dest, tmp_path):
    config = PackConfig(source=str(write(source, noisy_classes(3, 40))), dest=str(dest), **SMALL_SHARDS)
    killed = subprocess.run([sys.executable, "-c", KILLED_PACK, config.model_dump_json()], timeout=120)
    assert killed.returncode == -signal.SIGKILL
    finished = finished_shards(dest)
    assert finished and not (dest / "manifest.json").exists()
    run_pack(source, dest, **SMALL_SHARDS)
    run_pack(source, tmp_path / "straight", **SMALL_SHARDS)
    assert finished <= published_shards(dest)
    assert contents(dest) == contents(tmp_path / "straight")


@pytest.mark.parametrize("change", ["image", "labels", "short side", "shard"])
def test_stale_or_damaged_work_is_not_reused(change, source, dest, tmp_path):
    write(source, {"1.jpg": noise(1) + b"1", "2.jpg": noise(2)})
    options = {"labels": write(tmp_path, {"l.csv": "1.jpg,a\n2.jpg,b"}) / "l.csv"}
    with pytest.raises(KeyboardInterrupt):
        run_pack(source, dest, interrupt_at("measuring colour"), **options)
    if change == "image":
        write(source, {"1.jpg": noise(1) + b"2"})
    elif change == "labels":
        write(tmp_path, {"l.csv": "1.jpg,b\n2.jpg,a"})
    elif change == "short side":
        options["short_side"] = 8
    else:
        next(dest.glob(".packing/*.tar")).write_bytes(b"cut")
    run_pack(source, dest, **options)
    run_pack(source, tmp_path / "straight", **options)
    assert contents(dest) == contents(tmp_path / "straight")


def test_an_interruption_stops_work_that_is_under_way():
    def endless(task, advance):
        while True:
            advance(1)
            time.sleep(0.001)

    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        Pool(interrupt_at("work"), 2).map("work", endless, range(100), 2)
    assert time.monotonic() - started < 5


def test_progress_comes_on_the_calling_thread_and_reaches_its_total(source, dest):
    calls = []
    run_pack(write(source, noisy_classes()), dest, lambda *call: calls.append((*call, threading.get_ident())))
    assert {call[3] for call in calls} == {threading.get_ident()}
    packing = [call[1:3] for call in calls if call[0] == "packing"]
    assert packing == sorted(packing)
    assert (packing[0], packing[-1]) == ((0, 30), (30, 30))


def test_overwrite_removes_only_the_old_sets_files(packed, dest):
    mine = {"notes.txt": b"mine", "train-000000000000-00000.tar": b"mine too"}
    packed(noisy_classes(), **SMALL_SHARDS)
    write(dest, mine)
    with pytest.raises(ConvoyError, match="--overwrite"):
        packed({})
    split = packed({}, overwrite=True).manifest.splits["train"]
    owned = {"manifest.json", *(file.path for file in (split.index, split.names, *split.shards))}
    assert {name: file for name, file in contents(dest).items() if name not in owned} == mine


def test_overwrite_with_the_same_source_mends_a_damaged_set(packed, dest):
    packed(noisy_classes())
    whole = contents(dest)
    next(dest.glob("*.tar")).write_bytes(b"cut")
    packed({}, overwrite=True)
    assert contents(dest) == whole


def test_a_second_pack_to_one_dest_is_refused(source, dest):
    refusals = []

    def pack_again(phase, done, total):
        if phase == "packing" and not refusals:
            with pytest.raises(ConvoyError, match="Another pack") as refusal:
                run_pack(source, dest, overwrite=True)
            refusals.append(refusal)

    assert len(stored(run_pack(write(source, noisy_classes()), dest, pack_again))) == 30
    assert refusals


def test_packed_sets_inside_the_source_are_not_packed_again(source):
    write(source, noisy_classes())
    for name in ("packed", "packed", "again"):
        assert counts(run_pack(source, source / name, overwrite=True)) == {"train": 30}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source": "absent"}, "SOURCE absent does not exist"),
        ({"labels": "absent.csv"}, "--labels absent.csv does not exist"),
        ({"classes": "absent.txt"}, "--classes absent.txt does not exist"),
        ({"classes": "source"}, "Is a directory"),
        ({"dest": "s3://bucket/set"}, "DEST must be a local path"),
        ({"dest": "source/c0/0.jpg/set"}, "not a writable folder"),
        ({"dest": "source"}, "holds files of the source"),
        ({"dest": "source/c0"}, "holds files of the source"),
    ],
)
def test_quick_refusals_touch_nothing(changes, message, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(source, noisy_classes(1, 1))
    before = set(tmp_path.rglob("*"))
    with pytest.raises(ConvoyError, match=message):
        check_pack(PackConfig(**{"source": "source", "dest": "dest"} | changes))
    assert set(tmp_path.rglob("*")) == before
