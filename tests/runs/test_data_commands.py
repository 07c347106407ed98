import shutil
import sys
from pathlib import Path

from tests.command import convoy, refusal
from tests.helpers import write_images
from tests.services import free_port, serving


def test_pack_then_verify(tmp_path):
    write_images(tmp_path / "my imagés", {"train": 20}, classes=2)
    (tmp_path / "my imagés/train/class0/empty.jpg").touch()
    packed = convoy("data", "pack", "my imagés", "out", "--val-fraction", 0.2, cwd=tmp_path)
    assert (packed["classes"], packed["splits"]) == (["class0", "class1"], {"train": 16, "val": 4})
    assert [Path(image["name"]).name for image in packed["skipped"]] == ["empty.jpg"]
    assert "--overwrite" in refusal("data", "pack", "my imagés", "out", cwd=tmp_path)
    assert convoy("runs") == {"runs": []}
    assert [run["kind"] for run in convoy("runs", "--all")["runs"]] == ["pack"]

    assert convoy("data", "verify", tmp_path / "out") == {"ok": True, "faults": []}
    shard = next((tmp_path / "out").glob("train*.tar"))
    shard.write_bytes(shard.read_bytes()[::-1])
    (fault,) = convoy("data", "verify", tmp_path / "out", exit_code=1)["faults"]
    assert shard.name in fault


def test_a_source_that_fails_on_reading_gives_its_reason(tmp_path):
    write_images(tmp_path, {"flat": 2}, classes=1)
    assert "--labels" in refusal("data", "pack", tmp_path / "flat/class0", tmp_path / "out")


def test_get_downloads_and_packs(tmp_path, home):
    write_images(tmp_path / "imagenette2", {"train": 6, "val": 2}, classes=2)
    shutil.make_archive(tmp_path / "set", "gztar", tmp_path, "imagenette2")
    port = free_port()
    with serving([sys.executable, "-m", "http.server", "-b", "127.0.0.1", port], port, cwd=tmp_path):
        packed = convoy("data", "get", "imagenette", "--url", f"http://127.0.0.1:{port}/set.tar.gz", cwd=tmp_path)
    assert (packed["data"], packed["splits"]) == (str(tmp_path / "imagenette"), {"train": 6, "val": 2})
    assert not list((home / "downloads").iterdir())


def test_models_and_recipes_are_listed():
    models = convoy("models")["models"]
    assert models["vgg-d"] == {"crop": 224, "parameters": 138_357_544, "auxiliary_parameters": 0}
    assert models.keys() <= convoy("recipes")["recipes"].keys()
