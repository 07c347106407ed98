import json
import signal
import sys
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand
from django.core.wsgi import get_wsgi_application
from waitress.server import create_server

from convoy_dashboard import accounts, background
from convoy_dashboard.management.database import migrate
from convoy_dashboard.trying import MAX_UPLOAD_BYTES
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import locate

LOOPBACK = ("127.0.0.1", "localhost")


class Command(BaseCommand):
    help = "Migrate the database, then serve the dashboard."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, required=True)
        parser.add_argument("--ready-file", help="Gets the address and a login link, once requests are taken.")

    def handle(self, *_: Any, host: str, port: int, ready_file: str | None, **__: Any) -> None:
        if host not in LOOPBACK and not settings.PUBLIC_URL:
            raise ConvoyError(f"To listen on {host}, set CONVOY_URL to the address that people will type.")
        migrate()
        try:
            server: Any = create_server(
                get_wsgi_application(),
                host="127.0.0.1" if host in LOOPBACK else host,
                port=port,
                threads=16,
                ident="",
                url_scheme="https" if settings.IS_HTTPS else "http",  # TLS ends at the proxy in front
                max_request_body_size=2 * MAX_UPLOAD_BYTES,
            )
        except (OSError, ValueError) as error:
            raise ConvoyError(f"Cannot listen on {host}:{port} ({error}). Choose another --port.") from error
        address = settings.PUBLIC_URL or f"http://127.0.0.1:{server.effective_port}"
        accounts.address_file().write(address)
        background.start()
        if ready_file:
            link = accounts.login_link(accounts.owner(), address)
            locate(ready_file).write(json.dumps({"url": link, "address": address, "port": server.effective_port}))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # as a container's first process, it would ignore that
        server.run()
