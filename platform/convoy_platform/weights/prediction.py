"""A net's answers for loose images, on this process's CPU."""

import io
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image as Picture
from PIL.Image import fromarray

from convoy_platform.runs.model_references import resolve_model
from convoy_platform.weights.predictors import PREDICTORS, PredictOptions
from convoy_workers.data.decoding import DECODING_ERRORS, pixels_of
from convoy_workers.data.orientation import to_decode
from convoy_workers.data.packing.images import DamagedImageError, checked_size
from convoy_workers.data.packing.naming import IMAGE_SUFFIX, is_junk
from convoy_workers.data.walking import IMAGES_PER_BLOCK
from convoy_workers.errors import ConvoyError
from convoy_workers.models.weights import load_net
from convoy_workers.storage import locate
from convoy_workers.world import World

Image = str | os.PathLike[str] | bytes | Picture
"""A file, its contents, or a Pillow image."""
ONE_IMAGE = (str, os.PathLike, bytes, Picture)


@dataclass(frozen=True)
class Guess:
    label: str
    """The class as data sets have it, such as a wnid."""
    name: str
    probability: float
    box: tuple[float, float, float, float] | None = None
    """From a localiser or a detector: left, top, right and bottom, in the pixels of the upright image."""

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class Prediction:
    image: str | None
    """None for an image that did not come as a file."""
    top: list[Guess]
    error: str | None = None

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"top": [guess.as_json() for guess in self.top]}


class Classifier:
    def __init__(self, reference: str, options: PredictOptions) -> None:
        model = resolve_model(reference)
        self.reference = model.reference
        self.net, self.card = load_net(model.file)
        self.net.to(memory_format=torch.channels_last)
        world = World(cores=torch.get_num_threads())
        self._predictor = PREDICTORS[self.card.model.task](self.net, model, options, world)
        self.protocol = self._predictor.protocol | {"precision": options.precision}

    def predict(self, image: Image, top: int | None = None) -> list[Guess]:
        """The five likeliest classes of one image, or a detector's sure objects, best first."""
        (found,) = self._predict_block([image], top)
        if found.error:
            raise ConvoyError(f"Cannot classify {found.image or 'the image'}: {found.error}")
        return found.top

    def predict_all(self, images: Image | Iterable[Image], top: int | None = None) -> Iterator[Prediction]:
        """Of images and folders of them, in order. An image that cannot be used gets an `error` and no classes."""
        given = [images] if isinstance(images, ONE_IMAGE) else images
        waiting = itertools.chain.from_iterable(map(_images_in, given))
        while block := list(itertools.islice(waiting, IMAGES_PER_BLOCK)):
            yield from self._predict_block(block, top)

    def _predict_block(self, images: list[Image], top: int | None) -> Iterator[Prediction]:
        if top is not None and top < 1:
            raise ConvoyError(f"top is {top}. Ask for one class or more.")
        usable, errors = {}, {}
        for position, image in enumerate(images):
            try:
                usable[position] = self._read(image)
            except (*DECODING_ERRORS, DamagedImageError, ConvoyError) as error:
                errors[position] = getattr(error, "strerror", None) or str(error)
        guesses = dict(zip(usable, self._guess([*usable.values()], top) if usable else [], strict=True))
        for position, image in enumerate(images):
            name = os.fspath(image) if isinstance(image, str | os.PathLike) else None
            yield Prediction(name, guesses.get(position, []), errors.get(position))

    def _read(self, image: Image) -> bytes:
        if not isinstance(image, ONE_IMAGE):
            raise ConvoyError(
                f"give a path, bytes or a Pillow image, not a {type(image).__name__}; predict_all takes several"
            )
        if isinstance(image, Picture):
            fromarray(pixels_of(image)).save(lossless := io.BytesIO(), "TIFF", compression="raw")
            image = lossless.getvalue()
        elif not isinstance(image, bytes):
            if not (file := locate(image)).exists():
                raise ConvoyError(
                    "it is a folder, which predict_all takes" if len(_images_in(image)) > 1 else "no image is there"
                )
            image = to_decode(file.name, file.read())
        height, width = checked_size(image)
        self._predictor.check_size((width, height))
        return image

    def _guess(self, images: list[bytes], top: int | None) -> list[list[Guess]]:
        classes, names = self.card.classes, self.card.class_names
        return [
            [Guess(classes[label], names[label], probability, box) for label, probability, box in found]
            for found in self._predictor.guess(images, top)
        ]


def _images_in(place: Image) -> list[Image]:
    """A folder's images at any depth. Anything else, and a folder without images, stands for itself."""
    if not isinstance(place, str | os.PathLike) or not place or not (folder := Path(place).expanduser()).is_dir():
        return [place]
    files = (file for file in folder.rglob("*") if IMAGE_SUFFIX.search(file.name) and not file.is_dir())
    return [*sorted(file for file in files if not any(map(is_junk, file.relative_to(folder).parts)))] or [place]
