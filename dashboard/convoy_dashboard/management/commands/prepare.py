import os
from typing import Any

from django.core.management import BaseCommand

from convoy_dashboard.management.database import migrate
from convoy_platform import environment
from convoy_platform.runs.database import database
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import LocalPath


class Command(BaseCommand):
    help = "Check the storage, and bring the dashboard's and the queue's tables up to date."

    def handle(self, *_: Any, **__: Any) -> None:
        if isinstance(storage := environment.storage(), LocalPath) and not os.access(storage.path, os.W_OK | os.X_OK):
            raise ConvoyError(
                f"User {os.getuid()} cannot write to {storage}. Change the folder's owner, or the chart's `user`."
            )
        migrate()
        database()
