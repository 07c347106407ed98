"""Lists of images to leave out of a score, such as the 1,762 that ILSVRC has not counted since 2014."""

import re
from collections import defaultdict

from convoy_workers.data.packing.naming import OFFICIAL_VAL_IMAGE, name_endings
from convoy_workers.data.packing.scanning import SourceFile
from convoy_workers.data.packing.tables import read_rows
from convoy_workers.errors import ConvoyError


def blacklisted_rows(file: SourceFile, image_names: list[str]) -> tuple[list[int], list[str]]:
    """Also the lines that match no image. A line is the number of an ILSVRC validation image, from 1, or a name."""
    rows_called: dict[str, list[int]] = defaultdict(list)
    whole_names = set()
    for row, name in enumerate(image_names):
        for ending in (endings := name_endings(name)):
            rows_called[ending].append(row)
        whole_names.add(endings[0])
        if match := OFFICIAL_VAL_IMAGE.fullmatch(endings[-1]):
            rows_called[str(int(match[1]))].append(row)

    rows, unmatched = set(), []
    for line, cells in read_rows(file, split_on_spaces=False):
        if len(cells) > 1 or re.fullmatch(r"\d+([\s,;]+\d+)+", cells[0]):
            raise ConvoyError(f"{file}, line {line}: write one image's number or name on each line, and nothing else.")
        # A line may leave folders out, or add those that the data set lay in.
        name, *shorter = name_endings(re.sub(r"^(\d+)\.0+$", r"\1", cells[0]))
        found = rows_called.get(name) or next((rows_called[each] for each in shorter if each in whole_names), [])
        if len(found) > 1:
            raise ConvoyError(
                f"{file}, line {line}: '{cells[0]}' could be {image_names[found[0]]} or {image_names[found[1]]}. "
                "Give its folder too."
            )
        rows.update(found)
        unmatched += [] if found else cells
    if not rows:
        raise ConvoyError(f"{file} lists no image of this split, whose names are like {image_names[0]}.")
    if len(rows) == len(image_names):
        raise ConvoyError(f"{file} lists every image of this split, so none would be scored.")
    return sorted(rows), unmatched
