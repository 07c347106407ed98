"""Sources that would give a wrong data set without any error."""

import unicodedata

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from convoy_workers.data.decoding import decode
from convoy_workers.data.packing.scanning import MOST_NESTED_ARCHIVES
from convoy_workers.data.packing.verify import verify
from convoy_workers.data.reading import read_image
from convoy_workers.data.subsets import SubsetConfig, training_splits
from convoy_workers.errors import ConvoyError
from tests.packing.sources import (
    WNIDS,
    boxes_by_name,
    classes_by_name,
    counts,
    encode,
    noise,
    plain,
    run_pack,
    stored,
    tar_of,
    xml,
)

TWO_IMAGES = {"1.jpg": noise(1), "2.jpg": noise(2)}
TWICE = {
    f"{name}/{n}{copy}.jpg": noise(n + 20 * ord(name)) for name in "ab" for n in range(11) for copy in ("", " (1)")
}


def shard(*labels):
    return tar_of({f"{n}.{part}": content for n, label in enumerate(labels) for part, content in sample(n, label)})


def sample(number, label):
    return ("jpg", noise(number)), ("cls", str(label))


def photograph(orientation):
    """With a white patch at (2, 4, 10, 8)."""
    image = Image.new("RGB", (24, 16))
    image.paste("white", (2, 4, 10, 8))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return image, encode(image, exif=image.getexif())


def test_a_shard_of_no_known_split_is_not_trained_on(packed):
    assert counts(packed({"train-0.tar": shard(0, 1), "val000.tar": shard(1)})) == {"train": 2, "val": 1}
    with pytest.raises(ConvoyError, match=r"Cannot tell the split of eval-0\.tar"):
        packed({"eval-0.tar": shard(0)}, overwrite=True)


def test_two_samples_with_one_key_are_refused(packed):
    files = {"0.jpg": noise(0), "0.cls": "0", "0.JPG": noise(1), "0.CLS": "1"}
    with pytest.raises(ConvoyError, match="two samples have the key '0'"):
        packed({"train-0.tar": tar_of(files)})


def test_numbers_follow_a_list_of_wnids_as_it_is_written(packed):
    dataset = packed(TWO_IMAGES, labels="1.jpg,0\n2.jpg,1", classes=f"{WNIDS[2]}\n{WNIDS[0]}")
    assert classes_by_name(dataset) == {"1.jpg": WNIDS[2], "2.jpg": WNIDS[0]}
    assert dataset.manifest.classes == [WNIDS[0], WNIDS[2]]


def test_the_labels_of_shards_follow_it_too(packed):
    dataset = packed({"train-0.tar": shard(0, 1)}, classes=f"{WNIDS[2]}\n{WNIDS[0]}")
    assert classes_by_name(dataset) == {"0": WNIDS[2], "1": WNIDS[0]}


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("sep=;\n1.jpg;0\n2.jpg;1", "sep=;\nétoile\nfleur"),
        ("1.jpg;0,0\n2.jpg;1E+00", "étoile\nfleur"),
        ("\ufeff1.jpg,étoile\n\ufeff2.jpg,fleur", None),
        (unicodedata.normalize("NFD", "1.jpg,étoile\n2.jpg,fleur"), None),
    ],
)
def test_tables_as_spreadsheets_and_macs_save_them(packed, labels, classes):
    dataset = packed(TWO_IMAGES, labels=labels, **({"classes": classes} if classes else {}))
    assert classes_by_name(dataset) == {"1.jpg": "étoile", "2.jpg": "fleur"}
    assert dataset.manifest.classes == (["étoile", "fleur"] if classes else ["fleur", "étoile"])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf16_is_named(packed, encoding):
    with pytest.raises(ConvoyError, match="not UTF-8"):
        packed(TWO_IMAGES, labels="1.jpg,a\n2.jpg,b".encode(encoding))


