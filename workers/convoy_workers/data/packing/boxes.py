"""Bounding boxes: read from XML or Kaggle's strings, and written as a sample's `json`."""

import json
import math
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

from convoy_workers.data.packing.naming import class_id
from convoy_workers.data.packing.scanning import SourceFile
from convoy_workers.errors import ConvoyError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Box(NamedTuple):
    class_id: str
    corners: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Annotation:
    boxes: list[Box]
    height: float = 0
    width: float = 0
    """The size of the picture that the boxes were drawn on, where given. It is not always the image's."""

    def to_json(self, source_size: tuple[int, int], stored_size: tuple[int, int]) -> bytes:
        down = stored_size[0] / (self.height or source_size[0])
        across = stored_size[1] / (self.width or source_size[1])
        scales = (across, down, across, down)
        boxes = [
            {"class": box.class_id}
            | {name: round(at * by, 2) for name, at, by in zip(_CORNERS, box.corners, scales, strict=True)}
            for box in self.boxes
        ]
        return json.dumps({"boxes": boxes}).encode()


def _number(text: str | None) -> float:
    if not text or not math.isfinite(number := float(text)):
        raise ValueError("a coordinate is missing")
    return number


def read_xml(file: SourceFile) -> Annotation:
    try:
        root = ElementTree.fromstring(file.read().lstrip())
        boxes = [
            Box(
                class_id(found.findtext("{*}name", "").strip()),
                tuple(_number(found.findtext(f"{{*}}bndbox/{{*}}{corner}")) for corner in _CORNERS),
            )
            for found in root.iterfind("{*}object")
        ]
        height, width = (_number(root.findtext(f"{{*}}size/{{*}}{side}") or "0") for side in ("height", "width"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise ConvoyError(f"Cannot read the boxes in {file}: {error}. Mend or remove the file.") from error
    return Annotation(boxes, height, width)


def parse_prediction_string(text: str) -> Annotation:
    """Kaggle's `wnid xmin ymin xmax ymax`, repeated. Raises ValueError."""
    words = text.split()
    if len(words) % 5:
        raise ValueError("each box needs a wnid and four numbers")
    starts = range(0, len(words), 5)
    return Annotation([Box(class_id(words[n]), tuple(map(_number, words[n + 1 : n + 5]))) for n in starts])


def read_annotation(boxes: SourceFile | str | None) -> Annotation:
    return read_xml(boxes) if isinstance(boxes, SourceFile) else parse_prediction_string(boxes or "")
