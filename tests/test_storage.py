import pytest

from convoy_workers.errors import ConvoyError
from convoy_workers.storage import locate


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return locate(tmp_path if request.param == "disk" else request.getfixturevalue("s3_address")(tmp_path.name))


def test_files_are_written_read_listed_and_deleted(folder):
    file = folder / "a" / "é b.txt"
    assert (file.size(), (folder / "a").names()) == (None, [])
    file.write("0123456789")
    assert (file.size(), file.read(), file.read(2, 3), file.read(8, 5)) == (10, b"0123456789", b"234", b"89")
    assert locate(str(file)) == file
    file.copy_to(folder / "b")
    assert folder.names() == ["a", "b"]
    assert not (folder / "a").exists()
    (folder / "a").delete()
    assert folder.names() == ["b"]
    with pytest.raises(FileNotFoundError):
        file.read()


def test_a_write_that_fails_leaves_the_old_file(folder):
    file = folder / "file"
    file.write("old")
    with pytest.raises(RuntimeError), file.create() as writer:
        writer.write(b"half of the new")
        raise RuntimeError
    assert (file.read(), folder.names()) == (b"old", ["file"])


@pytest.mark.parametrize("address", ["http://localhost/data", "s3://key:secret@bucket/data"])
def test_other_schemes_and_credentials_are_refused(address):
    with pytest.raises(ConvoyError) as refused:
        locate(address)
    assert "secret" not in str(refused.value)
