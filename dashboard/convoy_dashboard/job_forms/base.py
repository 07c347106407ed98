"""A form's fields come from its spec's type, and what is typed is read as `--set` reads it."""

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from convoy_dashboard.filters import as_typed
from convoy_platform.recipes.layers import read_assignments
from convoy_platform.specs import JobSpec, setting_fields


@dataclass
class Setting:
    key: str
    help: str
    default: str
    value: str
    choices: list[tuple[str, str]]
    error: str = ""

    @property
    def departs(self) -> bool:
        try:
            return float(self.value) != float(self.default)
        except ValueError:
            return self.value != self.default


class JobForm(ABC):
    main_keys: tuple[str, ...]
    """Shown first, and no departure from a paper."""
    hidden_keys: tuple[str, ...] = ("format", "kind")

    def __init__(self, kind: type[JobSpec], defaults: Mapping[str, Any], typed: Mapping[str, str]) -> None:
        self.errors: list[str] = []
        self.settings: dict[str, Setting] = {}
        for key, field in setting_fields(kind):
            if not key.startswith(self.hidden_keys):
                default = as_typed(defaults.get(key, None if field.is_required() else field.default))
                value = typed.get(key, default).strip()
                self.settings[key] = Setting(
                    key, (field.description or "").replace("`", ""), default, value, _choices(field)
                )

    @abstractmethod
    def spec(self) -> JobSpec: ...

    @abstractmethod
    def arguments(self) -> list[str]: ...

    @property
    def command(self) -> str:
        words = (f"\\\n  {word}" if word.startswith("--") else word for word in map(shlex.quote, self.arguments()))
        return " ".join(["convoy", *words])

    @property
    def changes(self) -> dict[str, str]:
        return {key: setting.value for key, setting in self.settings.items() if setting.departs}

    @property
    def main(self) -> list[Setting]:
        return [self.settings[key] for key in self.main_keys]

    @property
    def departures(self) -> list[Setting]:
        return [setting for key, setting in self.settings.items() if setting.departs and key not in self.main_keys]

    @property
    def groups(self) -> list[tuple[str, list[Setting], bool]]:
        """Each with its name, and whether it holds something that should be seen."""
        found: dict[str, list[Setting]] = {}
        for key, setting in self.settings.items():
            if key not in self.main_keys:
                found.setdefault(key.partition(".")[0] if "." in key else "more", []).append(setting)
        ordered = sorted(found.items(), key=lambda item: item[0] in ("resources", "recovery", "more"))
        return [(name, members, any(each.departs or each.error for each in members)) for name, members in ordered]

    def refuse(self, error: Exception) -> None:
        """Each line goes beside the first setting that it names, or else beside the one that is blamed."""
        dotted = "|".join(re.escape(key) for key in self.settings if "." in key or key == "workers")
        plain = "|".join(map(re.escape, self.settings))
        for line in str(error).splitlines():
            named = re.match(rf"({plain})(?=:| is required)", line) or (
                re.search(rf"\b({dotted})\b", line) if dotted else None
            )
            if named:
                self.settings[named[1]].error = line.removeprefix(f"{named[1]}: ")
            elif blamed := self.settings.get(getattr(error, "setting", "")):
                blamed.error = line
            else:
                self.errors.append(line)

    def _layer(self, changes: Mapping[str, str]) -> dict[str, Any]:
        paths = (
            "data",
            "source",
            "dest",
            "classes",
            "labels",
            "blacklist",
            "proposals",
            "detections",
            "boxes.proposals",
        )
        read = read_assignments(f"{key}={value}" for key, value in changes.items() if key not in paths)
        return read | {key: value for key, value in changes.items() if key in paths}

    def _options(self, *positional: str) -> list[str]:
        return [word for key, value in self.changes.items() if key not in positional for word in as_option(key, value)]


def as_option(key: str, value: str) -> list[str]:
    name = key.replace("_", "-")
    return {"true": [f"--{name}"], "false": [f"--no-{name}"]}.get(value, [f"--{name}", value])


def _choices(field: FieldInfo) -> list[tuple[str, str]]:
    kind, *others = get_args(field.annotation) if get_origin(field.annotation) is Union else [field.annotation]
    if get_origin(kind := get_args(kind)[0] if get_origin(kind) is Annotated else kind) is Literal:
        return [*[("", "chosen for you")] * len(others), *((value, value) for value in get_args(kind))]
    if field.annotation in (bool, bool | None):
        return [*([] if field.annotation is bool else [("", "chosen for you")]), ("true", "true"), ("false", "false")]
    return []
