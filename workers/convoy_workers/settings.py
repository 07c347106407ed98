from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Settings(BaseModel):
    """Base of everything that users type: immutable, finite, and closed to misspelt keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


def as_list(value: Any) -> list[Any]:
    """A list as it is typed on a command line: `1,2`, or one bare item."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


CommaSeparated = BeforeValidator(as_list)
