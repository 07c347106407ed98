from django.conf import settings
from django.core.management import call_command
from django.db import connection
from filelock import FileLock

MIGRATION_LOCK = 0xC0_4E_08


def migrate() -> None:
    """One process at a time, on this machine or any other."""
    with FileLock(settings.HOME / "dashboard.lock"):
        try:
            if connection.vendor == "postgresql":
                connection.cursor().execute("SELECT pg_advisory_lock(%s)", [MIGRATION_LOCK])
            call_command("migrate", verbosity=0, skip_checks=True)
        finally:
            connection.close()  # which gives the lock back
