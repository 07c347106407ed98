"""Every image of a source, with its split, class and boxes."""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from convoy_workers.data.manifest import BoxOrigin, Labelling, SkippedImage
from convoy_workers.data.packing.boxes import read_xml
from convoy_workers.data.packing.classes import ClassList, in_label_order, match_classes
from convoy_workers.data.packing.labels import Label
from convoy_workers.data.packing.layout import SplitFolder, find_splits, outside_splits, rename_only_split
from convoy_workers.data.packing.metadata import WHAT_TO_SUPPLY, Metadata, gather_metadata
from convoy_workers.data.packing.naming import ARCHIVE_SUFFIX, IMAGE_SUFFIX, class_id, folded, some_of
from convoy_workers.data.packing.progress import OnProgress, reported
from convoy_workers.data.packing.scanning import Scanner, SourceFile
from convoy_workers.errors import ConvoyError

_FOLDER_NUMBER = re.compile(r"^\d{3}\.(?=[A-Za-z])")  # Caltech-256's `001.ak47`


@dataclass(slots=True)
class Sample:
    image: SourceFile
    split_folder: SplitFolder
    class_id: str
    """Where boxes are the labels, it serves only to order and cut the split, and may be empty."""
    boxes: SourceFile | str | None
    """An XML file, or Kaggle's prediction string."""

    @property
    def name(self) -> str:
        return self.split_folder.name_of(self.image)


@dataclass(frozen=True)
class Catalogue:
    classes: dict[str, str]
    """What each class is called, in label order."""
    splits: dict[str, list[Sample]]
    skipped: list[SkippedImage]
    labelling: Labelling = "class"
    box_origin: BoxOrigin = 0


def build_catalogue(
    scanner: Scanner,
    files: list[SourceFile],
    source: Path,
    labels_path: Path | None,
    listed: ClassList | None,
    split_name: str | None,
    on_progress: OnProgress,
) -> Catalogue:
    images = [file for file in files if IMAGE_SUFFIX.search(file.name)]
    folders, strays = find_splits(images, ARCHIVE_SUFFIX.sub("", source.name))
    skipped = outside_splits(strays)
    metadata = gather_metadata(scanner, files, source, labels_path, listed)
    from_files = _labels_from_files(folders, metadata, on_progress)
    splits: dict[str, list[Sample]] = {}
    for name, folder in folders.items():
        if not (name in from_files or folder.has_class_folders):
            continue  # the test images, whose labels were never published
        class_folders = set(filter(None, map(folder.class_folder, folder.images)))
        by_folder: dict[str | None, Label] = {found: Label(class_id(found)) for found in class_folders}
        labels = from_files.get(name) or [by_folder.get(folder.class_folder(image)) for image in folder.images]
        splits[name] = []
        for image, label in zip(reported(folder.images, "labelling", on_progress), labels, strict=True):
            if label:
                # XML comes first because it says what size of picture the boxes were drawn on.
                xml = metadata.xml_of(image, class_folders)
                boxes = xml or label.prediction_string or metadata.prediction_string_of(image)
                splits[name].append(Sample(image, folder, label.class_id, boxes))
            else:
                skipped.append(SkippedImage(split=name, name=folder.name_of(image), reason="in no class folder"))
    classes = _settle_classes(splits, set(from_files), listed)
    words = metadata.words | {name: text for name, text in (listed.words if listed else {}).items() if text != name}
    called = {name: words.get(name) or _FOLDER_NUMBER.sub("", name) for name in classes}
    return Catalogue(called, rename_only_split(splits, split_name), skipped)


