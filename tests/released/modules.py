"""Torch modules whose schemes a release stored. Run it with that release to store them."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import nnkit


class Block(nn.Module):
    """Has batch norms, and calls one module twice."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
        self.conv2, self.bn2 = nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += x
        return self.relu(y)


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU6())
        self.blocks = nn.ModuleList([Block(), nn.Sequential(Block(), nn.MaxPool2d(2))])
        self.mix = nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8))
        self.pool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(8, 4)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return self.fc(torch.flatten(self.pool(self.mix(x)), 1))


class Restorer(nn.Module):
    """Has functions that the two exporters write differently."""

    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(n, 8, 3, padding=1) for n in (3, 4, 8, 8, 16, 8))
        self.tail = nn.Conv2d(8, 12, 1)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.convs[0](x).chunk(2, 1)
        y = F.leaky_relu(self.convs[1](gate * value), 0.1)
        y = y * torch.sigmoid(y.mean((2, 3), keepdim=True))
        small = F.silu(self.convs[2](F.avg_pool2d(y, 2)))
        z = self.convs[3](F.interpolate(small, scale_factor=2.0, mode="bilinear"))
        y = 0.5 * F.gelu(self.convs[4](torch.cat([y, z], 1))) + (1 - y)
        y = self.convs[5](y.clamp(-1, 1)) / 2 - y
        return F.pixel_shuffle(self.tail(y), 2)


MODULES = {"classifier": Classifier, "restorer": Restorer}


def seeded(name: str) -> tuple[nn.Module, Tensor]:
    torch.manual_seed(0)
    return MODULES[name]().eval(), torch.rand(1, 3, 16, 16)


if __name__ == "__main__":
    for name in MODULES:
        module, x = seeded(name)
        graph = nnkit.quantize(module, x, calibration=[x], precision="int8", equalize=False)
        graph.scheme.save(Path(__file__).parent / nnkit.__version__ / f"{name}.scheme.json")
