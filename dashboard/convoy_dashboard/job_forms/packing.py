from collections.abc import Mapping

from convoy_dashboard.job_forms.base import JobForm
from convoy_platform.specs import PackSpec, parse


class PackForm(JobForm):
    main_keys = ("source", "dest", "classes", "labels")

    def __init__(self, typed: Mapping[str, str]) -> None:
        super().__init__(PackSpec, {}, typed)

    def spec(self) -> PackSpec:
        return parse(PackSpec, self._layer(self.changes))

    def arguments(self) -> list[str]:
        places = (self.settings[key].value or key.upper() for key in ("source", "dest"))
        return ["data", "pack", *places, *self._options("source", "dest")]