def _labels_from_files(
    folders: dict[str, SplitFolder], metadata: Metadata, on_progress: OnProgress
) -> dict[str, list[Label | None]]:
    """The labels of the splits that do not take them from class folders."""
    given = metadata.given_labels
    sources = [given] if given else metadata.shipped_labels
    flat = [name for name, folder in folders.items() if not folder.has_class_folders]
    in_need = [name for name in flat if name != "test" or len(folders) == 1]
    labelled = {}
    for name in flat if in_need or not given else folders:
        images = folders[name].images
        labels: list[Label | None] = (
            [None] * len(images) if sources else _labels_from_xml(images, metadata, on_progress)
        )
        for source in sources:
            labels = [old or new for old, new in zip(labels, source.of(images, in_need == [name]), strict=True)]
        missing = [str(image) for image, label in zip(images, labels, strict=True) if label is None]
        if not missing:
            labelled[name] = labels
        elif name in in_need or (name in flat and any(labels)):
            where = f" in {' or '.join(str(source.file) for source in sources)}" if sources else ""
            advice = "Add them, or remove the images." if any(labels) else WHAT_TO_SUPPLY
            if given and given.in_order and not any(labels):
                advice = (
                    f"A list needs one line for each image (it has {len(given.in_order):,} for "
                    f"{len(images):,}) and names that sort in only one way. "
                    "A CSV of file,label rows needs neither."
                )
            raise ConvoyError(f"There are no labels for {some_of(missing)}{where}. {advice}")
    if given and not labelled:
        raise ConvoyError(
            f"{given.file} does not label all the images of any split, and they are in class folders. "
            "Complete it, or leave --labels out."
        )
    return labelled


def _labels_from_xml(images: list[SourceFile], metadata: Metadata, on_progress: OnProgress) -> list[Label | None]:
    labels: list[Label | None] = []
    for image in reported(images, "reading labels", on_progress):
        file = metadata.xml_of(image, set())
        classes = sorted({box.class_id for box in read_xml(file).boxes} - {""}) if file else []
        if len(classes) > 1:
            raise ConvoyError(
                f"{file} names several classes ({some_of(classes)}), not one. "
                f"For detection, pack with --labelling objects. For classification: {WHAT_TO_SUPPLY}"
            )
        labels.append(Label(classes[0]) if classes else None)
    return labels


def _settle_classes(splits: dict[str, list[Sample]], from_files: set[str], listed: ClassList | None) -> list[str]:
    """The classes in label order. Each sample's class is respelt as it is there."""
    written = {name: {sample.class_id for sample in samples} for name, samples in splits.items()}
    known = listed.by_index if listed else in_label_order(written.get("train", ()))
    meanings = match_classes(set().union(*written.values()), known)
    for samples in splits.values():
        for sample in samples:
            sample.class_id = meanings[sample.class_id]
    used = in_label_order(set(meanings.values()))
    if listed:
        refuse_unlisted(used, listed)
        return [*listed.words]
    for name, texts in written.items():
        classes = {meanings[text] for text in texts}
        new = sorted(classes.difference(known)) if known else []
        if len(new) == len(classes) or (name in from_files and any(map(str.isdecimal, new))):
            raise ConvoyError(
                f"The {name} split has classes that train has not: {some_of(new)}. "
                "Name the classes alike in both, or list them all with --classes."
            )
        _refuse_misspellings(name, new, sorted(set(known) - classes))
        if name in from_files:
            refuse_near_twins(classes)
    return used


def refuse_unlisted(used: Collection[str], listed: ClassList) -> None:
    if unknown := [name for name in in_label_order(used) if name not in listed.words]:
        raise ConvoyError(f"The --classes file does not list {some_of(unknown)}. Add them, or remove their images.")
    first = next(iter(listed.words))
    if listed.may_have_title and listed.words.keys() - used == {first}:
        raise ConvoyError(
            f"Every line of the --classes file has images but the first, '{first}'. If that is a title, remove it. "
            "If it is a class, write the heading `class` above it."
        )


def _refuse_misspellings(split: str, only_here: list[str], only_in_train: list[str]) -> None:
    words = [name for name in only_in_train if not any(map(str.isdecimal, name))]  # numbered ids all look alike
    for name in only_here[:100]:
        if close := difflib.get_close_matches(name, words, n=1, cutoff=0.8):
            raise ConvoyError(
                f"The {split} split has the class {name!r} where train has {close[0]!r}. "
                "Name them alike, or list both with --classes."
            )


def refuse_near_twins(classes: set[str]) -> None:
    spellings: dict[str, str] = {}
    for name in sorted(classes):
        if (other := spellings.setdefault(folded(name), name)) != name:
            raise ConvoyError(
                f"The labels {other!r} and {name!r} differ only in case or punctuation. "
                "Spell them alike, or list the classes with --classes."
            )
