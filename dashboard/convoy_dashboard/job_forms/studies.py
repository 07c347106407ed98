import re
from collections.abc import Mapping

from convoy_dashboard.job_forms.base import JobForm, Setting, as_option
from convoy_dashboard.job_forms.training import RecipeForm
from convoy_platform.recipes.layers import overlay, read_assignments
from convoy_platform.specs import PLACEMENT_KEYS, StudySpec, SweepSpec
from convoy_platform.studies.definition import study_names
from convoy_platform.studies.planning import study_spec
from convoy_platform.studies.searching import read_dimensions, sweep_spec
from convoy_workers.errors import ConvoyError

DIMENSION_FIELDS = ("grid", "range", "log_range")
SEARCH_FIELDS = {
    "grid": ("Values to try, as in optim.lr=0.01,0.02 model.dropout=0.3,0.5", ()),
    "range": ("Ranges to draw from, as in model.dropout=0.2:0.6", ()),
    "log_range": ("The same on a logarithmic scale, as in optim.lr=0.001:0.1", ()),
    "search": ("By default the grid, or Optuna if there is a range.", ("grid", "random", "optuna")),
    "trials": ("For random and optuna. By default 20.", ()),
    "asha": ("Stop the trials that fall behind. By default, in any search but a grid.", ("true", "false")),
}


class StudyForm(JobForm):
    main_keys = ("study", "data", "model", "preset", "seeds", "workers")

    def __init__(self, typed: Mapping[str, str]) -> None:
        cloned = (
            f"{key.removeprefix('settings.')}={value}" for key, value in typed.items() if key.startswith("settings.")
        )
        super().__init__(StudySpec, {"settings": ""}, {"study": "vgg-depth", "settings": " ".join(cloned), **typed})
        self.settings["study"].choices = [(name, name) for name in study_names()]
        self.settings["study"].help = "One that ships. Start a file of your own from a terminal."
        self.settings["preset"].choices = [("", "As in the paper"), ("small", "Small, for a laptop")]
        self.settings["settings"].help = "Changed in every net, as in schedule.epochs=10 optim.batch_size=128"

    @property
    def _assignments(self) -> list[str]:
        return _assignments_in(self.settings["settings"].value)

    def spec(self) -> StudySpec:
        others = self._layer({key: value for key, value in self.changes.items() if key != "settings"})
        return study_spec(overlay({}, others) | {"settings": read_assignments(self._assignments)})

    def arguments(self) -> list[str]:
        as_settings = [key for key in self.changes if key.startswith(PLACEMENT_KEYS) and key != "workers"]
        assignments = [*self._assignments, *(f"{key}={self.changes[key]}" for key in as_settings)]
        options = self._options("study", "settings", *as_settings)
        return [
            "study",
            "run",
            self.settings["study"].value,
            *options,
            *(word for each in assignments for word in ("--set", each)),
        ]


class SweepForm(RecipeForm):
    """Named as the command's options are."""

    main_keys = (*RecipeForm.main_keys, *SEARCH_FIELDS)

    def __init__(self, typed: Mapping[str, str]) -> None:
        super().__init__(typed)
        for key, (about, choices) in SEARCH_FIELDS.items():
            offered = [("", "chosen for you"), *zip(choices, choices, strict=True)] if choices else []
            self.settings[key] = Setting(key, about, "", typed.get(key, "").strip(), offered)

    @property
    def changes(self) -> dict[str, str]:
        return {key: value for key, value in super().changes.items() if key not in SEARCH_FIELDS}

    def spec(self) -> SweepSpec:
        typed = {key: self.settings[key].value or None for key in SEARCH_FIELDS}
        dimensions = read_dimensions(*(_assignments_in(self.settings[key].value) for key in DIMENSION_FIELDS))
        if not dimensions:
            raise ConvoyError("A grid or a range is required.")
        search = {"dimensions": dimensions, "method": typed["search"], "trials": typed["trials"], "asha": typed["asha"]}
        return sweep_spec(self.training(), search)

    def arguments(self) -> list[str]:
        arguments = ["sweep", *self.training_arguments()]
        for key in SEARCH_FIELDS:
            value = self.settings[key].value
            for each in _assignments_in(value) if key in DIMENSION_FIELDS else filter(None, [value]):
                arguments += as_option(key, each)
        return arguments


def _assignments_in(text: str) -> list[str]:
    """A value may have spaces, as in `optim.lr=0.01, 0.02`."""
    return [*filter(None, re.split(r"[\s;]+(?=[a-z_.]+\s*=)", text))]
