from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Base of everything that users type: immutable, finite, and closed to misspelt keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
