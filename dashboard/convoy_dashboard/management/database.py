from django.conf import settings
from django.core.management import call_command
from filelock import FileLock


def migrate() -> None:
    with FileLock(settings.HOME / "dashboard.lock"):
        call_command("migrate", verbosity=0, skip_checks=True)
