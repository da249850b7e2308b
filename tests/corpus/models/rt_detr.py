"""transformers RT-DETR (tiny ResNet, deformable attention, top-k queries); height and width are multiples of 32."""

import transformers
from torch import nn

INPUTS = {"image": {"shape": ["batch", 3, "height", "width"]}}
DIMS = {"batch": (1, 2, 3), "height": (64, 96, 128, 32), "width": (64, 128, 160, 32)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        backbone = transformers.RTDetrResNetConfig(
            embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1, 1, 1, 1], layer_type="basic", out_indices=[3, 4]
        )
        self.net = transformers.RTDetrForObjectDetection(
            transformers.RTDetrConfig(
                backbone_config=backbone,
                encoder_in_channels=[16, 16],
                feat_strides=[16, 32],
                encoder_hidden_dim=16,
                encode_proj_layers=[1],
                encoder_ffn_dim=16,
                encoder_attention_heads=2,
                d_model=16,
                num_queries=5,
                decoder_in_channels=[16, 16],
                num_feature_levels=2,
                decoder_layers=1,
                decoder_attention_heads=2,
                decoder_ffn_dim=16,
                num_denoising=0,
                num_labels=3,
            )
        )
        for m in self.modules():  # the default initialisation zeroes the heads and gives tied scores
            if isinstance(m, (nn.Linear, nn.Conv2d)):
                nn.init.kaiming_normal_(m.weight, a=0.5)

    def forward(self, image):
        out = self.net(image)
        return out.logits, out.pred_boxes
