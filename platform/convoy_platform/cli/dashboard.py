import signal
import threading
from typing import Annotated

import typer

from convoy_platform.cli.output import Json, emit, note

app = typer.Typer()

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]
DEFAULT_PORT = 8400


@app.command()
def up(
    port: Port = DEFAULT_PORT,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs CONVOY_URL.")
    ] = "127.0.0.1",
    data_root: Annotated[
        list[str] | None, typer.Option(metavar="FOLDER", help="Where its users may read and pack data. Repeatable.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Serve the dashboard, with MLflow, Ray and a supervisor, until Ctrl-C."""
    from convoy_platform.services.up import running_services

    ending = ending_on_signal()
    with running_services(host, port, data_root or [], note) as site:
        if not ending.is_set():
            text = f"The dashboard is up. This link logs you in, once:\n{site.url}"
            emit({"url": site.url, "address": site.address}, as_json, text)
        ending.wait()


@app.command()
def login(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: the owner's account.")] = None,
    role: Annotated[str | None, typer.Option(help="viewer, submitter or admin. Makes the account if need be.")] = None,
    as_json: Json = False,
) -> None:
    """Print a link that logs in to the dashboard, once."""
    from convoy_platform.services.up import login_link

    url = login_link(name, role)
    emit({"url": url}, as_json, url)


def ending_on_signal() -> threading.Event:
    ending = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # nohup means it
            signal.signal(number, lambda *_: ending.set())
    return ending
