"""Test protocols: which views of an image are scored. Their posteriors are averaged."""

from typing import Annotated, Literal

from pydantic import Field

from convoy_workers.data.config import Side
from convoy_workers.settings import CommaSeparated, Settings

Method = Literal["center", "dense"]
Scales = Annotated[tuple[Side, ...], CommaSeparated, Field(min_length=1, max_length=16)]


class Protocol(Settings):
    method: Method
    """`center`: one crop from the middle. `dense`: the whole image and its mirror, scores averaged over positions."""
    scales: Scales
    """The short sides Q that the image is resized to."""
    resize: Literal["bilinear, antialiased"] = "bilinear, antialiased"

    def __str__(self) -> str:
        return f"{self.method} at Q={','.join(map(str, self.scales))}"


def default_protocol(method: Method, train_scale: tuple[int, int]) -> Protocol:
    """Dense follows the paper, Q = (Smin + Smax) / 2. A centre crop takes Smin, where it sees the most."""
    smallest, largest = train_scale
    return Protocol(method=method, scales=((smallest + largest) // 2 if method == "dense" else smallest,))
