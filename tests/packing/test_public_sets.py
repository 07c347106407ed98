import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from convoy_workers.data.packing.public_sets import download
from convoy_workers.errors import ConvoyError
from tests.packing import sources as made
from tests.packing.sources import counts, run_pack, tar_of, under

FILES = under("train", made.TRAIN_FOLDERS) | under("val", made.VAL_FOLDERS)
NOISY_LABELS = "path,noisy_labels_0\n" + "".join(f"{path},{made.WNIDS[0]}\n" for path in FILES)
ARCHIVE = tar_of(under("imagenette2", FILES | {"noisy_imagenette.csv": NOISY_LABELS}), "w:gz")
RESPONSES = {
    "/whole": (ARCHIVE, len(ARCHIVE)),
    "/cut": (ARCHIVE[:-4], len(ARCHIVE)),
    "/cut-without-length": (ARCHIVE[:-100], None),
    "/empty": (b"", None),
    "/page": (b"<html>Please log in</html>", None),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if self.path not in RESPONSES:
            self.send_error(404)
            return
        body, length = RESPONSES[self.path]
        self.send_response(200)
        if length:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_imagenette_is_fetched_once_and_packs(server, source, dest):
    calls = []
    archive = download("imagenette", source, f"{server.url}/whole", lambda *call: calls.append(call))
    assert archive.read_bytes() == ARCHIVE
    assert calls[-1] == ("downloading", len(ARCHIVE), len(ARCHIVE))
    assert (download("imagenette", source, f"{server.url}/whole"), server.requests) == (archive, 1)
    dataset = run_pack(archive, dest)
    assert (dataset.manifest.classes, counts(dataset)) == (made.WNIDS, {"train": 9, "val": 5})


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("cut", "cut short"),
        ("cut-without-length", "cut short"),
        ("empty", "cut short"),
        ("page", "whole .tgz"),
        ("absent", "404"),
    ],
)
def test_a_failed_download_leaves_nothing(path, message, server, tmp_path):
    with pytest.raises(ConvoyError, match=message):
        download("imagenette", tmp_path, f"{server.url}/{path}")
    assert list(tmp_path.iterdir()) == []


def test_unknown_sets_and_other_schemes_are_refused(server, tmp_path):
    with pytest.raises(ConvoyError, match="Choose from: imagenette"):
        download("imagewoof", tmp_path, f"{server.url}/whole")
    with pytest.raises(ConvoyError, match="not an http"):
        download("imagenette", tmp_path, (tmp_path / "set.tgz").as_uri())
