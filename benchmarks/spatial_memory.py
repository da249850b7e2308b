"""Activation memory of the rewritten image operators, at a real size and at about ten times its area.

usage: python benchmarks/spatial_memory.py [WORD...]      (only the cases whose name holds a word)

Each figure is the engine's activation memory, less that of an engine that only negates the same input, as a multiple
of the operator's input and output together. A rewrite that scales as its operator does keeps that multiple.
"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torchvision.ops import deform_conv2d

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.convert import convert, module_of

CHANNELS = 8
WEIGHT = torch.randn(CHANNELS, CHANNELS, 3, 3)
CASES = {
    "adaptive average to 6×6": lambda x: F.adaptive_avg_pool2d(x, 6),
    "max pool with indices": lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True),
    "antialiased resize to 224": lambda x: F.interpolate(x, (224, 224), mode="bicubic", antialias=True),
    "unfold and fold, 3×3": lambda x: F.fold(F.unfold(x, 3, padding=1).relu(), x.shape[2:], 3, padding=1),
    "deformable 3×3": lambda x: deform_conv2d(x, x[:, :2].repeat(1, 9, 1, 1), WEIGHT, padding=1),
    "bicubic grid_sample": lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), "bicubic", align_corners=False),
}


def activation_bytes(function, side):
    dims = {"h": (side - 2, side - 1, side), "w": (side - 2, side - 1, side)}
    model = convert(module_of(function), {"x": [1, CHANNELS, "h", "w"]}, dims, verify={"probes": 0})
    return model.build.activation_bytes


def edge_bytes(function, side):
    x = torch.zeros(1, CHANNELS, side, side)
    results = function(x)
    return sum(tensor.nbytes for tensor in (x, *(results if isinstance(results, tuple) else [results])))


if __name__ == "__main__":
    sides = (256, 800)
    floor = {side: activation_bytes(torch.neg, side) for side in sides}
    print(f"{'':28}" + "".join(f"{f'{side}×{side}':>10}" for side in sides))
    for name, function in CASES.items():
        if not any(word in name for word in sys.argv[1:] or [name]):
            continue
        ratios = [(activation_bytes(function, side) - floor[side]) / edge_bytes(function, side) for side in sides]
        print(f"{name:28}" + "".join(f"{ratio:10.1f}" for ratio in ratios), flush=True)
