import pytest

from convoy_workers.errors import ConvoyError
from tests.packing import sources as made
from tests.packing.sources import VAL, WNIDS, classes_by_name, plain, run_pack, tar_of, under, write

EXPECTED = {f"{stem}.JPEG": wnid for stem, wnid in made.VAL_CLASSES.items()}


def rows(pattern):
    return "".join(
        pattern.format(file=file, stem=file[:-5], wnid=wnid, index=WNIDS.index(wnid)) for file, wnid in EXPECTED.items()
    )


LABEL_FILES = {
    "kaggle": made.VAL_SOLUTION,
    "list": rows("{wnid}\n"),
    "list from Windows": "\ufeffwnid\r\n" + rows("{wnid}\r\n\r\n").upper(),
    "no heading": rows("{file},{wnid}\n"),
    "unknown heading": "Bild,Klasse\n" + rows("{file},{wnid}\n"),
    "more columns": "class_index,WNID,File Name\n" + rows("{index},{wnid},{file}\n"),
    "semicolons under a title": "My labels;\n;\nfile;label\n" + rows("{file};{wnid};\n"),
    "tabs": rows("{stem}\t{wnid}\r"),
    "spaces": rows("  {file}   {wnid} \n"),
    "quoted": '\ufeff"file","label"\r\n' + rows('"{file}", "{wnid}"\r\n'),
    "other case": rows("{file},{wnid}\n").swapcase(),
    "paths": "# exported\n" + rows("C:\\data\\val\\{file},{wnid}\n"),
    "label first": rows("{wnid},{file}\n"),
    "repeated rows": rows("{file},{wnid}\n") * 2,
}


@pytest.mark.parametrize("kind", LABEL_FILES)
def test_label_files_as_people_save_them(kind, packed):
    assert classes_by_name(packed(VAL, labels=LABEL_FILES[kind]), "val") == EXPECTED


@pytest.mark.parametrize(
    "name",
    [
        "kit.tar.gz",
        "ILSVRC2012_devkit_t12",
        "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt",
    ],
)
def test_the_devkit_as_labels(name, source, dest, tmp_path):
    kits = write(tmp_path / "kits", made.devkit() | {"kit.tar.gz": tar_of(made.devkit(), "w:gz")})
    some = dict(list(VAL.items())[1:])
    dataset = run_pack(write(source, {"v.tar": tar_of(some)}) / "v.tar", dest, labels=kits / name)
    assert classes_by_name(dataset, "val") == {name: EXPECTED[name] for name in some}


def test_devkit_numbers_are_not_class_indices(packed):
    assert classes_by_name(packed(VAL, labels=made.GROUND_TRUTH, classes=made.MAP_CLSLOC), "val") == EXPECTED


@pytest.mark.parametrize("row", ["{file} {index}\n", "{file},{index}.0\n", "{file},{index}.00E+00\n"])
def test_numbers_in_a_table_are_class_indices(row, packed):
    dataset = packed(under("train", made.TRAIN_FOLDERS) | under("val", VAL), labels=rows(row))
    assert classes_by_name(dataset, "val") == EXPECTED


def test_a_list_follows_the_order_of_other_names(packed):
    dataset = packed({"b.jpg": plain(), "a.jpg": plain()}, labels=f"{WNIDS[1]}\n{WNIDS[0]}\n")
    assert classes_by_name(dataset) == {"a.jpg": WNIDS[1], "b.jpg": WNIDS[0]}


def test_a_table_tells_equal_names_apart_by_folder(packed):
    labels = "path,label\none/1.jpg,great dane\ntwo/1.jpg,cat\n"
    dataset = packed({"one/1.jpg": plain(), "two/1.jpg": plain()}, labels=labels)
    assert classes_by_name(dataset) == {"one/1.jpg": "great dane", "two/1.jpg": "cat"}


def test_accents_and_spaces_match_however_they_are_coded(packed):
    name = "cafe\N{COMBINING ACUTE ACCENT}.jpg"
    dataset = packed({name: plain(), "b.jpg": plain()}, labels="café.jpg,great\xa0dane\nb.jpg,great dane")
    assert classes_by_name(dataset) == {name: "great dane", "b.jpg": "great dane"}


TWO = {"2.jpg": plain(), "10.jpg": plain()}


