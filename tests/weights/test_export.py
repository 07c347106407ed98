import json
from pathlib import Path

import mlflow
import onnxruntime
import pandas as pd
import pytest
import torch
import torchvision

from convoy_platform import api
from convoy_platform.tracking.mlflow_record import tracking_uri
from convoy_workers.errors import ConvoyError
from convoy_workers.models.catalog import allocate
from convoy_workers.models.weights import save_weights
from tests.command import convoy
from tests.helpers import card_of, weights_file
from tests.weights.foreign import STD, assert_predicts, net_input


def test_safetensors_loads_back_and_replaces_a_file_only_when_told(model, photo, tmp_path):
    out = tmp_path / "out.safetensors"
    out.write_text("mine")
    with pytest.raises(ConvoyError, match="--overwrite"):
        api.export(model, "safetensors", out)
    assert out.read_text() == "mine"
    assert convoy("export", model, "--format", "safetensors", "--out", out, "--overwrite")["path"] == str(out)
    assert api.load(out).predict(photo) == api.load(model).predict(photo)


def test_torchvision_loads_the_state_dict_and_predicts_the_same(photo, tmp_path, home):
    card = card_of("vgg-a", width=1, crop=224).model_copy(
        update={"pixel_mean": (40, 110, 200), "pixel_std": (90, 99, 150)}
    )
    model, out = Path(weights_file(tmp_path / "model", card)), tmp_path / "vgg.pth"
    result = api.export(model, "torchvision", out)
    with torch.device("meta"):
        theirs = torchvision.models.get_model(result["architecture"], num_classes=result["classes"])
    theirs.load_state_dict(torch.load(out, weights_only=True, mmap=True), strict=True, assign=True)
    assert result["std"] == [*STD]
    with torch.no_grad():
        expected = theirs.eval()(net_input(photo, result["scale"], mean=result["mean"])).softmax(1)
    assert_predicts(api.load(model), photo, expected)

    back = api.load(out)
    assert back.card.classes == card.classes
    assert_predicts(back, photo, expected)
    for file in (model, out, *home.glob("imported/*")):
        file.unlink()  # half a gigabyte each, which pytest would keep


@pytest.mark.parametrize("name", ["googlenet", "resnet18"])
def test_onnxruntime_predicts_the_same_at_any_batch_size(name, photo, tmp_path, own_package, monkeypatch):
    monkeypatch.syspath_prepend(own_package)
    card, model = card_of(name).model_copy(update={"pixel_std": (150, 160, 170)}), tmp_path / "model"
    if name == "resnet18":
        save_weights(allocate(card.model, 3).state_dict(), card, model)
    else:
        weights_file(model, card)
    out = Path(api.export(model, "onnx", tmp_path / "out" / "net.onnx")["path"])
    assert [*out.parent.iterdir()] == [out]
    assert b"convoy_workers/" not in out.read_bytes()

    session = onnxruntime.InferenceSession(out, providers=["CPUExecutionProvider"])
    assert json.loads(session.get_modelmeta().custom_metadata_map["convoy"])["classes"] == card.classes
    pixels = 255 * net_input(photo, card.train_scale[0], card.model.crop, mean=0, std=1)
    for images in (1, 3):
        (probabilities,) = session.run(["probabilities"], {"pixels": pixels.repeat(images, 1, 1, 1).numpy()})
        assert_predicts(api.load(model), photo, probabilities[images - 1])


def test_the_manuals_onnx_program_names_the_class(model, photo, tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "weights.md").read_text()
    api.export(model, "onnx", tmp_path / "net.onnx")
    (tmp_path / "cat.jpg").write_bytes(photo.read_bytes())
    monkeypatch.chdir(tmp_path)
    exec(manual.partition("### ONNX")[2].partition("```python")[2].partition("```")[0])
    assert capsys.readouterr().out.splitlines()[-1] == api.load(model).predict(photo)[0].name


def test_mlflow_serves_each_version_from_its_registry(model, photo, tmp_path, monkeypatch):
    other = weights_file(tmp_path / "other", card_of("vgg-b"))
    assert api.export(model, "mlflow", name="pets")["path"] == "models:/pets/1"
    copy = api.export(other, "mlflow", tmp_path / "copy", name="pets")
    assert copy["uri"] == "models:/pets/2"
    assert not [*(tmp_path / "copy").rglob("*.pkl")]
    needs = (tmp_path / "copy" / "requirements.txt").read_text()
    assert "convoy" not in needs and "torch==" in needs
    assert (tmp_path / "copy" / "code" / "convoy_workers" / "data" / "ilsvrc_wnids.txt").exists()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    frame = pd.DataFrame({"image": [photo.read_bytes(), b"no image"]})
    for source, address in [(model, "models:/pets/1"), (other, "models:/pets/2"), (other, copy["path"])]:
        good, bad = mlflow.pyfunc.load_model(address).predict(frame, params={"top": 2})
        guesses = api.load(source).predict(photo, top=2)
        assert [each | {"box": None} for each in good["top"]] == [*map(vars, guesses)]
        assert "not an image" in bad["error"]


def test_exports_that_cannot_work_are_refused_and_leave_nothing(model, tmp_path):
    (tmp_path / "out").mkdir()
    out = tmp_path / "out" / "file"
    for arguments, cause in [
        (("caffe", out), "Choose from"),
        (("onnx",), "--out"),
        (("onnx", tmp_path, None, True), "is a folder"),
        (("mlflow", model, None, True), "is a file"),
        (("onnx", out, "pets"), "--name"),
        (("mlflow", None, "my/pets"), "models:/ address"),
        (("torchvision", out), "this is vgg-a at width 0.125 and crop 64"),
    ]:
        with pytest.raises(ConvoyError, match=cause):
            api.export(model, *arguments)
    assert not [*out.parent.iterdir()]
