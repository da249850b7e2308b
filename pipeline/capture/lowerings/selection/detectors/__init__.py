"""torchvision's detectors, with their resizing and post-processing.

Inside a detector every tensor has a fixed number of rows, and a count says how many are real. What each patched
function returns to its caller is cut to that count, so code around the detector sees PyTorch's own shapes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from .... import torch_compat
from ....lowering import Lowering
from ...custom_operators import translations
from ..operators import heatmap_peaks, resized_size, suppress
from . import boxes, heads, regions, transform

_DETECTION = "torchvision.models.detection"


def _instead(stand_in: Callable[..., Any]) -> Callable[[Any], Any]:
    return _around(lambda original, *args, **kwargs: stand_in(*args, **kwargs))


def _around(stand_in: Callable[..., Any]) -> Callable[[Any], Any]:
    """A patch that passes the original first. torchvision has its own paths for the TorchScript tracer."""

    def patch(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if torch_compat.is_torchscript_tracing():
                return original(*args, **kwargs)
            return stand_in(original, *args, **kwargs)

        return patched

    return patch


NMS = Lowering(
    "torchvision-nms",
    """torchvision's `nms` and `batched_nms`, for any number of boxes.

    `batched_nms` branches on the number of boxes, which is data. It becomes one NonMaxSuppression over boxes that
    are moved apart by class. A box whose corners are swapped overlaps nothing, as in torchvision.
    """,
    patches={
        "torchvision.ops.boxes:nms": _instead(boxes.nms),
        "torchvision.ops.boxes:batched_nms": _instead(boxes.batched_nms),
    },
    translations=translations(suppress),
)

DETECTORS = Lowering(
    "torchvision-detectors",
    """RetinaNet, SSD, FCOS and Faster, Mask and Keypoint R-CNN, from the unmodified classes.

    Their resizing is float64 arithmetic on sizes, and their post-processing loops over detections in Python. Both are
    replaced by tensor code of fixed size that gives the same detections in the same order.
    """,
    patches={
        f"{_DETECTION}.transform:_resize_image_and_masks": _around(transform.resize),
        f"{_DETECTION}.transform:GeneralizedRCNNTransform.batch_images": _instead(transform.batch_images),
        f"{_DETECTION}.transform:GeneralizedRCNNTransform.postprocess": _around(transform.postprocess),
        f"{_DETECTION}.anchor_utils:AnchorGenerator.set_cell_anchors": _around(transform.set_cell_anchors),
        f"{_DETECTION}._utils:BoxCoder.decode": _instead(boxes.decode),
        f"{_DETECTION}._utils:_topk_min": _instead(boxes.topk_min),
        f"{_DETECTION}.retinanet:RetinaNet.postprocess_detections": _instead(heads.retinanet),
        f"{_DETECTION}.fcos:FCOS.postprocess_detections": _instead(heads.fcos),
        f"{_DETECTION}.ssd:SSD.postprocess_detections": _instead(heads.ssd),
        f"{_DETECTION}.rpn:RegionProposalNetwork.filter_proposals": _instead(heads.proposals),
        f"{_DETECTION}.roi_heads:RoIHeads.postprocess_detections": _instead(heads.classified_regions),
        f"{_DETECTION}.roi_heads:RoIHeads.forward": _around(heads.roi_heads),
        f"{_DETECTION}.roi_heads:paste_masks_in_image": _instead(regions.paste_masks),
        f"{_DETECTION}.transform:paste_masks_in_image": _instead(regions.paste_masks),
        f"{_DETECTION}.roi_heads:heatmaps_to_keypoints": _instead(regions.keypoints),
        "torchvision.ops.poolers:_multiscale_roi_align": _instead(regions.multiscale_roi_align),
    },
    translations=translations(suppress, resized_size, heatmap_peaks),
)
