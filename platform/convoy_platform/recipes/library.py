"""The recipes that ship, and users' spec files, which have the same form."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from convoy_platform.recipes.layers import SMALL_SCHEDULE, Layer, apply_layer, overlay
from convoy_platform.recipes.yaml_files import file_named, read_settings_file
from convoy_platform.specs import TrainSpec, differences, flatten, parse
from convoy_workers.errors import ConvoyError
from convoy_workers.settings import Settings

SHIPPED = Path(__file__).parent / "shipped"
FAST = "-fast"
MAX_EXTENSIONS = 10


class About(Settings):
    summary: str
    paper: str
    table: str
    protocol: str = "dense"
    scales: tuple[int, ...] | None = None
    """With the model and its training scale, these four pick the published row that the recipe should reach."""
    starts_from: str | None = None
    """The recipe whose result the paper starts this one from."""
    fine_tunes: bool = False
    """If so, the recipe makes no sense without that warm start."""
    is_fast: bool = False
    """Whether it trains the paper's net by later methods, and so reproduces no row."""
    departures: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recipe:
    name: str
    about: About
    spec: TrainSpec


@cache
def recipe_names() -> list[str]:
    return [*sorted(file.stem for file in SHIPPED.glob("*.yaml")), *(net + FAST for net in _fast_layer()["nets"])]


@cache
def _fast_layer() -> dict[str, Any]:
    return read_settings_file(SHIPPED.parent / "fast.yaml")


def _fast_recipe(net: str) -> dict[str, Any]:
    common = {key: value for key, value in _fast_layer().items() if key not in ("nets", "exceptions")}
    return overlay(common, _fast_layer()["exceptions"].get(net, {})) | {"extends": net}


@cache
def shipped_recipe(name: str) -> Recipe:
    if name not in recipe_names():
        raise ConvoyError(_unknown(name))
    about: dict[str, Any] = {}
    for values in _lineage(SHIPPED / f"{name}.yaml"):
        inherited = () if values["about"].get("is_fast") else about.get("departures", ())
        departures = [*inherited, *values["about"].get("departures", ())]
        about |= values["about"] | {"departures": departures}
    return Recipe(name, parse(About, about), plain_spec(name, None))


def is_fast(recipe: str | None) -> bool:
    return recipe in recipe_names() and shipped_recipe(recipe).about.is_fast


def follows_its_recipe(spec: TrainSpec) -> bool:
    """Whether it trains the recipe's net, at its scale, on all images and for as long. Other settings may differ."""
    if spec.recipe not in recipe_names():
        return False
    plain = plain_spec(spec.recipe, spec.preset)
    is_cut_short = spec.schedule.max_steps is not None or spec.schedule.epochs < plain.schedule.epochs
    return (
        not is_cut_short
        and spec.subset.is_whole
        and not {"model.name", "model.width", "model.crop", "augment.scale"} & differences(plain, spec).keys()
    )


@cache
def plain_spec(recipe: str, preset: str | None) -> TrainSpec:
    return build_spec(recipe, [{"data": "-", "preset": preset}])


def build_spec(recipe_or_file: str, layers: Sequence[Layer], default_data: str = "") -> TrainSpec:
    files = [
        {key: value for key, value in values.items() if key not in ("about", "extends")}
        for values in _lineage(_find(recipe_or_file, Path.cwd()))
    ]
    small = dict(SMALL_SCHEDULE)
    spec = parse(TrainSpec, {"data": default_data, "model": {"name": ""}})
    for layer in (*files, *layers):
        settings = flatten(layer)
        for_small = {key.removeprefix("small."): settings.pop(key) for key in [*settings] if key.startswith("small.")}
        spec = apply_layer(spec, settings, small | for_small)
        # What a user chose stands, unless it is a size. A recipe's full-size choices do not.
        chosen = settings.keys() - {"model.crop", "model.width"} if "recipe" not in layer else set()
        small = {key: value for key, value in small.items() if key not in chosen} | for_small
    if not spec.model.name:
        raise ConvoyError(f"{recipe_or_file} needs `extends: RECIPE` or a model.name.")
    if not spec.data:
        raise ConvoyError("Name the packed data set to train on, with --data.")
    return spec


def _find(name: str, folder: Path) -> Path:
    if name in recipe_names():
        return SHIPPED / f"{name}.yaml"
    if (file := file_named(name, folder)) is None:
        raise ConvoyError(_unknown(name))
    return file


def _lineage(file: Path) -> list[dict[str, Any]]:
    """The contents of a file and of those that it extends, base first."""
    lineage: list[dict[str, Any]] = []
    for _ in range(MAX_EXTENSIONS):
        if file.parent == SHIPPED and not file.exists():
            values = _fast_recipe(file.stem.removesuffix(FAST))
        else:
            values = read_settings_file(file)
        lineage.insert(0, values | ({"recipe": file.stem} if file.parent == SHIPPED else {}))
        if values.get("extends") is None:
            return lineage
        file = _find(str(values["extends"]), file.parent)
    raise ConvoyError(f"`extends` goes in a circle, or through over {MAX_EXTENSIONS} files, at {file}.")


def _unknown(name: str) -> str:
    return f"'{name}' is neither a spec file nor a recipe. The recipes are: {', '.join(recipe_names())}."
