from typing import Annotated, Literal

import typer

from convoy_platform.cli.options import Assignments, Preset, given
from convoy_platform.cli.output import Json, emit, note

app = typer.Typer()


@app.command()
def bench(
    part: Annotated[
        Literal["loader", "step", "train", "eval", "scaling"], typer.Argument(metavar="loader|step|train|eval|scaling")
    ],
    recipe: Annotated[
        str | None,
        typer.Argument(metavar="[RECIPE_OR_FILE]", help="Default: vgg-d; for loader, vgg-d-multiscale."),
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="DEST", help="Default: made-up images like ImageNet's.")] = None,
    preset: Preset = None,
    assignments: Assignments = None,
    workers: Annotated[int | None, typer.Option(help="For scaling: the most to try. Default: all GPUs.")] = None,
    protocol: Annotated[str, typer.Option(help="For eval, as in `convoy eval`.")] = "center",
    as_json: Json = False,
) -> None:
    """Time this machine: its rate, what limits it, and how long a recipe would take."""
    from convoy_platform.bench import bench
    from convoy_platform.recipes.layers import read_assignments

    note("Timing. Keep the machine otherwise idle.")
    layer = read_assignments(assignments or []) | given(data=data, preset=preset, workers=workers)
    result = bench(part, recipe, layer, protocol)
    text = result.pop("text")
    emit(result, as_json, f"{result['recipe']} on {result['data']}, with {result['device']}:\n{text}")
