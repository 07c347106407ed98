import os

import pytest
from PIL import Image

from tests.helpers import card_of, smooth_image, weights_file

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(smooth_image(150, 200)).save(tmp_path / "photo.jpg")
    return tmp_path / "photo.jpg"


@pytest.fixture
def model(tmp_path):
    card = card_of("vgg-a", "abcdefg").model_copy(update={"class_names": [*"ABCDEFG"], "pixel_std": (50, 60, 70)})
    return weights_file(tmp_path / "model.safetensors", card)
