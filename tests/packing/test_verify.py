import hashlib
import io

import numpy as np
import pytest

from convoy_workers.data.packing.verify import verify
from convoy_workers.errors import ConvoyError
from tests.packing.sources import noisy_classes


@pytest.fixture
def manifest(packed):
    return packed(noisy_classes(), shard_megabytes=0.01).manifest


def test_each_faulty_file_is_named(manifest, dest):
    split = manifest.splits["train"]
    missing, cut, flipped = (dest / shard.path for shard in split.shards[:3])
    missing.unlink()
    cut.write_bytes(cut.read_bytes()[:3072])
    flipped.write_bytes(flipped.read_bytes().replace(b"JFIF", b"JFIX", 1))
    (dest / split.names.path).write_text("[]")
    expected = [split.names.path, f"{missing} is missing", f"{cut} has 3,072 bytes", f"{flipped} is damaged"]
    assert all(text in fault for text, fault in zip(expected, verify(str(dest)), strict=True))


@pytest.mark.parametrize("column", ["offset", "size", "label", "json_size", "shard", "crc32"])
def test_an_index_that_disagrees_with_the_tars(column, manifest, dest):
    file = manifest.splits["train"].index
    index, changed = np.load(dest / file.path), io.BytesIO()
    index[column][0] = not index[column][0]
    np.save(changed, index)
    (dest / file.path).write_bytes(changed.getvalue())
    file.sha256 = hashlib.sha256(changed.getvalue()).hexdigest()
    (dest / "manifest.json").write_text(manifest.model_dump_json())
    [fault] = verify(str(dest))
    assert "not match" in fault


def test_a_wrong_count(manifest, dest):
    manifest.splits["train"].samples += 1
    (dest / "manifest.json").write_text(manifest.model_dump_json())
    assert verify(str(dest)) == ["The manifest's counts for the train split do not match its index"]


def test_a_folder_without_a_manifest(tmp_path):
    with pytest.raises(ConvoyError, match="not a packed data set"):
        verify(str(tmp_path))
