"""Scoring, and the commands that show scores."""

from pathlib import Path
from typing import Annotated, Any

import typer

from convoy_platform.cli.options import Detach, Models, Precision, Protocol, RunId, RunIds, Scales, Workers, given
from convoy_platform.cli.output import Json, emit, printable
from convoy_platform.tables import FORMATS, SUFFIXES, Table, figure
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import locate

app = typer.Typer()

Format = Annotated[str | None, typer.Option("--format", help=f"{', '.join(FORMATS)}. Default: by the suffix of --out.")]
Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the table to this file.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")]


@app.command("eval")
def evaluate(
    models: Models,
    data: Annotated[str, typer.Option(metavar="DEST", help="A packed data set.")],
    split: str = "val",
    protocol: Protocol = "center",
    scales: Scales = None,
    blacklist: Annotated[str | None, typer.Option(metavar="FILE", help="Leave out the images that it lists.")] = None,
    precision: Precision = "auto",
    cache: Annotated[bool, typer.Option(help="Reuse and keep posteriors.")] = True,
    workers: Workers = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Score a model or an ensemble on a split, each image exactly once."""
    from convoy_platform.cli.following import attend
    from convoy_platform.runs.lifecycle import submit
    from convoy_platform.specs import EvalSpec, parse_options

    options = given(
        models=models,
        data=data,
        split=split,
        protocol=protocol,
        scales=scales,
        blacklist=blacklist,
        precision=precision,
        cache=cache,
        workers=workers,
    )
    attend(submit(parse_options(EvalSpec, options), detach), as_json, detach)


@app.command()
def report(
    run_id: RunId,
    only: Annotated[str | None, typer.Option(help="classes, confusions or worst-images: all of that table.")] = None,
    form: Format = None,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Show an evaluation's worst classes, most confused pairs and worst images."""
    from convoy_platform.api import Run

    found, form = Run(run_id).report(), _chosen(form, out)
    tables = {name.replace("_", "-"): entries for name, entries in found.items()}
    if only not in (None, *tables) or (form == "csv" and only is None):
        raise ConvoyError(f"Choose one table with --only: {', '.join(tables)}.")
    shown = {only: tables[only]} if only else {name: entries[:10] for name, entries in tables.items()}
    text = "\n\n".join(_table_of(entries).render(form) for entries in shown.values() if entries)
    _deliver(found, text, out, overwrite, as_json)


@app.command()
def compare(
    run_ids: RunIds, form: Format = None, out: Out = None, overwrite: Overwrite = False, as_json: Json = False
) -> None:
    """Set runs or evaluations beside the paper's rows, or say why they are not comparable."""
    from convoy_platform.papers import comparison
    from convoy_platform.papers.tables import comparison_table

    rows, form = comparison.compare(run_ids), _chosen(form, out)
    _deliver({"rows": rows}, comparison_table(rows, form).render(form), out, overwrite, as_json)


@app.command()
def papers(
    paper: Annotated[str | None, typer.Argument(metavar="[PAPER]", help="Default: all five.")] = None,
    form: Format = None,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List the published ILSVRC-2012 errors, with those that the papers quote from other teams."""
    from convoy_platform.papers.published import PAPERS, published_rows
    from convoy_platform.papers.tables import published_table

    if paper not in (None, *PAPERS):
        raise ConvoyError(f"There is no paper '{paper}'. Choose from: {', '.join(PAPERS)}.")
    rows = [row for row in published_rows() if paper in (None, row.paper)]
    result = {"rows": [row.as_json() for row in rows]}
    _deliver(result, published_table(rows).render(_chosen(form, out)), out, overwrite, as_json)


@app.command()
def cache(clear: Annotated[bool, typer.Option("--clear", help="Empty it.")] = False, as_json: Json = False) -> None:
    """Show the size of the posterior cache."""
    from convoy_platform.runs.records import posterior_cache

    folder = posterior_cache()
    if clear:
        folder.trim(0)
    sizes = [use.size for use in folder.entries().values()]
    text = f"{folder.location} holds {len(sizes):,} view(s) in up to {sum(sizes) / 1e6:,.1f} MB."
    emit({"folder": str(folder.location), "views": len(sizes), "bytes": sum(sizes)}, as_json, text)


def _chosen(form: str | None, out: Path | None) -> str:
    if form or out is None:
        return (form or "text").lower()
    if out.suffix.lower() not in SUFFIXES:
        raise ConvoyError(f"End the file's name in one of {', '.join(SUFFIXES)}, or give --format.")
    return SUFFIXES[out.suffix.lower()]


def _table_of(entries: list[dict[str, Any]]) -> Table:
    rows = [[figure(cell, ".4g") if isinstance(cell, float) else cell for cell in entry.values()] for entry in entries]
    return Table([*entries[0]], rows)


def _deliver(result: dict[str, Any], text: str, out: Path | None, overwrite: bool, as_json: bool) -> None:
    if out is None:
        emit(result | {"table": text}, as_json, text)
    else:
        if (file := locate(out)).exists() and not overwrite:
            raise ConvoyError(f"{file} exists. Add --overwrite to replace it.")
        file.write(f"{printable(text)}\n")
        emit(result | {"path": str(file)}, as_json, f"Wrote {out}.")
