"""Finds the boxes and the class scores in a model's outputs, and refuses those that do not fit the `format`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...config import Config
from ...config.postprocess_section import BOXES, SCORES, BoxFormat, NmsSettings
from ...errors import Diagnostic, InputError
from ...graph.arrays import Array, Feed
from ..libraries import Detector

_FORMS = {
    "yolo": "one output [batch, 4 + classes, anchors]",
    "yolo-transposed": "one output [batch, anchors, 4 + classes]",
    "yolov5": "one output [batch, anchors, 5 + classes]",
    "boxes-scores": "boxes [batch, anchors, 4] and scores [batch, anchors, classes]",
}
_MOST_COLUMNS = 1500
"""Besides the stated `classes`. Past this, an axis that is also the longer one holds anchors."""
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Columns:
    """Some columns of an output, which is read as [batch, anchors, width]."""

    output: str
    transposed: bool
    """Whether the anchors are its last axis."""
    width: int
    start: int
    stop: int

    @property
    def count(self) -> int:
        return self.stop - self.start

    def of(self, outputs: Feed) -> Array:
        array = outputs[self.output]
        rows = array.swapaxes(1, 2) if self.transposed else array.reshape(*array.shape[:2], self.width)
        return rows[..., self.start : self.stop].astype(np.float32)


@dataclass(frozen=True)
class Head:
    boxes: Columns
    box_format: BoxFormat
    scores: Columns
    objectness: Columns | None
    extras: Columns | None

    @property
    def outputs(self) -> set[str]:
        return {self.boxes.output, self.scores.output}


def with_stated_classes(config: Config, detector: Detector | None) -> Config:
    """`classes` as the model states it, unless the config does."""
    if not (config.postprocess and detector):
        return config
    if detector.obstacle:
        where, advice = config.where("postprocess", "nms"), "remove `postprocess`"
        raise InputError(
            Diagnostic(f"`postprocess.nms` does not fit the model: {detector.obstacle}", where, (), advice)
        )
    nms = config.postprocess.nms.model_copy(update={"classes": config.postprocess.nms.classes or detector.classes})
    return replace(config, postprocess=config.postprocess.model_copy(update={"nms": nms}))


class HeadFinder:
    """`results` are the model's outputs on the ordinary probes, without its state."""

    def __init__(self, results: Sequence[Feed], settings: NmsSettings, config: Config) -> None:
        self._results, self._settings = results, settings
        self._where = config.where("postprocess", "nms", "format")
        self._shapes = {name: array.shape for name, array in results[0].items() if "float" in array.dtype.name}
        self.warnings: list[Diagnostic] = []

    def find(self) -> Head:
        settings, is_pair = self._settings, self._settings.format == "boxes-scores"
        boxes, rest = self._pair() if is_pair else self._single()
        objectness = replace(rest, stop=rest.start + 1) if settings.format == "yolov5" else None
        start = objectness.stop if objectness else rest.start
        scores = replace(rest, start=start, stop=start + (settings.classes or rest.width - start))
        if not 0 < scores.count <= rest.width - start:
            wanted = f"{settings.classes} classes" if settings.classes else "a class"
            advice = "check `format` and `classes`"
            raise self._misfit(f"{self._shown(rest.output)} has too few columns for {wanted}", advice)
        extras = replace(rest, start=scores.stop) if scores.stop < rest.width else None
        self._require_probabilities(replace(scores, start=rest.start), start)
        return Head(boxes, settings.box_format or ("xyxy" if is_pair else "cxcywh"), scores, objectness, extras)

    def _single(self) -> tuple[Columns, Columns]:
        name = next((name for name, shape in self._shapes.items() if len(shape) == 3), None)
        if name is None:
            raise self._misfit(f"the model returns {self._all_shown()}", "pick the decoded output under `outputs`")
        if (pair := self._boxes_and_scores()) and name in pair[:2]:
            raise self._misfit(f"the model returns {self._all_shown()}", "write `format: boxes-scores`")
        whole = self._columns(name, transposed=self._settings.format == "yolo")
        anchors = self._shapes[name][2 if whole.transposed else 1]
        if whole.width > max(anchors, _MOST_COLUMNS + (self._settings.classes or 0)):
            raise self._misfit(f"{self._shown(name)} would have {anchors} anchors", self._other_way_round())
        return replace(whole, stop=4), replace(whole, start=4)

    def _pair(self) -> tuple[Columns, Columns]:
        if not (pair := self._boxes_and_scores()):
            raise self._misfit(f"the model returns {self._all_shown()}", "check `format`, and `outputs`")
        return self._columns(pair[0], transposed=False), self._columns(*pair[1:])

    def _boxes_and_scores(self) -> tuple[str, str, bool] | None:
        like_boxes = [name for name, shape in self._shapes.items() if shape[2:] in ((4,), (1, 4))]
        # With four classes, only the names or the order tell the two apart.
        for boxes in sorted(like_boxes, key=lambda name: (name != BOXES, name == SCORES)):
            if scores := self._scores_beside(boxes):
                return boxes, *scores
        return None

    def _scores_beside(self, boxes: str) -> tuple[str, bool] | None:
        """The output with as many anchors, and whether they are its last axis."""
        others = [name for name, shape in self._shapes.items() if name != boxes and len(shape) in (2, 3)]
        for name in sorted(others, key=lambda name: name != SCORES):
            for axis in range(1, len(self._shapes[name])):
                if all((r[name].shape[0], r[name].shape[axis]) == r[boxes].shape[:2] for r in self._results):
                    return name, axis == 2
        return None

    def _columns(self, name: str, transposed: bool) -> Columns:
        shapes = [result[name].shape for result in self._results]
        widths = sorted({shape[1] if transposed else int(np.prod(shape[2:])) for shape in shapes})
        if len(widths) > 1:
            problem = f"{self._shown(name)} has {widths[0]} columns at one size and {widths[-1]} at another"
            raise self._misfit(problem, self._other_way_round())
        return Columns(name, transposed, widths[0], 0, widths[0])

    def _require_probabilities(self, columns: Columns, first_class: int) -> None:
        """Scores past 0 and 1 may be logits, which can be meant. They are more often another kind of column."""
        fitting = self._probabilities_in(columns)
        if fitting == columns.count:
            return
        shown, column = self._shown(columns.output), columns.start + fitting
        problem = f"column {column} of {shown} holds values outside 0 to 1"
        if not fitting and self._fits_the_other_way_round(columns):
            raise self._misfit(problem, self._other_way_round())
        if column > first_class and not self._settings.classes:
            advice = f"if masks or keypoints follow the classes, write `classes: {column - first_class}`"
            raise self._misfit(problem, f"{advice}; if all are classes, `classes: {columns.stop - first_class}`")
        advice = "`score` is compared with them as they are: apply the model's sigmoid in forward, or check `format`"
        self.warnings.append(Diagnostic(f"{problem}, and is read as a score", self._where, help=advice))

    def _probabilities_in(self, columns: Columns) -> int:
        """How many of the first columns hold nothing else."""
        outside = [(np.abs(columns.of(result) - 0.5) > 0.5 + _ROUNDING).any((0, 1)) for result in self._results]
        return int(np.argmax([*np.any(outside, axis=0), True]))

    def _fits_the_other_way_round(self, columns: Columns) -> bool:
        if self._settings.format == "boxes-scores":
            return False
        widths = {result[columns.output].shape[2 if columns.transposed else 1] for result in self._results}
        if len(widths) > 1 or (width := min(widths)) < 5:
            return False
        return self._probabilities_in(Columns(columns.output, not columns.transposed, width, 4, 5)) > 0

    def _other_way_round(self) -> str:
        if self._settings.format == "yolo":
            return "with the anchors first, write `format: yolo-transposed`, or `yolov5` if column 4 is the objectness"
        return "with the anchors last, write `format: yolo`" if self._settings.format != "boxes-scores" else ""

    def _shown(self, name: str) -> str:
        return f"{name!r} {list(self._results[0][name].shape)}"

    def _all_shown(self) -> str:
        return ", ".join(map(self._shown, self._results[0]))

    def _misfit(self, problem: str, advice: str) -> InputError:
        name = self._settings.format
        return InputError(Diagnostic(f"`format: {name}` reads {_FORMS[name]}, but {problem}", self._where, help=advice))
