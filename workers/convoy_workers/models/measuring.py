import torch
from torch import Tensor, nn

from convoy_workers.models.catalog import count_parameters
from convoy_workers.models.googlenet import GoogLeNet
from convoy_workers.models.net import Net


def auxiliary_parameters(net: nn.Module) -> int:
    return count_parameters(net.auxiliary) if isinstance(net, GoogLeNet) else 0


def measure(net: nn.Module, crop: int) -> tuple[int, int, int]:
    """The depth, the parameters and the multiply-adds for one crop, as the net is tested."""
    costs: list[int] = []

    def count(layer: nn.Module, _: object, output: Tensor) -> None:
        costs.append(output.numel() * layer.get_parameter("weight")[0].numel())

    for layer in net.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(count)
    with torch.no_grad():
        net.eval()(torch.zeros(1, 3, crop, crop, device=next(net.parameters()).device))
    depth = net.depth if isinstance(net, Net) else len(costs)
    return depth, count_parameters(net) - auxiliary_parameters(net), sum(costs)
