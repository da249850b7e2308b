"""What a graph's outputs are held to at one precision."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from ..config import Precision
from ..config.verify_section import VerifySettings
from ..errors import Diagnostic, InputError
from ..graph.files import Document
from ..graph.floats import is_floating
from ..graph.ir import Value
from ..graph.operators import LAYERS, RESHAPES
from . import detections, padding, sets
from .parts import Part
from .pieces import Splitter
from .tolerances import Levels, levels


@dataclass(frozen=True)
class Criteria:
    precision: Precision
    settings: VerifySettings
    selected: dict[str, str]
    """The outputs that are compared as sets, each with the key of its group."""
    mask: str
    class_scores: frozenset[str] = frozenset()
    """The outputs that are held to a stricter cosine."""
    splitter: Splitter | None = None
    followers: dict[str, list[padding.Follower]] = field(default_factory=dict)
    thresholds: detections.Thresholds | None = None
    """Where the graph ends in the suppression of `postprocess`."""

    @classmethod
    def of(cls, document: Document, precision: Precision, settings: VerifySettings) -> Criteria:
        outputs = {value.name: value for value in document.graph.outputs}
        for name in getattr(settings.tolerance.get(precision), "outputs", ()):
            if name not in outputs:
                message = f"`verify.tolerance.{precision}.outputs` names `{name}`, which is not an output"
                raise InputError(Diagnostic(message, help=f"the outputs are {', '.join(outputs)}"))
        selected = {} if precision == "fp32" else sets.selected_outputs(document.graph)
        thresholds = detections.Thresholds.among(document.metadata) if detections.are_in(outputs) else None
        if thresholds:
            selected |= {name: detections.METADATA_KEY for name in detections.OUTPUTS if name in outputs}
        scores = [name for name, value in outputs.items() if precision == "int8" and _is_class_scores(value)]
        mask = document.metadata.get(padding.METADATA_KEY, "")
        padded = json.loads(document.metadata.get(padding.OUTPUTS_KEY, "{}"))
        followers = {name: [padding.Follower(*axis) for axis in axes] for name, axes in padded.items()}
        return cls(precision, settings, selected, mask, frozenset(scores), Splitter(document), followers, thresholds)

    def levels(self, part: Part) -> dict[str, Levels]:
        class_scores = part.output in self.class_scores and not part.name
        return levels(self.precision, self.settings, part.output, class_scores, part.has_classes)


def _is_class_scores(output: Value) -> bool:
    """Whether this is [batch, classes], straight from a layer."""
    value = output
    while node := value.made_by(*RESHAPES, "Add", "Sub", "Cast", "Softmax", "LogSoftmax", "Sigmoid"):
        varying = [operand for operand in node.inputs if is_floating(operand) and not operand.is_constant]
        if node.op == "Sub" and (node.inputs[1].facts.shape or ())[-1:] == (1,):
            varying = varying[:1]  # One number for each row, as in a LogSoftmax that is written out.
        if len(varying) != 1:
            return False
        value = varying[0]
    return value.made_by(*LAYERS) is not None and len(output.facts.shape or ()) == 2
