from typing import Annotated

import typer

from convoy_platform.cli.options import Assignments, Data, Detach, Preset, Recipe, RunId, Workers, given, training_spec
from convoy_platform.cli.output import Json

app = typer.Typer()


@app.command()
def train(
    recipe: Recipe,
    data: Data = None,
    preset: Preset = None,
    assignments: Assignments = None,
    workers: Workers = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Train a net. Ctrl-C saves a checkpoint and stops."""
    from convoy_platform.cli.following import attend
    from convoy_platform.runs.lifecycle import submit

    spec = training_spec(recipe, assignments, data=data, preset=preset, workers=workers)
    attend(submit(spec, detach), as_json, detach)


@app.command()
def resume(
    run_id: RunId,
    assignments: Assignments = None,
    workers: Annotated[int | None, typer.Option(help="Default: as before.")] = None,
    current_code: Annotated[
        bool, typer.Option("--current-code", help="Go on with the installed code, not that which the run started with.")
    ] = False,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Carry on from a run's last checkpoint."""
    from convoy_platform.cli.following import attend
    from convoy_platform.recipes.layers import read_assignments
    from convoy_platform.runs import lifecycle

    lifecycle.resume(
        run_id, read_assignments(assignments or []) | given(workers=workers), detach, current_code=current_code
    )
    attend(run_id, as_json, detach)
