import numpy as np
from PIL import Image

from convoy_workers.evaluation.protocols import Protocol


def make_views(pixels: np.ndarray, protocol: Protocol, crop: int) -> list[np.ndarray]:
    image = Image.fromarray(pixels)
    views = []
    for scale in protocol.scales:
        width, height = (side * scale // min(image.size) for side in image.size)
        if protocol.method == "dense":
            whole = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
            views += [whole, whole[:, ::-1]]
        else:
            # Resizing just this box gives the pixels of resizing everything and then cropping.
            left, top = round((width - crop) / 2), round((height - crop) / 2)
            box = (
                left * image.width / width,
                top * image.height / height,
                (left + crop) * image.width / width,
                (top + crop) * image.height / height,
            )
            views.append(np.asarray(image.resize((crop, crop), Image.Resampling.BILINEAR, box)))
    return views
