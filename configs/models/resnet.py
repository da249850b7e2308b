"""ResNet (He et al., 2015), with the parameter names that published checkpoints use."""

import torch
from torch import nn

from .photos import IMAGENET_MEAN, IMAGENET_STD, crops
from .untrained import settled


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))


class Basic(nn.Module):
    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int = 1):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        self.downsample = _shortcut(inputs, width, stride)

    def forward(self, x):
        branch = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(branch)) + self.downsample(x)).relu()


class Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int = 1):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = nn.Conv2d(width, 4 * width, 1, bias=False), nn.BatchNorm2d(4 * width)
        self.downsample = _shortcut(inputs, 4 * width, stride)
        # With branches at full strength, a deep untrained network magnifies every rounding error.
        nn.init.constant_(self.bn3.weight, 0.1)

    def forward(self, x):
        branch = self.bn1(self.conv1(x)).relu()
        branch = self.bn2(self.conv2(branch)).relu()
        return (self.bn3(self.conv3(branch)) + self.downsample(x)).relu()


def stage(block: type[Basic | Bottleneck], inputs: int, width: int, depth: int, stride: int) -> nn.Sequential:
    rest = [block(width * block.expansion, width) for _ in range(depth - 1)]
    return nn.Sequential(block(inputs, width, stride), *rest)


class ResNet(nn.Module):
    def __init__(self, block: type[Basic | Bottleneck], depths: tuple[int, ...], classes: int = 1000):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = stage(block, 64, 64, depths[0], 1)
        self.layer2 = stage(block, 64 * block.expansion, 128, depths[1], 2)
        self.layer3 = stage(block, 128 * block.expansion, 256, depths[2], 2)
        self.layer4 = stage(block, 256 * block.expansion, 512, depths[3], 2)
        self.fc = nn.Linear(512 * block.expansion, classes)

    def forward(self, image):
        x = self.maxpool(self.bn1(self.conv1(image)).relu())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        # The kernel follows the input's size. The stock exporters bake in the example's.
        return self.fc(nn.functional.avg_pool2d(x, x.shape[2:]).flatten(1))


class Normalised(nn.Module):
    """Takes camera frames as they come: bytes, with the channels last."""

    def __init__(self, network: nn.Module):
        super().__init__()
        self.network = network
        self.mean, self.std = 255 * IMAGENET_MEAN, 255 * IMAGENET_STD

    def forward(self, image):
        return self.network((image.permute(0, 3, 1, 2) - self.mean) / self.std)


def resnet18(repository: str) -> nn.Module:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = ResNet(Basic, (2, 2, 2, 2))
    model.load_state_dict(load_file(hf_hub_download(repository, "model.safetensors")))
    return model


def resnet101() -> nn.Module:
    torch.manual_seed(0)
    return settled(Normalised(ResNet(Bottleneck, (3, 4, 23, 3))), next(frames(1, 8, 128)))


def frames(batches: int, batch: int, size: int):
    for images in crops(batches, batch, size):
        yield (255 * images).round().byte().permute(0, 2, 3, 1)
