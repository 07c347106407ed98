from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from convoy_workers.settings import Settings, as_list

MAX_SIDE = 4096
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


def _as_range(value: Any) -> Any:
    ends = as_list(value.replace("-", ",") if isinstance(value, str) else value)
    return ends * 2 if len(ends) == 1 else ends


class AugmentConfig(Settings):
    scale: Annotated[tuple[Side, Side], BeforeValidator(_as_range)] = (256, 256)
    """The short side S that an image is resized to before the crop: one number, or a range to draw from."""
    flip: bool = True
    color_shift: float = Field(0.1, ge=0, le=1)
    """Size of the PCA colour shift, as a share of the data set's colour deviation."""

    @field_validator("scale")
    @classmethod
    def _ascends(cls, scale: tuple[int, int]) -> tuple[int, int]:
        if scale[0] > scale[1]:
            raise ValueError("give the smaller side first")
        return scale
