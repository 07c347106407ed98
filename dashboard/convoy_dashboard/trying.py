"""Classifying an uploaded image."""

import io
import threading
from functools import lru_cache
from typing import TYPE_CHECKING

from django.core.files.uploadedfile import UploadedFile
from PIL import Image, UnidentifiedImageError

from convoy_dashboard.confinement import confine_model
from convoy_dashboard.index.runs import find
from convoy_platform.runs.records import RUN_ID
from convoy_workers.data.orientation import to_decode
from convoy_workers.errors import ConvoyError

if TYPE_CHECKING:
    from convoy_platform.weights.prediction import Classifier, Guess

MAX_UPLOAD_BYTES = 20_000_000
MAX_UPLOAD_PIXELS = 50_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")

_one_at_a_time = threading.Lock()


def read_upload(upload: UploadedFile[bytes] | None) -> bytes:
    if upload is None:
        raise ConvoyError("Choose an image.")
    if (upload.size or 0) > MAX_UPLOAD_BYTES:
        raise ConvoyError(f"The image is over {MAX_UPLOAD_BYTES // 10**6} MB.")
    content, too_large = upload.read(), f"The image has over {MAX_UPLOAD_PIXELS // 10**6} million pixels."
    try:
        with Image.open(io.BytesIO(content), formats=FORMATS) as image:
            if image.width * image.height > MAX_UPLOAD_PIXELS:
                raise ConvoyError(too_large)
    except Image.DecompressionBombError as error:
        raise ConvoyError(too_large) from error
    except (UnidentifiedImageError, OSError, ValueError) as error:
        raise ConvoyError(f"That is not an image in one of these formats: {', '.join(FORMATS)}.") from error
    return to_decode(upload.name or "", content)


def classify(model: str, image: bytes) -> list[Guess]:
    if not model.strip():
        raise ConvoyError("Choose a model.")
    reference = confine_model(model.strip(), "model")
    run_id = reference.partition("@")[0]
    with _one_at_a_time:
        if RUN_ID.fullmatch(run_id):
            return _kept_classifier(reference, find(run_id).step).predict(image)
        return _classifier(reference).predict(image)


@lru_cache(1)
def _kept_classifier(reference: str, last_step: int | None) -> Classifier:
    """A run's weights change only with its last step. A file's or a hub's may change at any time."""
    return _classifier(reference)


def _classifier(reference: str) -> Classifier:
    from convoy_platform.weights.prediction import Classifier
    from convoy_platform.weights.predictors import PredictOptions

    return Classifier(reference, PredictOptions())
