from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from convoy_workers.run_folder import AttemptFolder
from convoy_workers.settings import CommaSeparated, Settings
from convoy_workers.storage import Location

ViewName = Literal["deconvnet", "filters", "evolution", "occlusion", "invariance", "correspondence", "activations"]

MOST_IMAGES = 16
MOST_FEATURES = 64
MOST_EPOCHS = 32
MOST_PARTS = 16
NUMBERS_FILE = "numbers.json"
ARRAYS_FILE = "arrays.npz"
TITLES_FILE = "titles.json"
"""In the run's inputs: what the figures call each model."""


@dataclass(frozen=True)
class ViewRules:
    summary: str
    settings: tuple[str, ...]
    most_models: int = 1
    sample: int | None = None
    """How many images it takes from a data set by default. None is all."""
    count: int | None = None
    """How many features of a layer it shows by default."""

    @property
    def most_sample(self) -> int | None:
        """A figure has room for few images. Occlusion draws the first few, and scores them all."""
        return self.sample and (MOST_IMAGES if self.sample <= MOST_IMAGES else 10_000)


_DATA = ("data", "split", "sample")
_FEATURES = ("layers", "features", "count")
_SUBJECTS = ("images", "true_classes", *_DATA)
VIEWS: dict[ViewName, ViewRules] = {
    "deconvnet": ViewRules(
        "Each feature's nine strongest activations, projected to pixels, beside their image patches.",
        (*_DATA, *_FEATURES, "guided", "seed"),
        most_models=4,
        count=6,
    ),
    "filters": ViewRules("The first layer's filters, and each layer's dead and dominant ones.", _DATA, most_models=4),
    "evolution": ViewRules(
        "How features form during training: their strongest activation at each kept epoch.",
        (*_DATA, *_FEATURES, "guided", "seed", "epochs"),
        most_models=MOST_EPOCHS,
        count=6,
    ),
    "occlusion": ViewRules(
        "What happens as a grey square slides over an image.",
        (*_SUBJECTS, "layers", "features", "window", "stride"),
        sample=100,
    ),
    "invariance": ViewRules(
        "How far features move as images are shifted, scaled and turned.", (*_SUBJECTS, "layers"), sample=5
    ),
    "correspondence": ViewRules(
        "Whether hiding the same part of several images changes their features alike.",
        ("images", "parts", "marks", "layers", "window", "seed"),
    ),
    "activations": ViewRules(
        "Each layer's most active maps for an image.", ("images", *_DATA, *_FEATURES), sample=1, count=8
    ),
}
PROJECTING_VIEWS = ("deconvnet", "evolution")


def _without_repeats(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(items))


_Once = AfterValidator(_without_repeats)


class Mark(Settings):
    image: int = Field(ge=0)
    """A position in `images`, from 0."""
    part: str = Field(min_length=1, max_length=40, pattern=r"^\P{Cc}*$")
    x: float
    y: float
    """The part's centre, in pixels from the left and the top of the upright image."""


class ExplainConfig(Settings):
    view: ViewName
    models: tuple[str, ...] = Field(min_length=1)
    """Several are set side by side, or for `evolution` in sequence."""
    data: str | None = None
    """For `deconvnet` and `evolution`, by default the set that the first model was trained on."""
    split: str | None = None
    """By default val, or for `evolution` train, if the data set has it."""
    sample: int | None = Field(None, ge=1)
    """Use this many of the split's images, evenly spaced."""
    images: tuple[str, ...] = Field((), max_length=MOST_IMAGES)
    true_classes: tuple[str, ...] = ()
    """One for all the images, or one for each. By default, each image's top class stands in."""
    layers: Annotated[tuple[str, ...], CommaSeparated, _Once, Field(max_length=100)] = ()
    features: Annotated[
        tuple[Annotated[int, Field(ge=0)], ...], CommaSeparated, _Once, Field(max_length=MOST_FEATURES)
    ] = ()
    """Channels or units, from 0."""
    count: int | None = Field(None, ge=1, le=MOST_FEATURES)
    """How many features of each layer are shown, unless they are named."""
    guided: bool = False
    """Project by guided backpropagation and not by the deconvnet. It is much sharper high in a deep net."""
    epochs: Annotated[tuple[Annotated[int, Field(ge=1)], ...], CommaSeparated, _Once] = ()
    """By default, those of all the run's checkpoints."""
    window: int | None = Field(None, ge=1)
    """The side of the grey square, in pixels of the net's input."""
    stride: int | None = Field(None, ge=1)
    parts: str | None = None
    """A table of marks, with the columns image, part, x and y."""
    marks: tuple[Mark, ...] = Field((), max_length=MOST_IMAGES * MOST_PARTS)
    seed: int = Field(0, ge=0, lt=2**63)
    """Picks the random features and patches."""

    @property
    def rules(self) -> ViewRules:
        return VIEWS[self.view]

    @model_validator(mode="after")
    def _suits_the_view(self) -> Self:
        view, rules = self.view, self.rules
        optional = [key for key, field in ExplainConfig.model_fields.items() if not field.is_required()]
        if unused := [key for key in optional if getattr(self, key) and key not in rules.settings]:
            raise ValueError(f"{view} has no use for {', '.join(unused)}. It takes {', '.join(rules.settings)}")
        if len(self.models) > rules.most_models:
            raise ValueError(f"{view} takes at most {rules.most_models} model(s), not {len(self.models)}")
        if "images" in rules.settings and bool(self.images) == bool(self.data):
            wanted = "either images or a data set" if "data" in rules.settings else "images"
            raise ValueError(f"{view} needs {wanted}")
        if (self.split or self.sample) and not self.data and view not in PROJECTING_VIEWS:
            raise ValueError("split and sample choose from a data set. Name one, or leave them out")
        if self.sample and rules.most_sample and self.sample > rules.most_sample:
            raise ValueError(f"{view} takes a sample of at most {rules.most_sample:,} images")
        if self.true_classes and not (self.images and len(self.true_classes) in (1, len(self.images))):
            raise ValueError("Give one true class for all the images, or one for each. A data set has its own")
        if self.features and self.count:
            raise ValueError("Name the features, or give their count, and not both")
        if view == "occlusion" and max(len(self.layers), len(self.features)) > 1:
            raise ValueError("occlusion follows one feature of one layer")
        if view == "correspondence" and bool(self.parts) == bool(self.marks):
            raise ValueError("correspondence needs either a parts file or marks")
        return self


def usual_window(view: ViewName, crop: int) -> int:
    """At a crop of 224, 64 pixels to slide over an image, and 32 to hide a part."""
    return max(1, round(crop * (2 if view == "occlusion" else 1) / 7))


def image_input(position: int) -> str:
    """The name of a given image in the run's inputs."""
    return f"image-{position}"


def results_of(attempt: AttemptFolder) -> Location:
    """The folder of the figures and numbers."""
    return attempt.location / "inspection"
