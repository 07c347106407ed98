from typing import Annotated, Any

import typer

RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run id.")]
Workers = Annotated[int | None, typer.Option(help="Processes to compute with, one to a GPU. Default: 1.")]
Detach = Annotated[bool, typer.Option("--detach", help="Return at once and leave the job running.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in optim.lr=0.02. Repeatable."),
]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
