"""Data sets on SeaweedFS, a GCS emulator and a web server, through a wire that counts and fails."""

import base64
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from benchmarks.mixing import mixing, shuffled_labels
from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.packing.config import PackConfig
from convoy_workers.data.packing.pack import pack
from convoy_workers.data.packing.verify import verify
from convoy_workers.data.reading import read_block, reader_threads
from convoy_workers.errors import ConvoyError, Outage
from convoy_workers.evaluation.scoring import score_split
from convoy_workers.storage import faults, locate, patiently
from convoy_workers.world import World
from tests.command import wait_until
from tests.data.loading import (
    batches_of,
    cut_between_samples,
    cut_within_a_sample,
    global_batches,
    loader,
    set_in_class_order,
    swap_two_bytes,
)
from tests.evaluation.test_scoring import members_for
from tests.relay import Relay
from tests.services import free_port, serving


@pytest.fixture(scope="module")
def epoch(tiny_data):
    return global_batches(tiny_data, stop=13)


def test_training_scoring_and_verifying_read_what_they_would_from_disk(served, tiny_data, epoch):
    open_dataset(served.address).check_files("train")
    assert global_batches(served.address, ranks=2, stop=13) == epoch
    members = members_for("center", (36,), [0])
    remote, local = (
        score_split(members, open_dataset(place).open_split("val"), World(), "fp32").tally()
        for place in (served.address, tiny_data)
    )
    assert remote == local
    assert verify(served.address) == []
    shard = served.files / loader(tiny_data).split.shards[1].name
    shard.write(bytes(shard.size()))
    assert [shard.name in fault for fault in verify(served.address)] == [True]


def test_an_epoch_from_s3_reads_each_byte_once_in_megabytes_and_mixes_the_classes(serve, tmp_path):
    folder = set_in_class_order(tmp_path / "set", images=640, classes=20, shards=4)
    stored = sum(shard.stat().st_size for shard in folder.glob("*.tar"))
    with serve("s3", folder) as served:
        for ranks in (1, 2, 3):
            shares = [loader(served.address, rank, ranks) for rank in range(ranks)]
            served.relay.reset_counts()
            labels = np.hstack([[batch.labels.numpy() for batch in share.batches(0, 80)] for share in shares])
            assert 0.95 < served.relay.bytes_down / stored <= 1.2
            assert served.relay.bytes_down / served.relay.requests["GET"] > 1_500_000
        served.relay.reset_counts()
        list(shares[0].batches(0, 80))
        assert served.relay.requests.keys() == {"GET"}
    ours, true = mixing(labels), mixing(shuffled_labels(labels.ravel(), 8))
    assert ours.in_a_batch > 0.9 * true.in_a_batch
    assert ours.shared_with_the_next < true.shared_with_the_next + 0.2


def test_passing_faults_lose_and_repeat_nothing(served, epoch):
    share = loader(served.address)
    batches_of([share], stop=13)
    served.relay.reset_counts()
    assert batches_of([share], stop=13) == epoch
    undisturbed = served.relay.requests["GET"]
    kinds = iter([503, "reset", "drop", 500, 403, 404] * 8)
    served.relay.fault = lambda method, path: next(kinds, None)
    served.relay.reset_counts()
    assert batches_of([share], stop=13) == epoch
    assert served.relay.requests["GET"] > undisturbed + 10


@pytest.mark.parametrize(("fault", "is_outage"), [(503, True), ("drop", True), (403, False)])
def test_a_lasting_fault_is_an_outage_only_if_waiting_could_mend_it(served, no_patience, fault, is_outage):
    share = loader(served.address)
    served.relay.fault = lambda method, path: fault if method == "GET" else None
    with pytest.raises(ConvoyError, match=r"Cannot read the shard .*train-.*\.tar") as failure:
        batches_of([share], stop=1)
    assert isinstance(failure.value, Outage) == is_outage


@pytest.mark.parametrize("damage", [cut_within_a_sample, cut_between_samples, swap_two_bytes, None])
def test_a_shard_damaged_in_mid_run_is_waited_for_and_then_named(served, epoch, no_patience, monkeypatch, damage):
    share = loader(served.address)
    batches_of([share], stop=2)
    shard = served.files / share.split.shards[0].name
    whole = shard.read()
    shard.write(damage(whole, share.split.index[1])) if damage else shard.delete()
    with pytest.raises(ConvoyError, match=f"{shard.name}.*: (it ends before|.* has changed|it is missing)") as refusal:
        batches_of([share], stop=13)
    assert not isinstance(refusal.value, Outage)
    monkeypatch.setattr(faults, "PATIENCE_SECONDS", 60)
    threading.Timer(0.1, shard.write, [whole]).start()
    assert batches_of([share], stop=13) == epoch


def test_a_store_out_of_reach_is_not_taken_for_a_missing_set(served):
    served.relay.__exit__()
    with pytest.raises(Outage, match="out of reach") as failure:
        open_dataset(served.address)
    assert isinstance(failure.value, OSError)