def test_boxes_are_found_in_a_wrapper_and_after_a_mark_and_a_blank_line(packed):
    wrapped = (
        xml(("a", 1, 2, 9, 9)).replace("<object>", "<objects><object>").replace("</object>", "</object></objects>")
    )
    dataset = packed({"a/1.jpg": plain(), "a/1.xml": f'\ufeff\r\n<?xml version="1.0"?>{wrapped}'})
    assert boxes_by_name(dataset) == {"a/1.jpg": [("a", 1, 2, 10, 10, False)]}


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_box_drawn_on_a_portrait_photograph_lands_on_its_object(packed, orientation, image_format):
    image, _ = photograph(orientation)
    encoded = encode(image, image_format, exif=image.getexif())
    left, top, right, bottom = ImageOps.exif_transpose(image).getbbox()
    drawings = {
        "upright": xml(("a", left, top, right - 1, bottom - 1), width=16, height=24),
        "sideways": xml(("a", 2, 4, 9, 7), width=24, height=16),
        "sideways and larger": xml(("a", 4, 8, 19, 15), width=48, height=32),
    }
    files = {f"a/{name}.jpg": encoded for name in drawings} | {f"a/{name}.xml": each for name, each in drawings.items()}
    assert [*boxes_by_name(packed(files)).values()] == [[("a", left, top, right, bottom, False)]] * 3


@pytest.mark.parametrize("options", [{}, {"short_side": 12}, {"shard_megabytes": 0.001}])
def test_imagenets_own_files_are_taken_as_stored(packed, tmp_path, options):
    image, encoded = photograph(6)
    names = ["n01440764_18.JPEG", "ILSVRC2012_val_00000001.JPEG", "phone.jpg"]
    dataset = packed({f"n01440764/{name}": encoded for name in names}, **options)
    split = dataset.open_split("train")
    for row, name in enumerate(dataset.sample_names("train")):
        pixels = decode(read_image(split.part([row]), 0))
        assert pixels.shape[:2] == split.index[["height", "width"]][row].tolist()
        shown = ImageOps.exif_transpose(image) if "phone" in name else image
        assert np.abs(np.asarray(shown.resize(pixels.shape[1::-1]), float) - pixels).mean() < 8
    again = run_pack(dataset.folder.path, tmp_path / "again")
    assert again.manifest.splits["train"].as_stored == dataset.manifest.splits["train"].as_stored
    assert verify(str(dataset.folder)) == verify(str(again.folder)) == []
    assert "short_side" in options or {sample.image for sample in stored(dataset)} == {encoded}


def test_a_manifest_that_says_nothing_of_turns_has_its_images_as_stored(packed):
    dataset = packed({"a/1.jpg": photograph(6)[1]})
    dataset.manifest.splits["train"].as_stored = None
    assert decode(read_image(dataset.open_split("train"), 0)).shape == (16, 24, 3)


def test_objects_that_cannot_be_placed_do_not_become_background(packed):
    files = {"1.jpg": photograph(3)[1], "2.jpg": plain(), "3.jpg": plain()}
    files |= {"1.xml": xml(("a", 1, 1, 9, 9)), "2.xml": xml(("a", 1, 1, 9, 9), width=16, height=24)}
    dataset = packed(files | {"3.xml": xml(("a", 1, 1, 9, 9))}, labelling="objects")
    assert dataset.sample_names("train") == ["3.jpg"]
    assert [(each.name, "EXIF" in each.reason) for each in dataset.manifest.skipped] == [
        ("1.jpg", True),
        ("2.jpg", True),
    ]


@pytest.mark.parametrize("cut", [{"val_fraction": 0.3}, {"per_class": 7}])
def test_no_copy_of_a_training_image_is_cut_into_val(packed, cut):
    dataset = packed(TWICE, **cut)
    train, val = ({each.image for each in stored(dataset, split)} for split in ("train", "val"))
    assert len(val) >= 6 and train.isdisjoint(val)


def test_nor_is_one_held_out(packed):
    train, held_out = training_splits(packed(TWICE), SubsetConfig(holdout=0.3))
    assert len(held_out) >= 10 and not np.isin(held_out.contents, train.contents).any()


def test_archives_nested_past_the_limit_are_refused(packed):
    files = {"a/1.jpg": plain()}
    for _ in range(MOST_NESTED_ARCHIVES + 1):
        files = {"a.tar": tar_of(files)}
    with pytest.raises(ConvoyError, match="too deep"):
        packed(files)


def test_a_list_with_only_a_mark_counts_as_absent(packed):
    files = {
        f"{folder}/{n}.{end}": content
        for n in (1, 2)
        for folder, end, content in (("JPEGImages", "jpg", plain()), ("Annotations", "xml", xml(("a", 1, 1, 9, 9))))
    }
    lists = {"train": "\ufeff\r\n", "trainval": "1\n2", "val": "2"}
    files |= {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    assert counts(packed(files)) == {"train": 1, "val": 1}
