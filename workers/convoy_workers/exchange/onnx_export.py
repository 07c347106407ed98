"""Any net as one ONNX file, with its normalisation in the graph and its card in the metadata."""

from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from convoy_workers.errors import ConvoyError
from convoy_workers.models.config import ModelCard
from convoy_workers.models.weights import CARD_KEY

INPUT, OUTPUTS = "pixels", ["probabilities", "scores"]
MAX_BYTES = 2_100_000_000
"""Protocol buffers end at 2 GiB."""


class _FromPixels(nn.Module):
    def __init__(self, net: nn.Module, card: ModelCard) -> None:
        super().__init__()
        self.net = net
        self.mean = nn.Buffer(torch.tensor(card.pixel_mean, dtype=torch.float32).view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor(card.pixel_std, dtype=torch.float32).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.net((pixels - self.mean) / self.std)
        return scores.softmax(1), scores


def save_onnx(net: nn.Module, card: ModelCard, path: Path) -> dict[str, Any]:
    """Returns the names of the graph's ends."""
    if (size := sum(tensor.nbytes for tensor in net.state_dict().values())) > MAX_BYTES:
        raise ConvoyError(f"These weights take {size / 1e9:.1f} GB, and an ONNX file holds 2.1. Use safetensors.")
    try:
        program = torch.onnx.export(
            _FromPixels(net, card).eval(),
            (torch.zeros(2, 3, card.model.crop, card.model.crop),),
            input_names=[INPUT],
            output_names=OUTPUTS,
            dynamic_shapes=({0: "images"},),
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ConvoyError(f"torch cannot write {card.model.name} as ONNX ({cause}). Use safetensors.") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props[CARD_KEY] = card.model_dump_json()
    onnx.save_model(program.model_proto, path, "protobuf")
    return {"input": INPUT, "outputs": OUTPUTS}
