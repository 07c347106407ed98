"""Class lists, and the order that turns a class into a label."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from convoy_workers.data.packing.naming import WNID, class_id, folded, some_of
from convoy_workers.data.packing.scanning import SourceFile
from convoy_workers.data.packing.tables import read_rows
from convoy_workers.errors import ConvoyError

_WNID_LINE = re.compile(r"(?:\d+[\s,;:]+)?(n\d{8})\b[\s,;:|]*(?:(\d+)[\s,]+)?(.*)", re.IGNORECASE | re.DOTALL)
_WNID_LOOKALIKE = re.compile(r"\bn\d{5}", re.IGNORECASE)
_HEADINGS = {"class", "classes", "class name", "class_name", "label", "labels", "name", "category"}


@dataclass(frozen=True)
class ClassList:
    words: dict[str, str]
    """What each class is called, in label order."""
    devkit_numbers: dict[int, str] = field(default_factory=dict)
    """The class of each ILSVRC2012_ID. These are not labels."""
    as_written: tuple[str, ...] = ()
    """Of wnids that the file does not number."""
    may_have_title: bool = False
    """Nothing in the file tells its first class from a title."""

    @property
    def by_index(self) -> list[str]:
        """The class that each index stands for, in files that were written with this list."""
        return [*(self.as_written or self.words)]


def read_class_list(file: SourceFile) -> ClassList:
    """Wnids are sorted. Other classes keep the file's order."""
    lines = [(number, ", ".join(cells)) for number, cells in read_rows(file, split_on_spaces=False)]
    # Titles are passed over, but not a mistyped first wnid, whose loss would shift every label.
    first = next((n for n, (_, line) in enumerate(lines) if _WNID_LOOKALIKE.search(line)), 0)
    entries, numbers, as_written, may_have_title = [], {}, [], False
    if any(_WNID_LINE.fullmatch(line) for _, line in lines):
        for number, line in lines[first:]:
            if not (match := _WNID_LINE.fullmatch(line)):
                raise ConvoyError(
                    f"{file}, line {number}: '{line}' does not start with a wnid such as n01440764, "
                    "as the other lines do. Mend or remove it."
                )
            wnid = class_id(match[1])
            entries.append((wnid, match[3].strip('"').replace("_", " ") or wnid))
            if match[2]:
                numbers[int(match[2])] = wnid
        as_written = [] if numbers else [wnid for wnid, _ in entries]
        entries.sort()
    else:
        has_heading = bool(lines) and (lines[0][1].lower() in _HEADINGS or lines[0][1].endswith(":"))
        may_have_title = not has_heading
        entries = [(class_id(line),) * 2 for _, line in lines[has_heading:]]
    if not entries:
        raise ConvoyError(f"{file} lists no classes. Write one class on each line.")
    if repeated := [name for name, count in Counter(name for name, _ in entries).items() if count > 1]:
        raise ConvoyError(f"{file} lists {some_of(repeated)} more than once. Keep one line for each class.")
    return ClassList(dict(entries), numbers, (*as_written,), may_have_title)


def in_label_order(classes: Collection[str]) -> list[str]:
    return sorted(sorted(classes), key=int) if all(map(str.isdecimal, classes)) else sorted(classes)


def class_meanings(known: list[str]) -> dict[str, str]:
    """The texts that stand for each class: itself, its folded form and its class index."""
    meanings = {folded(name): name for name in known} | {name: name for name in known}
    if not any(map(str.isdecimal, known)):
        meanings |= {str(index): name for index, name in enumerate(known)}
    return meanings


def match_classes(written: Iterable[str], known: list[str]) -> dict[str, str]:
    """The known class that each text means: itself, itself spelt a little differently, or a class index."""
    meanings = class_meanings(known)
    return {text: meanings.get(text) or meanings.get(folded(text), text) for text in written}


def leading_wnid(name: str) -> str | None:
    """ImageNet's training images are named after their class."""
    match = WNID.match(name.rpartition("/")[2]) or WNID.match(name)
    return class_id(match[0]) if match else None
