"""Tables for the terminal, or for a file in the format that its name asks for."""

from pathlib import Path
from typing import Annotated, Any

import typer

from convoy_platform.cli.output import emit, printable
from convoy_platform.tables import FORMATS, SUFFIXES
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import locate

Format = Annotated[str | None, typer.Option("--format", help=f"{', '.join(FORMATS)}. Default: by the suffix of --out.")]
Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the table to this file.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")]


def chosen_format(form: str | None, out: Path | None) -> str:
    if form or out is None:
        return (form or "text").lower()
    if out.suffix.lower() not in SUFFIXES:
        raise ConvoyError(f"End the file's name in one of {', '.join(SUFFIXES)}, or give --format.")
    return SUFFIXES[out.suffix.lower()]


def deliver(result: dict[str, Any], text: str, out: Path | None, overwrite: bool, as_json: bool) -> None:
    if out is None:
        emit(result | {"table": text}, as_json, text)
    else:
        write_out(result, f"{printable(text)}\n", out, overwrite, as_json)


def write_out(result: dict[str, Any], content: str | bytes, out: Path, overwrite: bool, as_json: bool) -> None:
    if (file := locate(out)).exists() and not overwrite:
        raise ConvoyError(f"{file} exists. Add --overwrite to replace it.")
    file.write(content)
    emit(result | {"path": str(file)}, as_json, f"Wrote {out}.")
