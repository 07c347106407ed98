import json

import pytest

from convoy_workers.data.decoding import decode
from convoy_workers.data.packing.verify import verify
from convoy_workers.errors import ConvoyError
from tests.packing import sources as made
from tests.packing.sources import WNIDS, contents, counts, noisy_classes, run_pack, stored, tar_of, write

FIRST, SECOND, VAL = "imagenet1k-train-0000.tar", "imagenet1k-train-0001.tar", "imagenet1k-validation-00.tar"


def shard(images):
    files = {}
    for path, image in images:
        wnid, name = path.split("/")
        label, key = WNIDS.index(wnid), name.removesuffix(".JPEG")
        details = json.dumps({"label": label, "filename": name})
        files |= {f"{key}.cls": str(label), f"{key}.jpg": image, f"{key}.json": details}
    return tar_of(files)


def timm():
    train = list(made.TRAIN_FOLDERS.items())
    splits = {
        "train": {"filenames": [FIRST, SECOND], "shard_lengths": [5, 4]},
        "validation": {"filenames": [VAL], "shard_lengths": [5]},
    }
    return {
        FIRST: shard(train[::2]),
        SECOND: shard(train[1::2]),
        VAL: shard(made.VAL_FOLDERS.items()),
        "_info.json": json.dumps({"splits": splits}).encode(),
    }


@pytest.mark.parametrize("folder", ["source", "dest"])
def test_shards_are_indexed_without_a_copy_or_a_change(folder, source, tmp_path):
    dataset = run_pack(write(source, timm()), tmp_path / folder)
    assert (dataset.manifest.classes, counts(dataset)) == (WNIDS, {"train": 9, "val": 5})
    for sample in stored(dataset) + stored(dataset, "val"):
        pixels = decode(sample.image)
        assert (WNIDS[pixels[0, 0].argmax()], pixels.shape[:2]) == (sample.class_id, sample.size)
    assert timm().items() <= contents(source).items()
    assert len(list(tmp_path.rglob("*.tar"))) == 3
    assert verify(str(tmp_path / folder)) == []


def test_a_set_that_holds_its_shards_can_move(source, tmp_path):
    run_pack(write(source, timm()), source)
    assert verify(str(source.rename(tmp_path / "moved"))) == []


def test_val_alone_takes_its_classes_from_a_list(packed):
    files = {VAL: timm()[VAL], "_info.json": timm()["_info.json"]}
    assert packed(files).manifest.classes == ["0", "1", "2"]
    dataset = packed(files, classes=made.MAP_CLSLOC, overwrite=True)
    assert [sample.class_id for sample in stored(dataset, "val")] == list(made.VAL_CLASSES.values())


def test_damaged_images_are_left_out_of_the_index(packed, dest):
    dataset = packed({FIRST: shard([*made.TRAIN_FOLDERS.items(), (f"{WNIDS[0]}/bad.JPEG", b"\xff\xd8")])})
    assert (counts(dataset), [image.name for image in dataset.manifest.skipped]) == (
        {"train": 9},
        ["bad.JPEG"],
    )
    assert verify(str(dest)) == []


def test_a_name_that_webdataset_cuts_at_a_dot_is_not_lost_in_silence(packed):
    dataset = packed({FIRST: shard([*made.TRAIN_FOLDERS.items(), (f"{WNIDS[0]}/a.b.JPEG", made.plain())])})
    assert [image.name for image in dataset.manifest.skipped] == ["a"]


def test_overwriting_never_removes_shards_that_were_indexed_in_place(source, dest):
    run_pack(write(source, noisy_classes()), dest)
    shards = {name: content for name, content in contents(dest).items() if name.endswith(".tar")}
    assert run_pack(dest, dest, overwrite=True).manifest.classes == ["c0", "c1", "c2"]
    run_pack(source, dest, seed=1, overwrite=True)
    assert shards.items() <= contents(dest).items()
    assert len(list(dest.glob("*.npy"))) == 1


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({SECOND: None}, {}, f"missing: {SECOND}"),
        ({SECOND: timm()[SECOND][:2000]}, {}, f"{SECOND} is cut short"),
        ({SECOND: timm()[SECOND][: 7 * 512], "_info.json": None}, {}, f"{SECOND} is cut short"),
        ({SECOND: timm()[FIRST]}, {}, "5 samples, but _info.json says 4"),
        ({"test-0.tar": tar_of({"a.jpg": made.plain()})}, {}, "no class index"),
        ({"_info.json": "{"}, {}, "Cannot read"),
        ({}, {"short_side": 8}, "--short-side"),
        ({}, {"classes": "a\nb"}, "labels up to 2"),
        ({}, {"classes": "\n".join(["n00000000", *WNIDS])}, "made with"),
    ],
)
def test_refusals_name_their_cause(changes, options, message, packed):
    with pytest.raises(ConvoyError, match=message):
        packed({name: file for name, file in (timm() | changes).items() if file}, **options)
