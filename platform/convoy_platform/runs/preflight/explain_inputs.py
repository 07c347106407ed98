"""The images, classes and marked parts that users give an inspection."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from convoy_platform.specs import parse
from convoy_workers.data.packing.naming import folded, printable, some_of
from convoy_workers.data.packing.scanning import SourceFile
from convoy_workers.data.packing.tables import read_rows
from convoy_workers.errors import ConvoyError
from convoy_workers.explain.config import MOST_PARTS, Mark
from convoy_workers.models.config import ModelCard
from convoy_workers.storage import explained, locate

MOST_IMAGE_BYTES = 100_000_000
MOST_PARTS_BYTES = 1_000_000
COLUMNS = ("image", "part", "x", "y")
DECIMAL_COMMA = re.compile(r"^(\d+),(?!\d{3}$)(\d+)$")
"""Before exactly three digits it may part thousands, and is refused."""


@dataclass(frozen=True)
class GivenImage:
    name: str
    content: bytes
    size: tuple[int, int]
    """Width and height."""


def read_image(place: str) -> GivenImage:
    from convoy_workers.data.orientation import to_decode
    from convoy_workers.data.packing.images import DamagedImageError, checked_size  # loads the decoders

    with explained(f"Cannot read {(file := locate(place))}"):
        if (size := file.size()) is None:
            raise ConvoyError(f"There is no image file at {file}.")
        if size > MOST_IMAGE_BYTES:
            raise ConvoyError(f"{file} is over the limit of {MOST_IMAGE_BYTES // 10**6} MB.")
        content, name = to_decode(file.name, file.read()), printable(file.name)
    try:
        height, width = checked_size(content)
    except DamagedImageError as error:
        raise ConvoyError(f"Cannot use {name}: {error}.") from error
    return GivenImage(name, content, (width, height))


def find_class(typed: str, card: ModelCard) -> str:
    """By its id, its whole name, one of its synonyms, or its position, in that order."""
    wanted, named = folded(typed.strip()), [*zip(card.classes, map(folded, card.class_names), strict=True)]
    for matches in (
        [each for each in card.classes if each == typed],
        [each for each in card.classes if folded(each) == wanted],
        [each for each, name in named if name == wanted],
        [each for each, name in named if wanted in name.split(", ")],
        [each for position, each in enumerate(card.classes) if str(position) == wanted],
    ):
        if len(matches) > 1:
            raise ConvoyError(f"'{typed}' could be any of {', '.join(matches)}. Give one of these.")
        if matches:
            return matches[0]
    close = [name for name in card.class_names if wanted in folded(name)]
    hint = (
        f"Its classes with that in their name are {some_of(close)}" if close else f"It has {some_of(card.class_names)}"
    )
    raise ConvoyError(f"The net has no class '{typed}'. {hint}.")


def read_parts(place: str, images: Sequence[str]) -> list[Mark]:
    """The table names the given images, and is never a way to reach other files."""
    if "://" in place or not (file := Path(place).expanduser()).is_file():
        raise ConvoyError(f"There is no parts file at {place} on this machine.")
    if file.stat().st_size > MOST_PARTS_BYTES:
        raise ConvoyError(f"{file} is over the limit of {MOST_PARTS_BYTES // 10**6} MB.")
    rows = read_rows(SourceFile.on_disk(file), split_on_spaces=True)
    headers = (number for number, (_, cells) in enumerate(rows) if set(COLUMNS) <= set(map(folded, cells)))
    header = next(headers, None)
    names = COLUMNS if header is None else [*map(folded, rows[header][1])]
    marks = []
    for line, cells in rows if header is None else rows[header + 1 :]:
        try:
            values = dict(zip(names, cells, strict=False))
            if len(cells) > len(names) or not all(values.get(name) for name in COLUMNS):
                raise ConvoyError("a row needs an image, a part, x and y, as in dog.jpg,left eye,120,85.")
            point = {axis: DECIMAL_COMMA.sub(r"\1.\2", values[axis]) for axis in "xy"}
            marks.append(parse(Mark, {"image": _position_of(values["image"], images), "part": values["part"], **point}))
        except ConvoyError as error:
            raise ConvoyError(f"{file.name}, line {line}: {error}") from error
    return marks


def _position_of(name: str, images: Sequence[str]) -> int:
    def tail(path: str, length: int) -> list[str]:
        return folded(path).replace("\\", "/").split("/")[-length:]

    for length in range(1, name.replace("\\", "/").count("/") + 2):
        found = [n for n, image in enumerate(images) if tail(str(locate(image)), length) == tail(name, length)]
        if len(found) == 1:
            return found[0]
    if found:
        raise ConvoyError(f"several of the images are called {name}. Add its folder.")
    raise ConvoyError(f"{name} is none of the given images: {', '.join(locate(image).name for image in images)}.")


def check_marks(marks: Sequence[Mark], images: Sequence[GivenImage], card: ModelCard) -> tuple[Mark, ...]:
    """Parts that differ only in letter case are one, and get the first spelling."""
    from convoy_workers.explain.framing import Framing  # imports torch

    spellings = {folded(mark.part): mark.part for mark in reversed(marks)}
    marks = [*dict.fromkeys(mark.model_copy(update={"part": spellings[folded(mark.part)]}) for mark in marks)]
    if not 1 <= len(spellings) <= MOST_PARTS:
        raise ConvoyError(f"Mark 1 to {MOST_PARTS} parts, not {len(spellings)}.")
    for mark in marks:
        if mark.image >= len(images):
            raise ConvoyError(f"A mark is on image {mark.image}, and the images are 0 to {len(images) - 1}.")
        image, framing = images[mark.image], Framing.of(card)
        if sum(other.image == mark.image and other.part == mark.part for other in marks) > 1:
            raise ConvoyError(f"'{mark.part}' is marked twice on {image.name}. Give the two their own names.")
        left, top, right, bottom = framing.box(image.size)
        if not (left <= mark.x <= right and top <= mark.y <= bottom):
            raise ConvoyError(
                f"'{mark.part}' at x={mark.x:g}, y={mark.y:g} lies outside the centre crop of {image.name}, which is "
                f"all that the net sees: x from {left:.0f} to {right:.0f}, y from {top:.0f} to {bottom:.0f}. "
                "Give pixels of the upright image, or crop it."
            )
    for part, count in Counter(mark.part for mark in marks).items():
        if count < 2:
            raise ConvoyError(f"'{part}' is marked on one image only. Mark it on two or more.")
    return tuple(marks)
