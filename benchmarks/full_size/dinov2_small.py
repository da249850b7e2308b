"""DINOv2-small at its real size, with dynamic image sides."""

import transformers
from torch import nn

INPUTS = {"image": {"shape": ["batch", 3, "height", "width"]}}
DIMS = {"batch": (1, 2, 4), "height": (112, 224, 518, 14), "width": (112, 280, 518, 14)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = transformers.Dinov2Model(
            transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
        )

    def forward(self, image):
        return self.net(image).last_hidden_state
