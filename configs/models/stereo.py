"""Stereo matching: a plain cost volume, and a network after AANet (Xu and Zhang, 2020)."""

import torch
from torch import nn
from torch.nn.functional import interpolate, leaky_relu
from torchvision.ops import DeformConv2d

from .photos import stereo_pairs
from .resnet import Basic, Bottleneck, stage
from .untrained import settled


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1, relu: bool = True):
    layer = nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2) if relu else nn.Identity())


def correlation(left, right, disparities: int):
    batch, _, height, width = left.shape
    volume = left.new_zeros(batch, disparities, height, width)
    volume[:, 0] = (left * right).mean(dim=1)
    for d in range(1, disparities):
        volume[:, d, :, d:] = (left[..., d:] * right[..., :-d]).mean(dim=1)
    return volume


def expected_disparity(volume):
    candidates = torch.arange(volume.shape[1], dtype=volume.dtype).view(1, -1, 1, 1)
    return (volume.softmax(dim=1) * candidates).sum(dim=1, keepdim=True)


def resized_like(x, other):
    return interpolate(x, size=other.shape[2:], mode="bilinear", align_corners=False)


class CostVolume(nn.Module):
    def __init__(self, max_disparity: int):
        super().__init__()
        self.disparities = max_disparity // 4
        self.features = nn.Sequential(conv(3, 32, 3, 2), conv(32, 32, 3, 2), Basic(32, 32), conv(32, 32, 3, relu=False))

    def forward(self, left, right):
        volume = correlation(self.features(left), self.features(right), self.disparities)
        return {"volume": volume, "disparity": 4 * expected_disparity(volume)}


class Deformable(nn.Module):
    """A modulated deformable convolution that predicts its own offsets, in two groups."""

    def __init__(self, width: int):
        super().__init__()
        self.sampling = nn.Conv2d(width, 2 * 27, 3, padding=2, dilation=2, groups=2)
        self.conv = DeformConv2d(width, width, 3, padding=2, dilation=2, bias=False)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x):
        offset, mask = self.sampling(x).split([36, 18], dim=1)
        return self.norm(self.conv(x, offset, 2 * mask.sigmoid())).relu()


class Residual(nn.Sequential):
    def __init__(self, *layers: nn.Module):
        super().__init__(*layers)
        nn.init.constant_(self[-1][1].weight, 0.2)

    def forward(self, x):
        return leaky_relu(x + super().forward(x), 0.2)


class Pyramid(nn.Module):
    """128 channels at 1/3, 1/6 and 1/12 of the image's size."""

    def __init__(self):
        super().__init__()
        self.stem = conv(3, 32, 7, 3)
        self.stages = nn.ModuleList(
            [stage(Bottleneck, 32, 32, 3, 1), stage(Bottleneck, 128, 64, 4, 2), stage(Bottleneck, 256, 128, 6, 2)]
        )
        self.laterals = nn.ModuleList(nn.Conv2d(width, 128, 1) for width in (128, 256, 512))
        self.outputs = nn.ModuleList(conv(128, 128, 3) for _ in range(3))

    def forward(self, image):
        x, levels = self.stem(image), []
        for layers, lateral in zip(self.stages, self.laterals, strict=True):
            x = layers(x)
            levels.append(lateral(x))
        for fine in (1, 0):
            levels[fine] = levels[fine] + interpolate(levels[fine + 1], scale_factor=2)
        return [output(level) for output, level in zip(self.outputs, levels, strict=True)]


class Aggregation(nn.Module):
    """Smooths each scale's costs on their own, then lets the scales correct each other."""

    def __init__(self, widths: list[int], deformable: bool, scales_out: int):
        super().__init__()
        self.within = nn.ModuleList(
            Residual(conv(w, w, 1), Deformable(w) if deformable else conv(w, w, 3), conv(w, w, 1, relu=False))
            for w in widths
        )
        self.across = nn.ModuleList(
            nn.ModuleList(self._link(widths, source, target) for source in range(len(widths)))
            for target in range(scales_out)
        )

    @staticmethod
    def _link(widths: list[int], source: int, target: int) -> nn.Module:
        if source == target:
            return nn.Identity()
        halvings = [conv(widths[source], widths[source], 3, 2) for _ in range(target - source - 1)]
        kernel, stride = (3, 2) if source < target else (1, 1)
        last = conv(widths[source], widths[target], kernel, stride, relu=False)
        nn.init.constant_(last[1].weight, 0.2)
        return nn.Sequential(*halvings, last)

    def forward(self, volumes):
        volumes = [within(volume) for within, volume in zip(self.within, volumes, strict=True)]
        fused = []
        for target, links in enumerate(self.across):
            parts = [link(volume) for link, volume in zip(links, volumes, strict=True)]
            parts[target + 1 :] = [resized_like(part, volumes[target]) for part in parts[target + 1 :]]
            fused.append(leaky_relu(sum(parts[1:], parts[0]), 0.2))
        return fused


class Refinement(nn.Module):
    """Enlarges a disparity map, and corrects it with the edges of the image."""

    def __init__(self):
        super().__init__()
        blocks = [Residual(conv(32, 32, 3, dilation=d), conv(32, 32, 3, dilation=d, relu=False)) for d in (1, 2, 4, 1)]
        self.layers = nn.Sequential(conv(4, 32, 3), *blocks, nn.Conv2d(32, 1, 3, padding=1))

    def forward(self, disparity, image):
        disparity = resized_like(disparity, image) * (image.shape[3] / disparity.shape[3])
        return (disparity + self.layers(torch.cat([disparity / 64, image], dim=1))).relu()


class AANet(nn.Module):
    def __init__(self, max_disparity: int):
        super().__init__()
        self.disparities = [max_disparity // scale for scale in (3, 6, 12)]
        self.pyramid = Pyramid()
        self.aggregation = nn.Sequential(
            *(Aggregation(self.disparities, deformable=n >= 3, scales_out=3 if n < 5 else 1) for n in range(6))
        )
        self.costs = nn.Conv2d(self.disparities[0], self.disparities[0], 1)
        self.half_size, self.full_size = Refinement(), Refinement()

    def forward(self, left, right):
        levels = self.pyramid(torch.cat([left, right]))
        volumes = [correlation(*level.chunk(2), count) for level, count in zip(levels, self.disparities, strict=True)]
        disparity = expected_disparity(self.costs(self.aggregation(volumes)[0]))
        disparity = self.half_size(disparity, interpolate(left, scale_factor=0.5, mode="bilinear"))
        return self.full_size(disparity, left)[:, 0]


def cost_volume(max_disparity: int) -> nn.Module:
    torch.manual_seed(0)
    return settled(CostVolume(max_disparity), *next(stereo_pairs(1, 128, 256)).values())


def aanet(max_disparity: int) -> nn.Module:
    torch.manual_seed(0)
    model = AANet(max_disparity)
    nn.init.normal_(model.costs.weight, std=0.5)  # Flat costs would give the middle disparity everywhere.
    return settled(model, *next(stereo_pairs(1, 144, 288)).values())
