"""torchvision RAFT-small optical flow, two refinement steps; height and width are multiples of 8."""

import torchvision
from torch import nn

INPUTS = {name: {"shape": [1, 3, "height", "width"]} for name in ("first", "second")}
DIMS = {"height": (128, 136, 160, 8), "width": (128, 144, 168, 8)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = torchvision.models.optical_flow.raft_small()

    def forward(self, first, second):
        return self.net(first, second, num_flow_updates=2)[-1]
