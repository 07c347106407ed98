import typer

from convoy_platform.cli.options import Assignments, Data, Detach, Preset, Recipe, Workers, training_spec
from convoy_platform.cli.output import Json

app = typer.Typer()


@app.command()
def doctor(
    recipe: Recipe,
    data: Data = None,
    preset: Preset = None,
    assignments: Assignments = None,
    workers: Workers = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Check that `convoy train` with these arguments would go well, and project how long it would take."""
    from convoy_platform.cli.following import attend
    from convoy_platform.runs.lifecycle import submit
    from convoy_platform.specs import DoctorSpec

    spec = training_spec(recipe, assignments, data=data, preset=preset, workers=workers)
    attend(submit(DoctorSpec.of(spec), detach), as_json, detach)
