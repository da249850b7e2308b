"""Models at their real size, for timing. They are untrained, which does not change the work that they do."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "configs"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/corpus"))

from models import resnet, untrained, yolo
from seeds import box_decode, concat_volume, cost_volume


@dataclass(frozen=True)
class Case:
    make: Callable[[], nn.Module]
    shapes: dict[str, tuple[int, ...]]
    """Of each input, without the batch."""
    batch: int
    precisions: tuple[str, ...] = ("fp16", "int8")
    vocabulary: int = 0
    """Where the inputs are token ids."""
    makes_tensors: bool = False
    """Its forward makes tensors on the default device."""

    def sample(self, batch, seed=0):
        generator = torch.Generator().manual_seed(seed)
        if self.vocabulary:
            return [torch.randint(self.vocabulary, (batch, *s), generator=generator) for s in self.shapes.values()]
        return [torch.rand(batch, *shape, generator=generator) for shape in self.shapes.values()]


class Output(nn.Module):
    def __init__(self, net, field):
        super().__init__()
        self.net, self.field = net, field

    def forward(self, x):
        return getattr(self.net(x), self.field)


def correlation():
    model = cost_volume.Model()
    model.disparities = 48
    return model


def concatenation():
    model = concat_volume.Model()
    model.disparities, model.aggregate = 48, nn.Conv3d(64, 1, 3, padding=1)
    return model


def resnet50():
    return untrained.settled(resnet.ResNet(resnet.Bottleneck, (3, 4, 6, 3)), torch.rand(4, 3, 224, 224))


def bert_base():
    import transformers

    return Output(transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False), "last_hidden_state")


def vit_base():
    import transformers

    return Output(transformers.ViTModel(transformers.ViTConfig(), add_pooling_layer=False), "last_hidden_state")


IMAGE = {"x": (3, 224, 224)}
CASES = {
    "cost_volume": Case(correlation, dict.fromkeys(("left", "right"), (32, 96, 160)), 2, ("fp16",)),
    "concat_volume": Case(concatenation, dict.fromkeys(("left", "right"), (32, 64, 128)), 2, ("fp16",)),
    "box_decode": Case(box_decode.Model, {"x": (8, 80, 80)}, 16, ("fp16",), makes_tensors=True),
    "resnet50": Case(resnet50, IMAGE, 16),
    "bert_base": Case(bert_base, {"x": (128,)}, 16, vocabulary=30522),
    "vit_base": Case(vit_base, IMAGE, 8),
    "yolov4_tiny": Case(lambda: yolo.yolov4_tiny(80), {"x": (3, 416, 416)}, 16, makes_tensors=True),
}


def model(name):
    torch.manual_seed(0)
    return CASES[name].make().eval()


def samples(name):
    for seed in range(8):
        yield dict(zip(CASES[name].shapes, CASES[name].sample(2, seed), strict=True))
