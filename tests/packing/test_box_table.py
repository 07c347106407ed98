import hashlib
import io
import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convoy_workers.data.copying import copy_dataset
from convoy_workers.data.manifest import MOST_BOX_FAULTS_NAMED, open_dataset
from convoy_workers.data.packing.box_fitting import BoxFitter, boxes_in_json
from convoy_workers.data.packing.boxes import Annotation, Box, continuous
from convoy_workers.data.packing.verify import verify
from convoy_workers.errors import ConvoyError
from tests.packing import sources as made
from tests.packing.sources import WNIDS, boxes_by_name, contents, noise, plain, run_pack, stored, tar_of, write, xml
from tests.packing.test_safety import SMALL_SHARDS, finished_shards, interrupt_at, published_shards

quick = settings(max_examples=200, derandomize=True, deadline=None)


def boxed_classes():
    """Image n is 30 + n pixels wide and has n % 3 boxes, which start at n. One is damaged."""
    files = {}
    for n in range(18):
        name = "ab"[n % 2]
        files[f"{name}/{n}.jpg"] = noise(n, width=30 + n) if n != 4 else b"damaged"
        files[f"{name}/{n}.xml"] = xml(
            *[(name, n, 2, n + 9, 11, "<difficult>1</difficult>")] * (n % 3), width=30 + n, height=24
        )
    return files | {"a/0.xml": xml(("a", 5, 5, 5, 5))}


@quick
@given(st.lists(st.integers(0, 11), min_size=4, max_size=4), st.sampled_from([0, 1]))
def test_continuous_corners_cover_exactly_the_pixels_named(pixels, origin):
    (left, right), (top, bottom) = sorted(pixels[:2]), sorted(pixels[2:])
    x0, y0, x1, y1 = continuous(np.add([left, top, right, bottom], origin), origin).astype(int)
    assert (list(range(x0, x1)), list(range(y0, y1))) == (list(range(left, right + 1)), list(range(top, bottom + 1)))


@quick
@given(
    st.lists(st.tuples(*[st.integers(-30, 90) | st.floats(-1e9, 1e9)] * 4), max_size=5),
    st.tuples(st.integers(1, 60), st.integers(1, 60)),
    st.sampled_from([0, 1]),
)
def test_any_box_ends_inside_the_image_or_is_reported(all_corners, size, origin):
    fitter = BoxFitter(["a"], origin)
    fitted = fitter.fit(Annotation([Box("a", corners) for corners in all_corners]), (40, 60), size)
    assert len(fitted.kept) + sum("dropped" in fault for fault in fitted.faults) == len(all_corners)
    for _, (left, top, right, bottom), _ in fitted.kept:
        assert 0 <= left < right <= size[1] and 0 <= top < bottom <= size[0]
    assert boxes_in_json(json.loads(json.dumps(fitter.for_json(fitted.kept))), size, 1).kept == fitted.kept


@pytest.mark.parametrize(
    ("box", "kept", "fault"),
    [
        (("a", 0, 0, 23, 15), (0, 0, 24, 16), None),
        (("A", -1, 0, 24, 16), (0, 0, 24, 16), None),
        (("a", 3, 4, 25, 9), (3, 4, 24, 10), "sticks out of the 24 x 16 image"),
        (("a", 3, -2, 8, 9), (3, 0, 9, 10), "clipped"),
        (("a", 3, 4, 3, 9), None, "no size"),
        (("a", 3, 9, 8, 4), None, "inverted"),
        (("a", 24, 4, 30, 9), None, "covers nothing"),
        (("zebra", 3, 4, 8, 9), None, "zebra (3, 4, 8, 9) is of no class"),
    ],
)
def test_faulty_boxes_are_reported_and_not_fatal(box, kept, fault, packed):
    dataset = packed({"a/1.jpg": plain(), "a/1.xml": xml(box, ("a", 1, 1, 2, 2))})
    assert [found[1:5] for found in boxes_by_name(dataset)["a/1.jpg"]] == [kept] * bool(kept) + [(1, 1, 3, 3)]
    faults = dataset.manifest.box_faults
    assert faults.total == len(faults.examples) == bool(fault)
    assert all((each.split, each.name) == ("train", "a/1.jpg") and fault in each.reason for each in faults.examples)


def test_boxes_drawn_on_a_turned_photograph_are_dropped(packed):
    dataset = packed({"a/1.jpg": plain(), "a/1.xml": xml(("a", 1, 1, 9, 9), width=16, height=24)})
    assert "EXIF" in dataset.manifest.box_faults.examples[0].reason
    with pytest.raises(ConvoyError, match="has no boxes"):
        dataset.open_split("train", with_boxes=True)


def test_the_report_is_bounded(packed):
    files = {f"a/{n}.jpg": plain() for n in range(3)} | {
        f"a/{n}.xml": xml(*[("a", 1, 1, 1, 1)] * 150) for n in range(3)
    }
    faults = packed(files, shard_megabytes=0.001).manifest.box_faults
    assert (faults.total, len(faults.examples)) == (450, MOST_BOX_FAULTS_NAMED)


