"""Lists of images to leave out of a score, such as the 1,762 that ILSVRC has not counted since 2014."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from convoy_workers.data.packing.scanning import SourceFile
from convoy_workers.data.packing.tables import read_rows
from convoy_workers.errors import ConvoyError

_VALIDATION_IMAGE = re.compile(r"ilsvrc2012_val_(\d{8})")
_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|png|webp|bmp|gif|tiff?)$")


def blacklisted_rows(file: SourceFile, image_names: list[str]) -> list[int]:
    """A line is the number of an ILSVRC validation image, from 1, or an image's name. The split may lack some."""
    rows_called: dict[str, list[int]] = defaultdict(list)
    for row, name in enumerate(image_names):
        parts = PurePosixPath(_plain(name)).parts
        for first in range(len(parts)):
            rows_called["/".join(parts[first:])].append(row)
        if match := _VALIDATION_IMAGE.fullmatch(parts[-1]):
            rows_called[str(int(match[1]))].append(row)

    rows = set()
    for line, cells in read_rows(file, split_on_spaces=False):
        if len(cells) > 1 or re.fullmatch(r"\d+([\s,;]+\d+)+", cells[0]):
            raise ConvoyError(f"{file}, line {line}: write one image's number or name on each line, and nothing else.")
        name = _plain(cells[0])
        found = rows_called.get(name) or rows_called.get(name.lstrip("0") if name.isdecimal() else name, [])
        if len(found) > 1:
            raise ConvoyError(
                f"{file}, line {line}: '{cells[0]}' could be {image_names[found[0]]} or {image_names[found[1]]}. "
                "Give its folder too."
            )
        rows.update(found)
    if not rows:
        raise ConvoyError(f"{file} lists no image of this split, whose names are like {image_names[0]}.")
    if len(rows) == len(image_names):
        raise ConvoyError(f"{file} lists every image of this split, so none would be scored.")
    return sorted(rows)


def _plain(name: str) -> str:
    return _IMAGE_SUFFIX.sub("", name.lower().replace("\\", "/").removeprefix("./"))
