"""torchvision's detectors, unmodified, on tiny backbones."""

import itertools
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, keypoint_rcnn, mask_rcnn, roi_heads

from pth2trt.pipeline.capture.lowerings.selection.detectors import regions, transform
from pth2trt.pipeline.errors import InputError
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.store.structure import rebuild
from support.convert import convert, exported, module_of
from support.lowered import assert_close

DYNAMO = {"exporter": "dynamo"}
IMAGE = {"images.0": {"shape": [3, "height", "width"], "range": [0, 1]}}
SIZES = {"height": (48, 64, 150), "width": (80, 96, 110)}


def pyramid():
    first = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU())
    body = nn.Sequential(OrderedDict(a=first, b=nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU())))
    return detection.backbone_utils.BackboneWithFPN(body, {"a": "0", "b": "1"}, [8, 16], 32)


def anchors(ratios=(0.5, 1.0, 2.0)):
    return anchor_utils.AnchorGenerator(((8,), (16,), (32,)), (ratios,) * 3)


def pooler(size, ratio=2):
    return ops.MultiScaleRoIAlign(["0", "1"], size, ratio, canonical_scale=32)


def two_stages(kind, **options):
    limits = {"rpn_pre_nms_top_n_test": 30, "rpn_post_nms_top_n_test": 12, "box_detections_per_img": 7}
    return kind(
        pyramid(),
        min_size=64,
        max_size=128,
        rpn_anchor_generator=anchors(),
        box_roi_pool=pooler(3),
        **limits,
        **options,
    )


def ssd():
    backbone = pyramid()
    backbone.out_channels = [32] * 3
    return detection.ssd.SSD(
        backbone, anchor_utils.DefaultBoxGenerator([[2]] * 3), (64, 64), 4, topk_candidates=20, detections_per_img=9
    )


DETECTORS = {
    "retinanet": lambda: detection.RetinaNet(
        pyramid(), 3, 64, 128, anchor_generator=anchors(), score_thresh=0.01, topk_candidates=200, detections_per_img=12
    ),
    "fcos": lambda: detection.FCOS(
        pyramid(),
        3,
        64,
        128,
        anchor_generator=anchors((1.0,)),
        score_thresh=0.1,
        topk_candidates=20,
        detections_per_img=12,
    ),
    "ssd": ssd,
    "faster": lambda: two_stages(detection.FasterRCNN, num_classes=3),
    "mask": lambda: two_stages(
        detection.MaskRCNN,
        mask_roi_pool=pooler(4, ratio=0),
        mask_head=mask_rcnn.MaskRCNNHeads(32, [8], 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(8, 8, 3),
        box_predictor=faster_rcnn.FastRCNNPredictor(1024, 3),
    ),
    "keypoint": lambda: two_stages(
        detection.KeypointRCNN,
        keypoint_roi_pool=pooler(3),
        keypoint_head=keypoint_rcnn.KeypointRCNNHeads(32, [8]),
        keypoint_predictor=keypoint_rcnn.KeypointRCNNPredictor(8, 4),
        num_classes=2,
    ),
}


def detector(name):
    """The default weights give every anchor nearly the same score. So do these, past the first dozen detections."""
    torch.manual_seed(0)
    model = DETECTORS[name]().eval()
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, a=1.0)
    return model


@pytest.mark.parametrize(
    "name", [name if name == "ssd" else pytest.param(name, marks=pytest.mark.slow) for name in DETECTORS]
)
def test_a_whole_detector(name):
    result = convert(detector(name), IMAGE, SIZES, export=DYNAMO)
    found = GraphRunner(result.fixed_path).run({"images.0": np.random.default_rng(0).random((3, 64, 96), np.float32)})
    assert len(rebuild(result.export.structure, found)[0]["boxes"]) > 1
    assert not result.ops["If"] and result.ops["Loop"]


@pytest.mark.slow
def test_two_images_of_different_sizes_with_padded_outputs():
    inputs = {**IMAGE, "images.1": {"shape": [3, 70, 50], "range": [0, 1]}}
    result = convert(detector("faster"), inputs, SIZES, export={**DYNAMO, "pad_outputs": 8})
    assert {spec.shape for spec in result.export.outputs} == {(8, 4), (8,), (1,)}
    assert not result.fired["size-from-data"]


@pytest.mark.slow
def test_nothing_detected():
    model = detector("mask")
    model.rpn.score_thresh = 1.5
    result = convert(model, {"images.0": [3, 64, 96]}, export=DYNAMO)
    found = GraphRunner(result.fixed_path).run({"images.0": np.zeros((3, 64, 96), np.float32)})
    assert {len(array) for array in found.values()} == {0}


