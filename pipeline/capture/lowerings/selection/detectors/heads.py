"""From each kind of head's scores to its detections. `self` is the torchvision module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .boxes import clip, is_large, survivors
from .rows import best, cut, cut_all, is_real, uncut

Sizes = Sequence[Sequence[int]]
Levels = dict[str, list[Tensor]]
Detections = list[dict[str, Tensor]]

_COUNTS: Any = WeakIdKeyDictionary()
"""The number of real rows in the boxes that pass, uncut, through `RoIHeads.forward`."""


def _detections(self: Any, boxes: Tensor, scores: Tensor, labels: Tensor) -> dict[str, Tensor]:
    kept, count = survivors(boxes, scores, labels, scores > self.score_thresh, self.nms_thresh, self.detections_per_img)
    return cut_all({"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept]}, count)


def _best_pairs(scores: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Score, anchor and class of the k best of [anchors, classes]. They lie among the k best anchors."""
    peaks, anchors = best(scores.amax(1), k)
    shortlist = torch.where(peaks[:, None] > -torch.inf, scores[anchors], -torch.inf)
    values, pairs = best(shortlist.flatten(), k)
    return values, anchors[pairs // scores.shape[1]], pairs % scores.shape[1]


def _dense(
    self: Any, scores: list[Tensor], codes: list[Tensor], anchors: Any, sizes: Sizes, decode: Callable[..., Tensor]
) -> Detections:
    detections = []
    for image, size in enumerate(sizes):
        levels = []
        for level_scores, level_codes, level_anchors in zip(scores, codes, anchors[image], strict=True):
            values, chosen, labels = _best_pairs(level_scores[image], self.topk_candidates)
            levels.append((level_codes[image][chosen], level_anchors[chosen], values, labels))
        offsets, priors, values, labels = (torch.cat(parts) for parts in zip(*levels, strict=True))
        detections.append(_detections(self, clip(decode(offsets, priors), size), values, labels))
    return detections


def retinanet(self: Any, head_outputs: Levels, anchors: Any, image_shapes: Sizes) -> Detections:
    scores = [logits.sigmoid() for logits in head_outputs["cls_logits"]]
    return _dense(self, scores, head_outputs["bbox_regression"], anchors, image_shapes, self.box_coder.decode_single)


def fcos(self: Any, head_outputs: Levels, anchors: Any, image_shapes: Sizes) -> Detections:
    pairs = zip(head_outputs["cls_logits"], head_outputs["bbox_ctrness"], strict=True)
    scores = [(logits.sigmoid() * centredness.sigmoid()).sqrt() for logits, centredness in pairs]
    return _dense(self, scores, head_outputs["bbox_regression"], anchors, image_shapes, self.box_coder.decode)


def ssd(self: Any, head_outputs: dict[str, Tensor], image_anchors: list[Tensor], image_shapes: Sizes) -> Detections:
    by_class = head_outputs["cls_logits"].softmax(-1)[..., 1:].transpose(1, 2)
    detections = []
    for image, size in enumerate(image_shapes):
        boxes = clip(self.box_coder.decode_single(head_outputs["bbox_regression"][image], image_anchors[image]), size)
        scores, chosen = best(by_class[image], self.topk_candidates)
        labels = torch.arange(1, scores.shape[0] + 1, device=scores.device)[:, None].expand_as(chosen)
        detections.append(_detections(self, boxes[chosen.flatten()], scores.flatten(), labels.flatten()))
    return detections


def proposals(
    self: Any, proposals: Tensor, objectness: Tensor, image_shapes: Sizes, num_anchors_per_level: list[int]
) -> tuple[list[Tensor], list[Tensor]]:
    objectness = objectness.reshape(len(image_shapes), -1)
    picks, start = [], 0
    for level, length in enumerate(num_anchors_per_level):
        values, chosen = best(objectness.narrow(1, start, length), self.pre_nms_top_n())
        picks.append((values, chosen + start, torch.full_like(chosen, level)))
        start += length
    logits, chosen, levels = (torch.cat(parts, 1) for parts in zip(*picks, strict=True))
    all_boxes, all_scores = [], []
    for image, size in enumerate(image_shapes):
        boxes, scores = clip(proposals[image][chosen[image]], size), logits[image].sigmoid()
        real = (logits[image] > -torch.inf) & is_large(boxes, self.min_size) & (scores >= self.score_thresh)
        kept, count = survivors(boxes, scores, levels[image], real, self.nms_thresh, self.post_nms_top_n())
        all_boxes.append(cut(boxes[kept], count))
        all_scores.append(cut(scores[kept], count))
    return all_boxes, all_scores


def classified_regions(
    self: Any, class_logits: Tensor, box_regression: Tensor, proposals: list[Tensor], image_shapes: Sizes
) -> tuple[list[Tensor], ...]:
    lengths = [regions.shape[0] for regions in proposals]
    decoded = self.box_coder.decode(box_regression, proposals)[:, 1:].split(lengths)
    probabilities = class_logits.softmax(-1)[:, 1:].split(lengths)
    results = []
    for regions, boxes, scores, size in zip(proposals, decoded, probabilities, image_shapes, strict=True):
        classes, real = scores.shape[1], scores > self.score_thresh
        if regions in _COUNTS:
            real = real & is_real(regions, _COUNTS[regions])[:, None]
        labels = torch.arange(1, classes + 1, device=scores.device).expand_as(scores).flatten()
        boxes, scores = clip(boxes.flatten(0, 1), size), scores.flatten()
        real = real.flatten() & is_large(boxes, 1e-2)
        kept, count = survivors(boxes, scores, labels, real, self.nms_thresh, self.detections_per_img)
        if regions not in _COUNTS:
            results.append([field[kept.narrow(0, 0, count)] for field in (boxes, scores, labels)])
            continue
        # Empty boxes cost the mask and keypoint heads least.
        found = torch.where(is_real(kept, count)[:, None], boxes[kept], 0)
        _COUNTS[found] = count
        results.append([found, scores[kept], labels[kept]])
    return tuple(list(field) for field in zip(*results, strict=True))


def roi_heads(
    original: Callable[..., Any], self: Any, features: Any, proposals: list[Tensor], *rest: Any, **named: Any
) -> Any:
    sources = [source for regions in proposals if (source := uncut(regions))]
    # A subclass's own post-processing would take the padding for proposals.
    is_stock = self.postprocess_detections.__module__ == original.__module__
    if len(sources) < len(proposals) or not is_stock:
        return original(self, features, proposals, *rest, **named)
    for regions, count in sources:
        _COUNTS[regions] = count
    results, losses = original(self, features, [regions for regions, _ in sources], *rest, **named)
    return [cut_all(fields, _COUNTS[fields["boxes"]]) for fields in results], losses
