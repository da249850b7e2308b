import numpy as np
import pytest
import torch
from torch import nn

from pth2trt.pipeline.errors import ConversionError
from support.convert import exported


class ThroughNumpy(nn.Sequential):
    def forward(self, x):
        return torch.from_numpy(np.unique(super().forward(x).detach().numpy().round(1)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Sequential(nn.Linear(32, 8)))
        self.head = ThroughNumpy(nn.Sequential(nn.Linear(8, 8), nn.ReLU()))
        self.later = ThroughNumpy(nn.Linear(8, 8))

    def forward(self, x):
        x = self.backbone(x)
        return self.head(x), self.later(x)


def test_a_refusal_names_the_largest_parts_that_export():
    with pytest.raises(ConversionError) as refusal:
        exported(Net().eval(), {"x": ["batch", 4]}, {"batch": (1, 2, 4)})
    said = str(refusal.value)
    assert "by themselves: `backbone` (75% of the weights), `head.0` (13% of the weights)\n" in said
    assert "--module backbone --module head.0`" in said and "np.unique" in said
