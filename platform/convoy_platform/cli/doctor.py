import typer

from convoy_platform.cli.options import Assignments, Data, Detach, Preset, Recipe, Workers, given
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
    from convoy_platform.recipes.layers import read_assignments
    from convoy_platform.recipes.library import build_spec
    from convoy_platform.runs.lifecycle import submit
    from convoy_platform.specs import DoctorSpec

    layer = read_assignments(assignments or []) | given(data=data, preset=preset, workers=workers)
    attend(submit(DoctorSpec.of(build_spec(recipe, [layer])), detach), as_json, detach)