@pytest.mark.parametrize("short_side", [None, 12, 100])
def test_rows_and_source_sizes_follow_their_images_across_shards(short_side, packed):
    dataset = packed(boxed_classes(), short_side=short_side, **SMALL_SHARDS)
    assert len(dataset.manifest.splits["train"].shards) > 3
    assert bool(dataset.manifest.splits["train"].source_sizes) == (short_side == 12)
    found = boxes_by_name(dataset)
    for sample, source_size in zip(stored(dataset), dataset.source_sizes("train").tolist(), strict=True):
        n = int(sample.name[2:-4])
        down, across = np.divide(sample.size, (24, 30 + n))
        corners = (round(at, 2) for at in (n * across, 2 * down, (n + 10) * across, 12 * down))
        assert found[sample.name] == [(sample.class_id, *corners, True)] * (n % 3)
        assert source_size == [24, 30 + n]


def test_source_sizes_that_were_not_kept_are_not_made_up(packed):
    with pytest.raises(ConvoyError, match="without --short-side"):
        packed({"a/1.jpg": plain()}, short_side=8).source_sizes("train")


def test_kaggles_tables_give_the_boxes_of_both_splits(packed):
    files = {name: file for name, file in made.kaggle().items() if not name.endswith(".xml")}
    train = f"ImageId,PredictionString\n{WNIDS[1]}_0,{WNIDS[1]} 0 0 23 15 {WNIDS[1]} 4 4 4 4 \n"
    dataset = packed(files | {"LOC_train_solution.csv": train})
    boxed = {name: boxes for name, boxes in boxes_by_name(dataset).items() if boxes}
    assert boxed == {f"{WNIDS[1]}/{WNIDS[1]}_0.JPEG": [(WNIDS[1], 0, 0, 24, 16, False)]}
    assert dataset.open_split("val", with_boxes=True).boxes.counts.tolist() == [1] * 5
    assert (dataset.manifest.box_origin, dataset.manifest.box_faults.total) == (0, 1)


def test_a_resumed_overwrite_gives_the_same_tables_and_removes_the_old(source, dest, tmp_path):
    run_pack(write(source, boxed_classes()), dest, short_side=10)
    options = {"short_side": 12, "overwrite": True, **SMALL_SHARDS}
    with pytest.raises(KeyboardInterrupt):
        run_pack(source, dest, interrupt_at("measuring colour"), **options)
    finished = finished_shards(dest)
    run_pack(source, dest, **options)
    run_pack(source, tmp_path / "straight", **options)
    assert finished == published_shards(dest)
    assert contents(dest) == contents(tmp_path / "straight")


@pytest.mark.parametrize("table", ["boxes", "source_sizes"])
def test_the_tables_are_copied_checked_and_verified(table, packed, dest, tmp_path):
    packed(boxed_classes(), short_side=12)
    copy_dataset(str(dest), str(tmp_path / "copy"))
    assert contents(tmp_path / "copy") == contents(dest)
    copy = open_dataset(str(tmp_path / "copy"))
    path = getattr(copy.manifest.splits["train"], table).path
    (tmp_path / "copy" / path).unlink()
    with pytest.raises(ConvoyError, match=f"{path} is missing"):
        copy.check_files("train")
    [fault] = verify(str(tmp_path / "copy"))
    assert path in fault


@pytest.mark.parametrize(("column", "words"), [("row", "not match"), ("label", "beyond"), ("corners", "leave")])
def test_a_table_that_disagrees_with_the_index(column, words, packed, dest):
    manifest = packed(boxed_classes()).manifest
    file = manifest.splits["train"].boxes
    table, changed = np.load(dest / file.path), io.BytesIO()
    table[column][-1] += 50
    np.save(changed, table)
    (dest / file.path).write_bytes(changed.getvalue())
    file.sha256 = hashlib.sha256(changed.getvalue()).hexdigest()
    (dest / "manifest.json").write_text(manifest.model_dump_json())
    [fault] = verify(str(dest))
    assert words in fault


@pytest.mark.parametrize("has_manifest", [True, False])
def test_shards_indexed_in_place_keep_their_boxes(has_manifest, packed, dest, tmp_path):
    first = packed(boxed_classes(), labelling="objects", **SMALL_SHARDS)
    shutil.copytree(dest, tmp_path / "shards", ignore=None if has_manifest else shutil.ignore_patterns("*.json"))
    again = run_pack(tmp_path / "shards", tmp_path / "again", labelling=None if has_manifest else "objects")
    assert again.manifest.splits["train"].boxes.sha256 == first.manifest.splits["train"].boxes.sha256
    assert (again.manifest.labelling, again.manifest.box_origin) == ("objects", int(has_manifest))
    assert again.manifest.classes == (["a", "b"] if has_manifest else ["0", "1"])
    assert verify(str(tmp_path / "again")) == []


@pytest.mark.parametrize(
    "boxes", [[[1, 2, 3, 4]], "text", 7, [{"label": 9, "xmin": 1, "ymin": 1, "xmax": 4, "ymax": 4}]]
)
def test_other_peoples_boxes_are_reported_and_not_guessed_at(boxes, packed):
    dataset = packed({"s.tar": tar_of({"1.cls": "0", "1.jpg": plain(), "1.json": json.dumps({"boxes": boxes})})})
    assert (dataset.manifest.classes, dataset.manifest.splits["train"].boxes) == (["0"], None)
    assert "not in Convoy's form" in dataset.manifest.box_faults.examples[0].reason
