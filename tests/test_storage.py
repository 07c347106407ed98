import hashlib
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from convoy_workers.errors import ConvoyError
from convoy_workers.history import read_curves
from convoy_workers.run_folder import RunFolder
from convoy_workers.storage import locate, patiently, s3
from convoy_workers.training.loop import train
from convoy_workers.world import World
from tests.helpers import last_weights, run_in, tiny_config
from tests.relay import Relay


@pytest.fixture(params=["disk", "s3", "gcs"])
def folder(request, tmp_path):
    kind = request.param
    return locate(tmp_path if kind == "disk" else request.getfixturevalue(f"{kind}_address")(tmp_path.name))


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


def test_deleting_spares_neighbours_and_minds_nothing_that_is_missing(folder):
    for name in ("1/a/file", "1/b", "10/a", "1.txt"):
        (folder / name).write(name)
    assert (folder / "1").names() == ["a", "b"]
    for name in ("1", "1", "10/none", "none/none"):
        (folder / name).delete()
    assert (folder.names(), (folder / "10").names()) == (["1.txt", "10"], ["a"])


def test_any_range_reads_as_a_slice(folder):
    content = bytes(range(20))
    (file := folder / "file").write(content)

    @given(st.integers(0, 24), st.integers(0, 24))
    def check(offset, size):
        assert file.read(offset, size) == file.read_range(offset, size) == content[offset : offset + size]
        assert file.read(offset) == content[offset:]

    check()


def test_a_run_resumes_and_prunes_in_each_place(folder, tiny_data, tmp_path_factory):
    settings = {"schedule.max_steps": 6, "checkpoint.every_steps": 2, "checkpoint.keep": 1}
    straight, resumed = run_in(tmp_path_factory.mktemp("straight")), RunFolder(folder)
    train(tiny_config(tiny_data, settings), straight.attempt(1), World())
    train(tiny_config(tiny_data, settings), resumed.attempt(1), World())
    for run in (straight, resumed):
        train(tiny_config(tiny_data, settings | {"schedule.max_steps": 8}), run.attempt(2), World())
    assert last_weights(resumed) == last_weights(straight)
    assert read_curves(resumed)["train_loss"].keys() == {5, 6, 8}
    assert [attempt.checkpoints.names() for attempt in resumed.attempts()] == [["000000006"], ["000000008"]]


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


def test_an_upload_keeps_no_file_that_a_kill_would_leave_behind(s3_address, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    left = []
    with Relay(s3_address.port) as relay, locate(s3_address("unnamed", relay.port)).create() as file:
        relay.fault = lambda method, path: left.append(list(tmp_path.iterdir()))
        file.write(b"words")
    assert left and not any(left)


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_the_usual_variables_name_the_server_unless_the_address_does(s3_address, monkeypatch, variable):
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    with Relay(s3_address.port) as relay:
        monkeypatch.setenv(variable, f"http://127.0.0.1:{relay.port}")
        locate(s3_address(variable)).write("words")
        assert not relay.requests
        assert locate(f"s3://bucket/{variable}").read() == b"words"


@pytest.mark.parametrize(
    "address",
    [
        "s3://",
        "s3:///a",
        "s3://b//a",
        "gs://b/a//c",
        "s3://b/a?scheme=ftp",
        "s3://b/a?anonymous=1",
        "http://127.0.0.1:99999",
    ],
)
def test_a_malformed_address_is_refused_before_any_request(address):
    with pytest.raises(ConvoyError, match=r"Give |In a storage address"):
        locate(address)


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


def test_a_configured_region_serves_where_aws_cannot_be_asked(monkeypatch):
    def unreachable(bucket):
        raise OSError("no route")

    monkeypatch.setattr("pyarrow.fs.resolve_s3_region", unreachable)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REGION", "us-gov-west-1")
    assert s3._connect.__wrapped__("lab", "anonymous=true", None).region == "us-gov-west-1"
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(OSError, match="no route"):
        s3._connect.__wrapped__("lab", "anonymous=true", None)
