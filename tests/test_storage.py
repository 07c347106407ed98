import hashlib
import time

import pytest

from convoy_workers.errors import ConvoyError
from convoy_workers.storage import locate, patiently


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


@pytest.mark.parametrize("content", [b"", bytes(range(256)) * 50_000], ids=["empty", "two parts"])
def test_a_staged_file_arrives_whole(folder, content):
    with (folder / "file").staged() as path:
        path.write_bytes(content)
    assert (folder / "file").sha256() == hashlib.sha256(content).hexdigest()


def test_a_small_write_to_s3_needs_no_local_disk(s3_address, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "no such folder"))
    (file := locate(s3_address("small"))).write("words")
    assert file.read() == b"words"


@pytest.mark.parametrize(
    "address",
    [
        "ftp://me:secret@127.0.0.1/data",
        "pipe://cat secret",
        "s3://key:secret@bucket/data",
        "s3://key:secret/more@bucket/data",
        "s3://bucket/data?secret_key=secret",
        "s3://bucket/data?endpoint_override=me:secret@127.0.0.1",
        "gs://bucket/data?access_token=secret",
        "http://me:secret@127.0.0.1/data",
        "http://me:secret/more@127.0.0.1/data",
        "https://127.0.0.1/data?token=secret",
    ],
)
def test_other_schemes_and_credentials_are_refused(address):
    with pytest.raises(ConvoyError) as refused:
        locate(address)
    assert "secret" not in str(refused.value)


@pytest.mark.parametrize(
    ("root", "inside", "outside"),
    [
        ("/sets/a", ["/sets/a", "/sets/a/b?c"], ["/sets", "/sets/ab", "/sets/a/../b", "s3://sets/a"]),
        (
            "s3://b/a?region=x",
            ["s3://b/a?region=x", "s3://b/a/c?region=x"],
            ["s3://b/a/c", "s3://b/ab?region=x", "s3://b/a/../c?region=x", "gs://b/a", "/b/a"],
        ),
        (
            "http://127.0.0.1/a/",
            ["http://127.0.0.1/a", "http://127.0.0.1/a/b%20c"],
            [f"http://127.0.0.1/a{end}" for end in ("b", "/../b", "/%2e%2E/b", "/..%2fb", "/..\\b", "/%252e%252e/b")],
        ),
        (
            "http://127.0.0.1",
            ["http://127.0.0.1/a"],
            ["http://127.0.0.1:81/a", "http://127.0.0.10", "https://127.0.0.1"],
        ),
    ],
)
def test_a_place_holds_only_what_lies_in_it(root, inside, outside):
    assert [place for place in inside + outside if locate(root).holds(locate(place))] == inside


def test_patience_is_a_time_and_not_a_number_of_tries(monkeypatch):
    monkeypatch.setattr("convoy_workers.storage.faults.PATIENCE_SECONDS", 0.2)
    tries = []

    def fail_slowly():
        tries.append(time.sleep(0.25))
        raise OSError(len(tries))

    with pytest.raises(OSError, match="2"):
        patiently(fail_slowly)
