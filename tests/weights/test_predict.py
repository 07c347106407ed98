import math
import shutil
import subprocess

import pytest
import torch
from PIL import ExifTags, Image

from convoy_platform import api
from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.reading import read_block
from convoy_workers.errors import ConvoyError
from convoy_workers.evaluation.posteriors import Member
from convoy_workers.evaluation.protocols import Protocol
from convoy_workers.evaluation.scoring import score_split
from convoy_workers.world import World
from tests.command import CONVOY, convoy
from tests.helpers import card_of, weights_file


def test_the_command_prints_the_top_five_by_name(model, photo):
    heading, *lines = subprocess.check_output([CONVOY, "predict", model, photo], text=True).splitlines()
    assert heading == str(photo)
    guesses = api.load(model).predict(photo)
    assert [line.split()[1:] for line in lines] == [[guess.name, guess.label] for guess in guesses]
    assert len(guesses) == 5 and guesses == sorted(guesses, key=lambda guess: -guess.probability)


def test_a_pillow_image_is_classified_like_its_file_and_other_objects_are_named(model, photo):
    classifier = api.load(model)
    with Image.open(photo) as image:
        assert classifier.predict(image) == classifier.predict(photo)
    with pytest.raises(ConvoyError, match="not a list"):
        classifier.predict([photo])


def test_bad_images_are_named_and_the_rest_are_classified(model, photo, tmp_path):
    folder = tmp_path / "album"
    (folder / "more").mkdir(parents=True)
    (tmp_path / "empty").mkdir()
    for name in ("more/c.JPG", ".hidden.jpg", "notes.txt"):
        shutil.copy(photo, folder / name)
    (folder / "a.jpg").write_bytes(photo.read_bytes()[:1500])
    Image.new("L", (30_000, 1)).save(folder / "b.png")
    images = [tmp_path / "missing.jpg", folder, tmp_path / "empty", photo]
    result = convoy("predict", model, *images, "--top", 9, "--protocol", "dense", "--scales", "96", exit_code=1)

    outcomes = [(found["image"].removeprefix(f"{tmp_path}/"), len(found["top"])) for found in result["predictions"]]
    failed = ["missing.jpg", "album/a.jpg", "album/b.png"]
    assert outcomes == [*((name, 0) for name in failed), ("album/more/c.JPG", 7), ("empty", 0), ("photo.jpg", 7)]
    assert all(name in result["error"] for name in failed)
    assert result["protocol"]["label"] == "dense at Q=96"
    assert sum(guess["probability"] for guess in result["predictions"][-1]["top"]) == pytest.approx(1)


@pytest.mark.parametrize("protocol", ["center", "dense+ten-crop", "paper"])
def test_predictions_are_evaluations_numbers(protocol, tiny_data, tmp_path):
    dataset = open_dataset(tiny_data)
    classes, split = dataset.manifest.classes, dataset.open_split("val")
    card = card_of("vgg-a", classes, crop=32).model_copy(update={"pixel_std": (58, 58, 58)})
    classifier = api.load(weights_file(tmp_path / "model", card), protocol=protocol)
    images = [read_block(split, row, row)[row] for row in range(len(split))]
    loss = sum(
        -math.log(next(guess.probability for guess in found.top if guess.label == classes[label]))
        for found, label in zip(classifier.predict_all(images, top=7), split.index["label"], strict=True)
    )
    chosen = Protocol.of(classifier.protocol["method"], classifier.protocol["scales"])
    verdicts = score_split([Member(classifier.net, card, chosen)], split, World(), "fp32")
    assert loss == pytest.approx(verdicts.tally().loss_sum, rel=1e-5)


def test_torchs_settings_are_left_alone(model, photo):
    def settings():
        state = torch.get_rng_state().tolist()
        return torch.get_num_threads(), torch.is_grad_enabled(), torch.backends.cudnn.benchmark, state

    before = settings()
    predictions = api.load(model, precision="bf16").predict_all([photo, photo])
    next(predictions)
    assert settings() == before and not torch.is_autocast_enabled("cpu")


def test_wrong_requests_are_refused(model, photo):
    for options, cause in [({"scales": 32}, "below the net's input"), ({"protocol": "all"}, "choose paper")]:
        with pytest.raises(ConvoyError, match=cause):
            api.load(model, **options)
    for arguments, cause in [(["gone.jpg"], "gone.jpg"), ([photo, 0], "one class or more")]:
        with pytest.raises(ConvoyError, match=cause):
            api.load(model).predict(*arguments)


def test_a_photograph_that_is_stored_sideways_is_classified_upright(model, photo, tmp_path):
    classifier, upright = api.load(model), Image.open(photo)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    sideways = upright.transpose(Image.Transpose.ROTATE_90)
    for name in ("phone.png", "n01440764_18.JPEG"):
        sideways.save(tmp_path / name, exif=exif)
    for given in (tmp_path / "phone.png", Image.open(tmp_path / "phone.png")):
        assert classifier.predict(given) == classifier.predict(photo)
    sideways.save(tmp_path / "untagged.jpg")
    assert classifier.predict(tmp_path / "n01440764_18.JPEG") == classifier.predict(tmp_path / "untagged.jpg")
