import pytest

from tests.packing.sources import run_pack, write


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "dest"


@pytest.fixture
def packed(source, dest):
    """Writes files into the source and packs it. `labels` and `classes` are the contents of those files."""

    def write_and_pack(files, **options):
        for name in options.keys() & {"labels", "classes"}:
            options[name] = write(source.parent, {f"{name}.txt": options[name]}) / f"{name}.txt"
        return run_pack(write(source, files), dest, **options)

    return write_and_pack
