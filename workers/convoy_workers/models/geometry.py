"""Where in the image each cell of a map comes from, worked out from the layers' sizes alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from torch import nn


@dataclass(frozen=True)
class Slide:
    """How a square filter or pool moves over a map."""

    kernel: int
    stride: int = 1
    padding: int = 0
    rounds_up: bool = False

    @classmethod
    def of(cls, layer: nn.Module) -> Self:
        sizes = (getattr(layer, *entry) for entry in (("kernel_size", 1), ("stride", 1), ("padding", 0)))
        kernel, stride, padding = (size if isinstance(size, int) else size[0] for size in sizes)
        return cls(kernel, stride, padding, getattr(layer, "ceil_mode", False))

    def cells(self, side: int) -> int:
        room = side + 2 * self.padding - self.kernel + (self.stride - 1 if self.rounds_up else 0)
        return max(0, room // self.stride + 1) if side else 0


@dataclass(frozen=True)
class Geometry:
    """Along either axis, cell n depends on `field` pixels, starting at pixel n * stride - margin."""

    slides: tuple[Slide, ...]
    stride: int
    margin: int
    field: int

    @classmethod
    def of(cls, layers: Iterable[nn.Module | Slide]) -> Self:
        slides = tuple(layer if isinstance(layer, Slide) else Slide.of(layer) for layer in layers)
        stride, margin, field = 1, 0, 1
        for slide in slides:
            margin += slide.padding * stride
            field += (slide.kernel - 1) * stride
            stride *= slide.stride
        return cls(slides, stride, margin, field)

    def cells(self, pixels: int) -> int:
        for slide in self.slides:
            pixels = slide.cells(pixels)
        return pixels
