from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand

from convoy_dashboard import accounts
from convoy_dashboard.management.database import migrate
from convoy_workers.errors import ConvoyError


class Command(BaseCommand):
    help = "Print a link that logs someone in, once."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--name")
        parser.add_argument("--role")

    def handle(self, *_: Any, name: str | None, role: str | None, **__: Any) -> None:
        if not settings.PUBLIC_URL and not accounts.address_file().exists():
            raise ConvoyError("The dashboard has never been up. `convoy up` starts it, and prints a link.")
        migrate()
        user = accounts.account(name, role) if name else accounts.owner()
        self.stdout.write(accounts.login_link(user, settings.PUBLIC_URL or accounts.address_file().read().decode()))
