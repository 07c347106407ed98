"""What is done to crops on the device: flips, colour changes and normalisation."""

import torch
from torch import Tensor

from convoy_workers.data.manifest import Rgb

LUMA = (0.299, 0.587, 0.114)


class Normalizer:
    def __init__(self, mean: Rgb, std: Rgb = (1, 1, 1), device: torch.device | None = None) -> None:
        self._mean = torch.tensor(mean, dtype=torch.float32, device=device)
        self._std = None if std == (1, 1, 1) else torch.tensor(std, device=device)

    def __call__(self, crops: Tensor, color_shifts: Tensor | float = 0) -> Tensor:
        """0-255 [images, rows, columns, 3] as the channels-last floats that nets take."""
        # Row by row: an innermost size of 3 would keep a CPU from using its vector units.
        columns = crops.shape[2]
        rows = crops.flatten(2).float() - (self._mean - color_shifts).view(-1, 1, 3).repeat(1, 1, columns)
        if self._std is not None:
            rows /= self._std.repeat(columns)
        return rows.view(crops.shape).permute(0, 3, 1, 2)


def mirror(crops: Tensor, flips: Tensor) -> Tensor:
    # uint8 wraps around, so this is exact, and on a CPU it is several times as fast as torch.where.
    return crops.flip(2).sub_(crops).mul_(flips.view(-1, 1, 1, 1).byte()).add_(crops)


def distort(crops: Tensor, distortions: Tensor) -> Tensor:
    """Each turn of [images, turns, 3] mixes the pixels, their grey values and the image's mean grey by its weights."""
    if not distortions.shape[1]:
        return crops
    planes = crops.permute(3, 0, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    for of_pixels, of_grey, of_mean in distortions.permute(1, 2, 0)[..., None, None]:
        grey = planes[0] * LUMA[0] + planes[1] * LUMA[1] + planes[2] * LUMA[2]
        planes.mul_(of_pixels).add_(grey * of_grey + grey.mean((1, 2), keepdim=True) * of_mean).clamp_(0, 255)
    return torch.stack(planes.unbind(), dim=3)
