"""Models at their real size, for timing. They are untrained, which does not change the work that they do."""

import importlib
import sys
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "configs"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/corpus"))


class LastHiddenState(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return self.net(x).last_hidden_state


def seed(name):
    return importlib.import_module(f"seeds.{name}").Model()


def cost_volume():
    model = seed("cost_volume")
    model.disparities = 48
    return model


def concat_volume():
    model = seed("concat_volume")
    model.disparities, model.aggregate = 48, nn.Conv3d(64, 1, 3, padding=1)
    return model


def resnet50():
    from models import resnet, untrained

    return untrained.settled(resnet.ResNet(resnet.Bottleneck, (3, 4, 6, 3)), torch.rand(4, 3, 224, 224))


def yolov4_tiny():
    from models import untrained, yolo

    return untrained.settled(yolo.YoloV4Tiny(80), torch.rand(2, 3, 416, 416))


def bert_base():
    import transformers

    return LastHiddenState(transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False))


def vit_base():
    import transformers

    return LastHiddenState(transformers.ViTModel(transformers.ViTConfig(), add_pooling_layer=False))


FACTORIES = {each.__name__: each for each in (cost_volume, concat_volume, resnet50, yolov4_tiny, bert_base, vit_base)}


def model(name):
    torch.manual_seed(0)
    return (FACTORIES[name]() if name in FACTORIES else seed(name)).eval()


def samples(inputs, count):
    """Uniform noise, one row at a time. `inputs` is as in a config."""
    generator = torch.Generator().manual_seed(0)

    def draw(shape, range, dtype="float32"):
        values = range[0] + (range[1] - range[0]) * torch.rand(1, *shape[1:], generator=generator)
        return values.to(getattr(torch, dtype))

    return [{name: draw(**keys) for name, keys in inputs.items()} for _ in range(count)]
