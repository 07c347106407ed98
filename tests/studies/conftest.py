import pytest

from tests.supervision.conftest import each_database, launches, one_mlflow_store, tracking_uri  # noqa: F401


@pytest.fixture
def study_file(tmp_path):
    def write(text, name="mine.yaml"):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write
