"""Results go to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer

from convoy_platform.tables import Table

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """File and class names are users' text, and must not act as terminal commands."""
    return _CONTROL_CHARACTERS.sub("?", text).encode(errors="backslashreplace").decode()


def emit(result: Mapping[str, Any], as_json: bool, text: str) -> None:
    print(json.dumps(result, allow_nan=False) if as_json else printable(text), flush=True)


def note(text: str) -> None:
    with suppress(OSError):  # a closed terminal or pipe is no reason to lose track of a run
        print(printable(text), file=sys.stderr, flush=True)


def refuse(message: str, as_json: bool, exit_code: int) -> NoReturn:
    note(message if message.startswith("Usage:") else f"Error: {message}")
    if as_json:
        emit({"error": message}, as_json, "")
    sys.exit(exit_code)


def table(header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> str:
    """Never cut or wrapped, so that ids can be copied and lines searched."""
    lines = [["-" if cell is None else str(cell) for cell in row] for row in ([header, *rows] if header else rows)]
    return Table(lines[0], lines[1:]).render("text")


def percent(value: float | None) -> str | None:
    return None if value is None else f"{value:.2f}%"
