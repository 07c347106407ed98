from collections.abc import Mapping

from convoy_dashboard.job_forms.base import JobForm
from convoy_platform.specs import DetectSpec, EvalSpec, LocalizeSpec, TaskSpec, TransferSpec, parse
from convoy_workers.settings import as_list


class ScoringForm(JobForm):
    kind: type[EvalSpec | TaskSpec]
    words: tuple[str, ...]
    """Of the command."""
    hidden_keys = ("format", "kind", "per_model", "per_classifier", "min_workers", "resources.", "recovery.")

    def __init__(self, typed: Mapping[str, str]) -> None:
        super().__init__(self.kind, {}, typed)

    @property
    def _models(self) -> list[str]:
        return as_list(self.settings["models"].value)

    def spec(self) -> EvalSpec | TaskSpec:
        others = {key: value for key, value in self.changes.items() if key != "models"}
        return parse(self.kind, self._layer(others) | ({"models": self._models} if self._models else {}))

    def arguments(self) -> list[str]:
        if detections := self.changes.get("detections"):
            return ["detect", "score", detections, *self._options("detections")]
        classifiers = (word for each in as_list(self.changes.get("classifiers")) for word in ("--classifier", each))
        return [*self.words, *(self._models or ["MODEL"]), *self._options("models", "classifiers"), *classifiers]


class EvalForm(ScoringForm):
    kind, words = EvalSpec, ("eval",)
    main_keys = ("models", "data", "protocol", "scales", "workers")


class LocalizeForm(ScoringForm):
    kind, words = LocalizeSpec, ("localize", "eval")
    main_keys = ("models", "data", "protocol", "scales", "workers")


class DetectForm(ScoringForm):
    kind, words = DetectSpec, ("detect", "eval")
    main_keys = ("models", "data", "rule", "workers")


class TransferForm(ScoringForm):
    kind, words = TransferSpec, ("transfer",)
    main_keys = ("models", "data", "classifier", "layers", "scales", "per_class", "workers")
