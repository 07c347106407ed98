from typing import Any

from django.core.management import BaseCommand

from convoy_dashboard.management.database import migrate
from convoy_platform.runs.database import database


class Command(BaseCommand):
    help = "Bring the dashboard's and the queue's tables up to date. Any number may run at once."

    def handle(self, *_: Any, **__: Any) -> None:
        migrate()
        database()