@pytest.mark.slow
def test_a_subclass_with_its_own_post_processing_sees_no_padding():
    class Heads(roi_heads.RoIHeads):
        def postprocess_detections(self, logits, regression, proposals, shapes):
            scores, labels = logits.softmax(-1).max(-1)
            return proposals, [scores], [labels]

    model = detector("faster")
    model.roi_heads.__class__, model.rpn.nms_thresh = Heads, 0.0
    result = convert(model, {"images.0": [3, 64, 96]}, export=DYNAMO)
    assert result.fired["size-from-data"] or result.fired["nonzero"]


def test_resized_sizes_are_pythons():
    """Where the exact quotient is whole, float64 arithmetic sometimes falls one short of it."""
    limits = [(800, 1333), (64, 128), (320, 640)]
    sizes = module_of(lambda x: [side for pair in limits for side in transform.resized_size(x, *pair)])
    runner = GraphRunner(
        exported(sizes, {"x": [1, "h", "w"]}, {"h": (9, 20, 40), "w": (9, 21, 40)}, export=DYNAMO).exported_path
    )
    falls_short = 0
    for shape in itertools.chain(*(((n, n + n // 3), (3 * n, n)) for n in range(9, 4200, 3))):
        scales = [min(low / min(shape), high / max(shape)) for low, high in limits]
        want = [int(side * scale) for scale in scales for side in shape]
        assert [int(side) for side in runner.run({"x": np.empty((1, *shape), np.float32)}).values()] == want
        falls_short += 799 in want
    assert falls_short > 20


def scattered_boxes(count, size):
    corners = torch.rand(count, 2, 2) * size
    return torch.cat([corners.amin(1), corners.amax(1)], 1)


@pytest.mark.parametrize("seed", range(5))
def test_pasting_masks(seed):
    torch.manual_seed(seed)
    masks, boxes = torch.rand(seed * 3, 1, 6, 6), scattered_boxes(seed * 3, 40)
    assert_close(regions.paste_masks(masks, boxes, (40, 47)), roi_heads.paste_masks_in_image(masks, boxes, (40, 47)))


@pytest.mark.parametrize("ratio", [0, 1, 2, 3])
def test_pooling_from_a_pyramid(ratio):
    torch.manual_seed(ratio)
    features = {"0": torch.randn(2, 3, 16, 12), "1": torch.randn(2, 3, 8, 6)}
    boxes, pool = [scattered_boxes(9, 90) - 10, scattered_boxes(4, 30)], pooler((2, 3), ratio)
    want = pool(features, boxes, [(64, 48)])
    assert_close(
        regions.multiscale_roi_align([*features.values()], boxes, (2, 3), ratio, pool.scales, pool.map_levels), want
    )


def test_keypoints_of_boxes_that_span_several_tiles():
    def model(maps, boxes):
        return roi_heads.heatmaps_to_keypoints(maps, torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1))

    inputs = {"maps": ["n", 3, 20, 20], "boxes": {"shape": ["n", 4], "range": [0, 300]}}
    convert(module_of(model), inputs, {"n": (1, 2, 5)}, export=DYNAMO)


def suppressed(boxes, scores):
    best, label = scores.max(1)
    boxes, best, label = boxes[best > 0.8], best[best > 0.8], label[best > 0.8]
    keep = ops.batched_nms(boxes, best, label, 0.3)[:10]
    return {"boxes": boxes[keep], "labels": label[keep], "total": scores.sum()}


CANDIDATES = {"boxes_in": {"shape": ["n", 4], "range": [0, 9]}, "scores": {"shape": ["n", 3], "range": [0, 1]}}


@pytest.mark.slow
def test_padded_outputs_leave_no_size_from_data():
    result = convert(module_of(suppressed), CANDIDATES, {"n": (1, 12, 1200)}, export={**DYNAMO, "pad_outputs": 12})
    shapes = {spec.name: spec.shape for spec in result.export.outputs}
    assert shapes == {"boxes": (12, 4), "labels": (12,), "total": (), "boxes_count": (1,), "labels_count": (1,)}
    assert not result.fired["size-from-data"]
    feed = {
        "boxes_in": np.float32([[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]]),
        "scores": np.eye(3, dtype=np.float32)[[1, 1, 2]],
    }
    padded, counts = rebuild(result.export.structure, GraphRunner(result.fixed_path).run(feed))
    assert padded["labels"].tolist() == [1, 2, *[0] * 10] and counts["boxes"].tolist() == [2]


@pytest.mark.parametrize(
    ("setting", "message"),
    [(1, "do not fit in 1"), ({"pick": 9}, "did you mean 'picked'"), ({"total": 9}, "is a scalar")],
)
def test_padding_that_cannot_be_done(setting, message):
    model = module_of(lambda x: {"picked": x[x > 0], "total": x.sum()})
    with pytest.raises(InputError, match=message):
        exported(model, {"x": [9]}, export={"pad_outputs": setting})
