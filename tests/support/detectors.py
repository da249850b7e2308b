"""A small detector in each layout that `postprocess.nms` reads, and what torchvision makes of its anchors."""

import numpy as np
import torch
import torchvision
from torch import nn


class Detector(nn.Module):
    """An anchor for each 8x8 pixels, whose box overlaps those of its neighbours."""

    def __init__(self, layout="yolo", classes=3, extras=0, bias=-1.0):
        super().__init__()
        torch.manual_seed(0)
        self.layout, self.classes, self.bias = layout, classes, bias
        self.body = nn.Sequential(nn.Conv2d(3, 32, 4, 4), nn.ReLU(), nn.Conv2d(32, 32, 2, 2), nn.ReLU())
        self.head = nn.Conv2d(32, 5 + classes + extras, 1, bias=False)
        with torch.no_grad():
            self.head.weight.sub_(self.head.weight.mean(1, keepdim=True)).mul_(12)

    def parts(self, image):
        """Centres and sizes, objectness, class scores and further columns, each [batch, columns, anchors]."""
        maps = self.head(self.body(image * 4 - 2))
        rows, columns = torch.meshgrid(torch.arange(maps.shape[2]), torch.arange(maps.shape[3]), indexing="ij")
        centres = (torch.stack([columns, rows]) + maps[:, :2].sigmoid()) * 8
        boxes, rest = torch.cat([centres, 12 + 24 * maps[:, 2:4].sigmoid()], 1).flatten(2), maps[:, 4:].flatten(2)
        scores = (rest[:, 1 : 1 + self.classes] + self.bias).sigmoid()
        return boxes, (rest[:, :1] + 1).sigmoid(), scores, rest[:, 1 + self.classes :] * 3

    def forward(self, image):
        boxes, objectness, scores, extras = self.parts(image)
        if self.layout == "boxes-scores":
            corners = torchvision.ops.box_convert(boxes.mT, "cxcywh", "xyxy")
            return {"scores": torch.cat([scores, extras], 1).mT, "boxes": corners}
        columns = torch.cat([boxes, *[objectness] * (self.layout == "yolov5"), scores, extras], 1)
        return columns if self.layout == "yolo" else columns.mT

    def expected(self, image, score=0.25, iou=0.45, max_detections=100, candidates=None):
        """For each image, its rows of each output."""
        with torch.no_grad():
            parts = [part.mT for part in self.parts(torch.as_tensor(image))]
        for boxes, objectness, scores, extras in zip(*parts, strict=True):
            best, labels = (scores * objectness if self.layout == "yolov5" else scores).max(1)
            boxes = torchvision.ops.box_convert(boxes, "cxcywh", "xyxy")
            order = best.argsort(descending=True, stable=True)[: int((best > score).sum())][:candidates]
            kept = torchvision.ops.batched_nms(boxes[order].double(), best[order].double(), labels[order], iou)
            kept = order[kept[:max_detections]]
            rows = {"boxes": boxes, "scores": best, "labels": labels} | ({"extras": extras} if extras.numel() else {})
            yield {name: values[kept].numpy() for name, values in rows.items()}


def assert_detections(got, expected, rows=100):
    """Returns the counts."""
    expected = list(expected)
    assert got["count"].tolist() == [len(image["scores"]) for image in expected]
    for index, image in enumerate(expected):
        for name, want in image.items():
            padded = np.concatenate([want, np.zeros((rows - len(want), *want.shape[1:]), want.dtype)])
            assert got[name].dtype == padded.dtype
            np.testing.assert_allclose(got[name][index], padded, rtol=1e-4, atol=1e-4, err_msg=name)
    return got["count"].tolist()
