import typer

from convoy_platform.cli.output import Json, emit

app = typer.Typer()


@app.command()
def supervisor(as_json: Json = False) -> None:
    """Resubmit lost runs, catch MLflow up and call the webhook, until Ctrl-C."""
    from convoy_platform import environment
    from convoy_platform.supervision.supervisor import supervise

    cluster = environment.cluster_name()
    supervise(False, lambda: emit({"cluster": cluster}, as_json, f"Supervising the runs on the cluster {cluster}."))
