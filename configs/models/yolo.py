"""YOLOv4-tiny (Wang et al., 2020), with its box decoding."""

from typing import NamedTuple

import torch
from torch import nn

from .photos import crops
from .untrained import settled


class Detections(NamedTuple):
    boxes: torch.Tensor
    """[batch, anchors, 4]: left, top, right and bottom, in pixels."""
    scores: torch.Tensor
    """[batch, anchors, classes]"""


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.1))


class CrossStage(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.enter, self.merge = conv(width, width, 3), conv(width, width, 1)
        self.first, self.second = conv(width // 2, width // 2, 3), conv(width // 2, width // 2, 3)

    def forward(self, x):
        x = self.enter(x)
        half = self.first(x.chunk(2, dim=1)[1])
        merged = self.merge(torch.cat([self.second(half), half], dim=1))
        return nn.functional.max_pool2d(torch.cat([x, merged], dim=1), [2, 2]), merged


class Head(nn.Module):
    def __init__(self, inputs: int, width: int, classes: int, stride: int, anchors: list[tuple[int, int]]):
        super().__init__()
        self.layers = nn.Sequential(conv(inputs, width, 3), nn.Conv2d(width, len(anchors) * (5 + classes), 1))
        self.stride = stride
        self.anchors = torch.tensor(anchors).view(-1, 1, 1, 2)

    def forward(self, x):
        batch, _, height, width = x.shape
        raw = self.layers(x).view(batch, len(self.anchors), -1, height, width).permute(0, 1, 3, 4, 2)
        cells = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), dim=-1)
        centre = (1.05 * raw[..., :2].sigmoid() - 0.025 + cells) * self.stride
        size = raw[..., 2:4].exp() * self.anchors
        boxes = raw.new_zeros(*raw.shape[:-1], 4)
        boxes[..., :2] = centre - size / 2
        boxes[..., 2:] = centre + size / 2
        scores = raw[..., 4:5].sigmoid() * raw[..., 5:].sigmoid()
        return boxes.flatten(1, 3), scores.flatten(1, 3)


class YoloV4Tiny(nn.Module):
    def __init__(self, classes: int):
        super().__init__()
        self.stem = nn.Sequential(conv(3, 32, 3, 2), conv(32, 64, 3, 2))
        self.stages = nn.ModuleList(CrossStage(width) for width in (64, 128, 256))
        self.neck = nn.Sequential(conv(512, 512, 3), conv(512, 256, 1))
        self.upsample = nn.Sequential(conv(256, 128, 1), nn.Upsample(scale_factor=2))
        self.coarse = Head(256, 512, classes, 32, [(81, 82), (135, 169), (344, 319)])
        self.fine = Head(384, 256, classes, 16, [(23, 27), (37, 58), (81, 82)])

    def forward(self, image):
        x = self.stem(image)
        for stage in self.stages:
            x, lateral = stage(x)
        x = self.neck(x)
        levels = self.coarse(x), self.fine(torch.cat([self.upsample(x), lateral], dim=1))
        return Detections(*(torch.cat(parts, dim=1) for parts in zip(*levels, strict=True)))


def yolov4_tiny(classes: int) -> nn.Module:
    torch.manual_seed(0)
    return settled(YoloV4Tiny(classes), next(crops(1, 8, 192)))
