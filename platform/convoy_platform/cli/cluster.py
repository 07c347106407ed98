import shlex
import signal
import threading

import typer

from convoy_platform.cli.output import Json, emit, note

app = typer.Typer(help="The embedded Ray cluster.", no_args_is_help=True)


@app.command()
def serve(as_json: Json = False) -> None:
    """Keep the embedded cluster up until Ctrl-C, and print what `ray job submit` needs to reach it."""
    from convoy_platform.cluster.capacity import local_capacity
    from convoy_platform.cluster.embedded import embedded_cluster

    interrupted = threading.Event()
    (machine,) = local_capacity().groups
    with embedded_cluster(machine.cpus, machine.gpus) as variables:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: interrupted.set())
        exports = "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())
        emit({"url": variables["RAY_API_SERVER_ADDRESS"], "environment": variables}, as_json, exports)
        note("Ray is up. After Ctrl-C it stays only for as long as Convoy's own runs need it.")
        interrupted.wait()
