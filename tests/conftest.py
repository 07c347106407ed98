import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("convoy", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("convoy")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        skip_outside_ci(f"needs the real images in {SHARED_DATA}")
    return SHARED_DATA
