from collections.abc import Mapping

from convoy_dashboard.confinement import check_recipe, confine_source
from convoy_dashboard.job_forms.base import JobForm
from convoy_platform.recipes.library import build_spec, plain_spec
from convoy_platform.recipes.methods import about_method, method_names, method_spec
from convoy_platform.specs import TrainSpec, flatten, setting_keys
from convoy_workers.errors import ConvoyError


class RecipeForm(JobForm):
    main_keys: tuple[str, ...] = ("data", "workers", "name", "init.warm_start")
    hidden_keys = (
        "format",
        "kind",
        "recipe",
        "method",
        "preset",
        "model.classes",
        "model.head",
        "model.per_class",
        "boxes.",
    )

    def __init__(self, typed: Mapping[str, str]) -> None:
        self.recipe, self.preset = typed.get("recipe") or "vgg-a", typed.get("preset") or None
        check_recipe(self.recipe)
        defaults = flatten(plain_spec(self.recipe, self.preset).model_dump())
        super().__init__(TrainSpec, defaults | {"data": ""}, typed)

    @property
    def changes(self) -> dict[str, str]:
        changes = super().changes
        if "model.crop" in changes:  # or the scales would follow it, and no longer be those shown
            changes["augment.scale"] = self.settings["augment.scale"].value
        return changes

    @property
    def warm_start(self) -> str:
        return self.settings["init.warm_start"].value

    def training(self) -> TrainSpec:
        return build_spec(self.recipe, [self._layer(self.changes) | {"preset": self.preset}])

    def training_arguments(self) -> list[str]:
        arguments = [self.recipe, *(["--preset", self.preset] if self.preset else [])]
        for key, value in self.changes.items():
            arguments += [f"--{key}", value] if key in ("data", "workers") else ["--set", f"{key}={value}"]
        return arguments


class TrainForm(RecipeForm):
    def spec(self) -> TrainSpec:
        return self.training()

    def arguments(self) -> list[str]:
        return ["train", *self.training_arguments()]


class AdaptForm(JobForm):
    """The fields hold only what is typed, since a method's values depend on the net that it is given."""

    main_keys = ("method", "init.warm_start", "data", "workers", "name")
    hidden_keys = (
        "format",
        "kind",
        "recipe",
        "model.classes",
        "model.head",
        "model.width",
        "model.crop",
        "init.keep_fresh",
    )

    def __init__(self, typed: Mapping[str, str]) -> None:
        blank = dict.fromkeys(setting_keys(TrainSpec)) | {"workers": 1}
        if "kind" in typed:  # a whole spec, which names a recipe's net only as its model
            typed = {**typed, "init.warm_start": typed["init.warm_start"] or typed["model.name"]}
        super().__init__(TrainSpec, blank, {"method": "fine-tune", **typed})
        del self.settings["model.name"]
        for setting in self.settings.values():
            setting.choices = setting.choices and [("", "as the method has it"), *(c for c in setting.choices if c[0])]
        self.settings["method"].choices = [(name, f"{name}: {about_method(name).summary}") for name in method_names()]
        self.settings["method"].help = "Settings that are left empty are the method's."
        self.settings["preset"].choices = [("", "As it is"), ("small", "Small, for a recipe's net")]
        self.settings["init.warm_start"].help = "A run, or hf:REPO. A detector also takes a recipe, for random weights."

    @property
    def _others(self) -> dict[str, str]:
        return {key: value for key, value in self.changes.items() if key not in ("method", "init.warm_start")}

    def spec(self) -> TrainSpec:
        if not (source := self.settings["init.warm_start"].value):
            raise ConvoyError("init.warm_start is required.")
        return method_spec(
            self.settings["method"].value, confine_source(source, "init.warm_start"), [self._layer(self._others)]
        )

    def arguments(self) -> list[str]:
        method, source = (self.settings[key].value for key in ("method", "init.warm_start"))
        paper, _, kind = method.partition("-")
        commands = {"localizer": ["localize", "train"], "detector": ["detect", "train"]}
        arguments = [*commands.get(kind, ["transfer"]), source or "MODEL"]
        arguments += ["--method", paper] if kind in commands else ["--classifier", method]
        for key, value in self._others.items():
            arguments += [f"--{key}", value] if key in ("data", "workers", "preset") else ["--set", f"{key}={value}"]
        return arguments
