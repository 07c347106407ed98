from typing import Annotated

import typer

from convoy_platform.cli.options import Assignments, AtOnce, Data, Detach, Preset, Recipe, Workers, given, training_spec
from convoy_platform.cli.output import Json

app = typer.Typer()


@app.command()
def sweep(
    recipe: Recipe,
    data: Data = None,
    grids: Annotated[
        list[str] | None, typer.Option("--grid", metavar="KEY=V1,V2", help="Values to try. Repeatable.")
    ] = None,
    ranges: Annotated[
        list[str] | None, typer.Option("--range", metavar="KEY=LOW:HIGH", help="A range to draw from.")
    ] = None,
    log_ranges: Annotated[
        list[str] | None, typer.Option("--log-range", metavar="KEY=LOW:HIGH", help="The same, on a logarithmic scale.")
    ] = None,
    search: Annotated[
        str | None, typer.Option(help="grid, random or optuna. Default: grid, or optuna with a range.")
    ] = None,
    trials: Annotated[int | None, typer.Option(help="For random and optuna. Default: 20.")] = None,
    asha: Annotated[
        bool | None, typer.Option(help="Stop trials that fall behind. Default: unless it is a grid.")
    ] = None,
    preset: Preset = None,
    assignments: Assignments = None,
    workers: Workers = None,
    at_once: AtOnce = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Search for settings. Trials are judged on images held out of train, and only the best is scored on val."""
    from convoy_platform.cli.following import attend
    from convoy_platform.runs.lifecycle import submit
    from convoy_platform.studies.searching import read_dimensions, sweep_spec

    dimensions = read_dimensions(grids or [], ranges or [], log_ranges or [])
    chosen = given(dimensions=dimensions, method=search, trials=trials, asha=asha)
    spec = sweep_spec(training_spec(recipe, assignments, data=data, preset=preset, workers=workers), chosen, at_once)
    attend(submit(spec, detach), as_json, detach)