@pytest.mark.parametrize(
    ("files", "labels", "message"),
    [
        (VAL, "\n", "holds no labels"),
        (VAL, made.GROUND_TRUTH, r"line 1.*meta.mat"),
        (VAL, rows("{file},{wnid}\n").encode("utf-16"), "UTF-8"),
        (VAL, rows("{file},{wnid}\n").partition("\n")[2], "no labels for ILSVRC2012_val_00000001.JPEG"),
        (VAL, rows("{file},{wnid}\n") + f"ILSVRC2012_val_00000001,{WNIDS[0]}", "lines 1 and 6"),
        (VAL, made.VAL_SOLUTION.replace(" 12 ", " ", 1), "line 2.*four numbers"),
        (VAL, rows("{file},cat,dog\n"), "which of"),
        (TWO, "\n".join(WNIDS), "it has 3 for 2"),
        (TWO, "\n".join(WNIDS[:2]), "sort in only one way"),
        (TWO, "2.jpg,cat\n10.jpg,Cat", "differ only in case"),
        (
            under("train", TWO) | under("val", TWO),
            "train/2.jpg,a\ntrain/10.jpg,b",
            "no labels for val/10.jpg",
        ),
        (made.TRAIN_FOLDERS, made.VAL_SOLUTION, "leave --labels out"),
        (under("train", made.TRAIN_FOLDERS) | under("val", TWO), "2.jpg,1\n10.jpg,3", "train has not: 3"),
    ],
    ids=lambda value: "",
)
def test_unusable_labels_are_explained(files, labels, message, packed):
    with pytest.raises(ConvoyError, match=message):
        packed(files, labels=labels)


@pytest.mark.parametrize(
    "classes",
    [
        made.SYNSET_MAPPING,
        made.MAP_CLSLOC,
        "\n".join(made.DEVKIT_ORDER),
        "\ufeff" + made.SYNSET_MAPPING.upper().replace("\n", "\r\n\r\n"),
        "wnid;words\n" + "".join(f'"{wnid}";"{words}"\n' for wnid, words in made.WORDS.items()),
    ],
)
def test_a_class_list_gives_a_subset_its_place(classes, packed):
    dataset = packed(under(WNIDS[2], made.TRAIN[WNIDS[2]]), classes=classes)
    assert dataset.manifest.classes == WNIDS
    assert dataset.open_split("train").index["label"].tolist() == [2, 2, 2]


def test_a_class_list_supplies_words(packed):
    dataset = packed(made.TRAIN_FOLDERS, classes=made.SYNSET_MAPPING)
    assert dataset.manifest.class_names == ["red, crimson", "green", "blue"]


def test_plain_classes_keep_their_order_and_spelling(packed):
    dataset = packed({"cat/1.jpg": plain(), "great dane/1.jpg": plain()}, classes="Great Dane\nbird\ncat\n")
    assert dataset.manifest.classes == ["Great Dane", "bird", "cat"]
    assert classes_by_name(dataset) == {"cat/1.jpg": "cat", "great dane/1.jpg": "Great Dane"}


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ("", "lists no classes"),
        ("\n".join(WNIDS[:2]), f"does not list {WNIDS[2]}"),
        ("\n".join([*WNIDS, WNIDS[0]]), "more than once"),
        ("\n".join([*WNIDS, "n123 typo"]), "line 4"),
        ("\n".join(["n0000000 typo", *WNIDS]), "line 1"),
    ],
)
def test_unusable_class_lists_are_explained(classes, message, packed):
    with pytest.raises(ConvoyError, match=message):
        packed(made.TRAIN_FOLDERS, classes=classes)


@pytest.mark.parametrize(
    ("above", "classes"), [("Our pets:\n", []), ("class\nant\n", ["ant"]), ("Our pets\n", None), ("ant\n", None)]
)
def test_a_title_never_becomes_a_class(packed, above, classes):
    listed = f"{above}dog\ncat\n"
    files = {"cat/1.jpg": plain(), "dog/1.jpg": plain()}
    if classes is None:
        with pytest.raises(ConvoyError, match="If that is a title"):
            packed(files, classes=listed)
    else:
        assert packed(files, classes=listed).manifest.classes == [*classes, "dog", "cat"]
