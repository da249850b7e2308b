"""torchvision Faster R-CNN on a tiny FPN backbone, with its resize and post-processing; one image of any size."""

from collections import OrderedDict

from torch import nn
from torchvision import ops
from torchvision.models import detection

INPUTS = {"image": {"shape": [3, "height", "width"], "range": [0, 1]}}
DIMS = {"height": (48, 64, 150), "width": (80, 96, 110)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        body = nn.Sequential(
            OrderedDict(
                a=nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU()),
                b=nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU()),
            )
        )
        backbone = detection.backbone_utils.BackboneWithFPN(body, {"a": "0", "b": "1"}, [8, 16], 16)
        anchors = detection.anchor_utils.AnchorGenerator(((8,), (16,), (32,)), ((0.5, 1.0, 2.0),) * 3)
        self.net = detection.FasterRCNN(
            backbone,
            3,
            64,
            128,
            rpn_anchor_generator=anchors,
            rpn_pre_nms_top_n_test=30,
            rpn_post_nms_top_n_test=10,
            box_roi_pool=ops.MultiScaleRoIAlign(["0", "1"], 3, 2),
            box_score_thresh=0.0,
            box_detections_per_img=5,
        )
        for m in self.net.rpn.modules():
            if isinstance(m, nn.Conv2d):
                nn.init.kaiming_normal_(m.weight, a=1.0)

    def forward(self, image):
        return tuple(self.net([image])[0].values())
