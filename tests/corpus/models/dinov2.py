"""transformers DINOv2 (one layer) with interpolated position embeddings, dynamic batch, height and width."""

import transformers
from torch import nn

INPUTS = {"image": {"shape": ["batch", 3, "height", "width"]}}
DIMS = {"batch": (1, 2, 3), "height": (28, 56, 98), "width": (42, 56, 126)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = transformers.Dinov2Model(
            transformers.Dinov2Config(
                hidden_size=32,
                num_hidden_layers=1,
                num_attention_heads=2,
                image_size=56,
                patch_size=14,
                initializer_range=0.2,
            )
        )

    def forward(self, image):
        return self.net(image)[:2]
