"""The papers' protocols, an image and a crop at a time, with torchvision's transforms."""

import torch
from torchvision.transforms import functional as vision

from convoy_workers.evaluation.protocols import CROPS_AT_A_SCALE


def crops_of(image, method, scale, crop):
    resized = vision.resize(image, scale)
    width, height = resized.size
    if method == "center":
        return [vision.center_crop(resized, crop)]
    if method == "ten-crop":
        found = list(vision.five_crop(vision.center_crop(resized, scale), crop))
    elif method == "multi-crop":
        places = [
            (round(row * (height - crop) / 4), round(column * (width - crop) / 4))
            for row in range(5)
            for column in range(5)
        ]
        found = [vision.crop(resized, *place, crop, crop) for place in places]
    else:
        first, last = (
            vision.crop(resized, 0, 0, scale, scale),
            vision.crop(resized, height - scale, width - scale, scale, scale),
        )
        squares = first, vision.center_crop(resized, scale), last
        found = [
            piece for square in squares for piece in (*vision.five_crop(square, crop), vision.resize(square, crop))
        ]
    return found + [vision.hflip(piece) for piece in found]


@torch.no_grad()
def posterior_of_view(image, net, card, method, scale, valid_sides):
    def as_input(piece):
        return vision.normalize(vision.pil_to_tensor(piece).float(), card.pixel_mean, card.pixel_std)[None]

    if method in CROPS_AT_A_SCALE:
        pieces = crops_of(image, method, scale, card.model.crop)
        assert len(pieces) == CROPS_AT_A_SCALE[method]
        return net(torch.cat([as_input(piece) for piece in pieces])).softmax(1).mean(0)
    if method.endswith("stride"):
        short = min(valid_sides, key=lambda side: abs(side - scale))
        wanted = [side * short // min(image.size) for side in reversed(image.size)]
        whole = vision.resize(image, [min(valid_sides, key=lambda side: abs(side - exact)) for exact in wanted])
    else:
        whole = vision.resize(image, scale)
    maps = [
        net.score_map(as_input(side), method == "fine-stride").flatten(0, 2) for side in (whole, vision.hflip(whole))
    ]
    if method == "dense":
        return sum(scores.mean(0).softmax(0) for scores in maps) / 2
    return (
        sum(scores.softmax(1).mean(0) if method == "dense-softmax" else scores.softmax(1).amax(0) for scores in maps)
        / 2
    )


def posterior(image, members, valid_sides=()):
    of_nets = []
    for member in members:
        of_parts = []
        for part in member.protocol.parts:
            total = sum(posterior_of_view(image, member.net, member.card, *view, valid_sides) for view in part.views)
            of_parts.append(total / total.sum())
        of_nets.append(sum(of_parts) / len(of_parts))
    return sum(of_nets) / len(of_nets)