def test_wrong_keys_are_no_outage(s3_address, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with Relay(s3_address.port) as relay, pytest.raises(ConvoyError, match="access is denied") as refusal:
        open_dataset(s3_address("set", relay.port))
    assert not isinstance(refusal.value, Outage) and "mistyped" not in str(refusal.value)


def test_a_frozen_s3_gives_an_error_and_is_waited_for(s3_address, monkeypatch):
    monkeypatch.setattr(faults, "STALL_SECONDS", 1)
    locate(s3_address("frozen")).write("words")
    with Relay(s3_address.port) as relay:  # a new address, so a new connection with this timeout
        file = locate(s3_address("frozen", relay.port))
        s3_address.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(OSError, match="Timeout"):
                file.read()
        finally:
            threading.Timer(0.1, s3_address.process.send_signal, [signal.SIGCONT]).start()
        assert patiently(file.read) == b"words"


def test_a_failure_waits_neither_for_other_retries_nor_for_a_request_that_hangs(on_the_web):
    split, may_answer = loader(on_the_web.address).split, threading.Event()
    hanging = split.shards[0].name
    on_the_web.relay.fault = lambda method, path: 503 if hanging not in path or may_answer.wait() else None
    on_the_web.relay.reset_counts()
    with reader_threads(split) as (readers, called_off):
        hung, retried, *queued = (readers.submit(read_block, split, row, row, called_off) for row in [0, *[100] * 99])
        wait_until(lambda: on_the_web.relay.requests["GET"] > 30)
    assert isinstance(retried.exception(timeout=30), Outage) and queued[-1].cancelled() and not hung.done()
    may_answer.set()


def test_the_wait_for_bytes_is_counted(on_the_web):
    share = loader(on_the_web.address)
    on_the_web.relay.fault = lambda method, path: time.sleep(0.3)
    batches_of([share], stop=1)
    assert share.read_wait_seconds > 0.1


@pytest.mark.parametrize("failing", ["uploads", "partNumber=1", "partNumber=2", "completion"])
def test_an_upload_that_fails_leaves_the_old_object(s3_address, failing):
    locate(s3_address("upload")).write("old")

    def fault(method, path):
        is_completion = method == "POST" and "uploadId" in path
        return "reset" if (is_completion if failing == "completion" else failing in path.partition("?")[2]) else None

    with Relay(s3_address.port) as relay, pytest.raises(OSError):
        relay.fault = fault
        locate(s3_address("upload", relay.port)).write(bytes(12 << 20))
    assert locate(s3_address("upload")).read() == b"old"


def test_an_interrupted_upload_publishes_no_part(s3_address, monkeypatch):
    monkeypatch.setattr("convoy_workers.storage.s3.UPLOAD_ROUND_BYTES", 1000)
    main = threading.main_thread().ident
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
    with Relay(s3_address.port) as relay, pytest.raises(KeyboardInterrupt):
        relay.fault = lambda method, path: signal.pthread_kill(main, signal.SIGINT) if "?uploads" in path else None
        locate(s3_address("interrupted", relay.port)).write(bytes(5000))
    assert locate(s3_address("interrupted")).size() in (None, 5000)


def test_a_web_file_reads_like_a_local_one(on_the_web):
    (on_the_web.files / "a b#?%.txt").write("0123456789")
    file = locate(on_the_web.address) / "a b#?%.txt"
    assert (file.name, file.size(), locate(str(file))) == ("a b#?%.txt", 10, file)
    ranges = [(0, None), (7, None), (2, 3), (8, 5), (0, 99), (10, 1), (3, 0)]
    assert [file.read(*each) for each in ranges] == [b"0123456789", b"789", b"234", b"89", b"0123456789", b"", b""]
    with file.open() as reader:
        assert (reader.seek(-4, 2), reader.read(2), reader.read()) == (6, b"67", b"89")
    assert not (file.parent / "other").exists()
    with pytest.raises(ConvoyError, match="not a packed data set"):
        open_dataset(f"{on_the_web.address}/other")


def test_a_web_address_cannot_be_written_listed_or_packed_to(tmp_path):
    place = locate(f"http://127.0.0.1:{free_port()}/set")
    for action in (lambda: place.write("words"), place.names, place.delete):
        with pytest.raises(ConvoyError, match="can only be read"):
            action()
    with pytest.raises(ConvoyError, match="DEST must be a local path"):
        pack(PackConfig(source=str(tmp_path), dest=str(place)))


def test_a_server_that_ignores_ranges_is_refused_before_the_run(tiny_data):
    port = free_port()
    with serving([sys.executable, "-m", "http.server", "-b", "127.0.0.1", port], port, cwd=tiny_data):
        dataset = open_dataset(f"http://127.0.0.1:{port}")
        with pytest.raises(ConvoyError, match="ignores Range"):
            dataset.check_files("train")


def test_redirects_are_not_followed(on_the_web):
    on_the_web.relay.fault = lambda method, path: 302
    with pytest.raises(ConvoyError, match="redirects are not followed"):
        open_dataset(on_the_web.address)


def test_a_login_comes_from_netrc(tmp_path, monkeypatch):
    class Guarded(BaseHTTPRequestHandler):
        def do_HEAD(self):
            is_known = self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:secret').decode()}"
            self.send_response(200 if is_known else 401)
            self.send_header("Content-Length", "5")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Guarded) as server:
        threading.Thread(target=lambda: [server.handle_request() for _ in range(2)], daemon=True).start()
        file = locate(f"http://127.0.0.1:{server.server_port}/file")
        with pytest.raises(PermissionError):
            file.size()
        (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        assert file.size() == 5
