"""`python -m convoy_dashboard serve`, `prepare`, `link`, or any of Django's own commands."""

import os
import sys

from django.core.management import execute_from_command_line
from django.db import DatabaseError

from convoy_workers.errors import ConvoyError

if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "convoy_dashboard.settings"
    try:
        execute_from_command_line()
    except ConvoyError as error:
        sys.exit(str(error))
    except DatabaseError as error:
        sys.exit(f"The database failed: {' '.join(str(error).split())}")
