"""Scoring, and the commands that show scores."""

from typing import Annotated, Any

import typer

from convoy_platform.cli.delivery import Format, Out, Overwrite, chosen_format, deliver
from convoy_platform.cli.options import Detach, Models, Precision, Protocol, RunId, RunIds, Scales, Workers, given
from convoy_platform.cli.output import Json, emit
from convoy_platform.tables import Table, figure
from convoy_workers.errors import ConvoyError

app = typer.Typer()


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

    found, form = Run(run_id).report(), chosen_format(form, out)
    tables = {name.replace("_", "-"): entries for name, entries in found.items()}
    if only not in (None, *tables) or (form == "csv" and only is None):
        raise ConvoyError(f"Choose one table with --only: {', '.join(tables)}.")
    shown = {only: tables[only]} if only else {name: entries[:10] for name, entries in tables.items()}
    text = "\n\n".join(_table_of(entries).render(form) for entries in shown.values() if entries)
    deliver(found, text, out, overwrite, as_json)


@app.command()
def compare(
    run_ids: RunIds, form: Format = None, out: Out = None, overwrite: Overwrite = False, as_json: Json = False
) -> None:
    """Set runs or evaluations beside the paper's rows, or say why they are not comparable."""
    from convoy_platform.papers import comparison
    from convoy_platform.papers.tables import comparison_table

    rows, form = comparison.compare(run_ids), chosen_format(form, out)
    deliver({"rows": rows}, comparison_table(rows, form).render(form), out, overwrite, as_json)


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
    deliver(result, published_table(rows).render(chosen_format(form, out)), out, overwrite, as_json)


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


def _table_of(entries: list[dict[str, Any]]) -> Table:
    rows = [[figure(cell, ".4g") if isinstance(cell, float) else cell for cell in entry.values()] for entry in entries]
    return Table([*entries[0]], rows)
