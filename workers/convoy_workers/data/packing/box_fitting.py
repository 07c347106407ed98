"""Fitting an annotation's boxes to the stored image, and their form as a sample's `json`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from convoy_workers.data.manifest import BoxOrigin
from convoy_workers.data.orientation import NO_TURN, Turn
from convoy_workers.data.packing.boxes import CORNERS, Annotation, continuous, finite_number
from convoy_workers.data.packing.classes import class_meanings
from convoy_workers.data.packing.images import Size
from convoy_workers.data.packing.naming import folded

# Tools disagree on where pixels start and end, so a pixel too far is no mistake.
_HARMLESS_OVERHANG = 1


class StoredBox(NamedTuple):
    """A BOX_ROW without its row."""

    label: int
    corners: Sequence[float]
    difficult: bool


@dataclass(slots=True)
class FittedBoxes:
    kept: list[StoredBox] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    doubt: str | None = None
    """Why the image's objects cannot be placed at all."""

    def add(self, box: StoredBox, drawn_on: tuple[float, float], stored: Size) -> str | None:
        """Clip a box of continuous corners and scale it to the stored image. Gives what was wrong with it."""
        (height, width), (left, top, right, bottom) = drawn_on, box.corners
        across, down = stored[1] / width, stored[0] / height
        corners = (
            round(max(left, 0) * across, 2),
            round(max(top, 0) * down, 2),
            round(min(right, width) * across, 2),
            round(min(bottom, height) * down, 2),
        )
        if corners[2] <= corners[0] or corners[3] <= corners[1]:
            return f"covers nothing of the {width:g} x {height:g} image, and was dropped"
        self.kept.append(StoredBox(box.label, corners, box.difficult))
        if max(-left, -top, right - width, bottom - height) > _HARMLESS_OVERHANG:
            return f"sticks out of the {width:g} x {height:g} image, and was clipped"
        return None

    def report(self, name: str, corners: Sequence[float], fault: str | None) -> None:
        if fault:
            self.faults.append(f"the box {name[:80]} ({', '.join(f'{at:g}' for at in corners)}) {fault}")

    @property
    def main_label(self) -> int:
        """Of the largest box that is not difficult, or 0."""
        clear = (box for box in self.kept if not box.difficult)
        largest = max(clear, key=lambda box: area(box.corners), default=None)
        return largest.label if largest else 0


def area(corners: Sequence[float]) -> float:
    return (corners[2] - corners[0]) * (corners[3] - corners[1])


class BoxFitter:
    def __init__(self, classes: list[str], origin: BoxOrigin) -> None:
        self._classes, self._origin = classes, origin
        labels = {name: label for label, name in enumerate(classes)}
        self._labels = {text: labels[name] for text, name in class_meanings(classes).items()}

    def fit(self, annotation: Annotation, source: Size, stored: Size, turn: Turn = NO_TURN) -> FittedBoxes:
        fitted = FittedBoxes()
        if not annotation.boxes:
            return fitted
        drawn_on = (annotation.height or source[0], annotation.width or source[1])
        all_corners = continuous([box.corners for box in annotation.boxes], self._origin)
        has_size = bool(annotation.height and annotation.width)
        shape_match = (drawn_on[0] - drawn_on[1]) * (source[0] - source[1]) if has_size else 0
        if turn.swaps_sides and shape_match < 0:  # by a tool that shows the pixels as they are stored
            all_corners, drawn_on = turn.corners(all_corners, *drawn_on), turn.sides(*drawn_on)
        elif drawn_on != source and drawn_on == source[::-1]:
            fitted.doubt = "was drawn on the image turned by a quarter, and no EXIF orientation says which way"
        elif turn != NO_TURN and not (turn.swaps_sides and shape_match):
            fitted.doubt = "may have been drawn with or without the image's EXIF orientation"
        for (name, written, difficult), corners in zip(annotation.boxes, all_corners.tolist(), strict=True):
            label = self._labels.get(name if name in self._labels else folded(name))
            fault: str | None
            if label is None:
                fault = "is of no class of the data set, and was dropped"
            elif written[2] <= written[0] or written[3] <= written[1]:
                fault = "has no size or is inverted, and was dropped"
            elif fitted.doubt:
                fault = f"{fitted.doubt}, and was dropped"
            else:
                fault = fitted.add(StoredBox(label, corners, difficult), drawn_on, stored)
            fitted.report(name, written, fault)
        return fitted

    def for_json(self, boxes: list[StoredBox]) -> list[dict[str, Any]]:
        return [
            {
                "class": self._classes[label],
                "label": label,
                **dict(zip(CORNERS, corners, strict=True)),
                "difficult": difficult,
            }
            for label, corners, difficult in boxes
        ]


def boxes_in_json(entries: Any, size: Size, most_classes: int) -> FittedBoxes:
    """The boxes that `for_json` gave. Other people's shards may mean anything by `boxes`."""
    fitted = FittedBoxes()
    try:
        for entry in entries:
            label, corners = entry["label"], [finite_number(str(entry[corner])) for corner in CORNERS]
            if not (isinstance(label, int) and 0 <= label < most_classes):
                raise ValueError(label)
            fault = fitted.add(StoredBox(label, corners, bool(entry["difficult"])), size, size)
            fitted.report(f"of label {label}", corners, fault)
    except (TypeError, LookupError, ValueError):
        return FittedBoxes(faults=["the boxes in its json are not in Convoy's form, and were dropped"])
    return fitted
