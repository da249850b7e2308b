"""Takes the trace through every expert, where the model's Python would choose among them."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NoReturn
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from ...errors import Diagnostic, SourceLine
from .. import torch_compat
from ..diagnose.source_lines import SourceFinder, is_model_file, model_stack
from ..lowering import Unsupported
from .effects import change_nothing_when_idle
from .hit_lists import experts_in_counts, experts_in_hit_list
from .skips import acts_in_python, loop_body_at, skip_at

_FEW_SKIPS = 3
"""Up to here each is an ordinary branch, with both of its sides in the graph."""
_READING = (Tensor.tolist, Tensor.numpy, Tensor.unbind)
_ADVICE = "loop over all the experts, and let each change only the tokens that it was given"

Place = tuple[str, int]


@dataclass
class RoutingPlan:
    """What one trace has found out for the next."""

    has_many_skips: bool = False
    acts_when_idle: set[Place] = field(default_factory=set)


@dataclass
class _Pass:
    """The work of one expert."""

    frame: FrameType
    lines: range
    start: Node
    nodes: list[Node] = field(default_factory=list)

    def end(self) -> None:
        node = self.start.next
        while node.op != "root":
            self.nodes.append(node)
            node = node.next


class Routing:
    def __init__(self, plan: RoutingPlan, sources: SourceFinder, may_replan: bool) -> None:
        """The plan must stay as it is once a path has been chosen, since it changes which branches there are."""
        self._plan, self._sources, self._may_replan = plan, sources, may_replan
        self._passes: dict[Place, list[_Pass]] = {}
        self._open: list[_Pass] = []
        self._lines: dict[Place, SourceLine | None] = {}
        self._skips = 0
        self.replanned = False
        """Whether this trace must be made again."""

    def watching_lists(self, traced: Tensor) -> Any:
        """A context. Traced tensors have a `tolist` of their own, which is no torch call."""
        plain = type(traced).tolist

        def tolist(tensor: Tensor) -> Any:
            answer = self.read(Tensor.tolist, (tensor,))
            return plain(tensor) if answer is NotImplemented else answer

        return patch.object(type(traced), "tolist", tolist)

    def read(self, function: Any, args: Any) -> Any:
        """Sees every torch call. Answers one that hands the routing to Python, and else gives NotImplemented."""
        self._end_passes_left()
        if function not in _READING or args[1:] not in ((), (0,)) or not torch_compat.is_traced(tensor := args[0]):
            return NotImplemented
        if tensor.dim() not in (1, 2) or not isinstance(node := torch_compat.origin_of(tensor), Node):
            return NotImplemented
        varies = torch_compat.depends_on_values(tensor.shape[0])
        if varies and tensor.shape[1:] in ((), (1,)) and (experts := experts_in_hit_list(node)):
            return _HitList(self, node.graph, function, np.arange(experts).reshape(-1, *tensor.shape[1:]))
        if (varies or function is Tensor.numpy) and (experts := experts_in_counts(node)):
            counts = torch.cat([tensor, tensor.new_zeros(experts)])[:experts] if varies else tensor
            if function is Tensor.unbind:
                return counts.unbind()
            return np.array(counts.tolist(), object) if function is Tensor.numpy else counts.tolist()
        return NotImplemented

    def busy_side(self, condition: Tensor) -> bool | None:
        """The side to take with no branch in the graph, if this one only skips an idle expert."""
        self._end_passes_left()
        frame = _model_frame()
        if frame is None or _place(frame) in self._plan.acts_when_idle or not (skip := skip_at(*_place(frame))):
            return None
        if self._plan.has_many_skips:
            self.begin_pass(frame, skip.lines, torch_compat.origin_of(condition).graph)
            return skip.busy_side
        self._skips += 1
        if self._skips > _FEW_SKIPS and self._may_replan:
            self._plan.has_many_skips = self.replanned = True
            raise Unsupported("this skips an idle expert")
        return None

    def begin_pass(self, frame: FrameType, lines: range, graph: torch.fx.Graph) -> None:
        place = _place(frame)
        if place in self._plan.acts_when_idle or acts_in_python(place[0], lines):
            message = "this loops over what a tensor's values select, and does more than work on the selected rows"
            raise Unsupported(message, _ADVICE)
        self._lines.setdefault(place, self._sources.here())
        self._end_passes_left()
        self._open.append(_Pass(frame, lines, next(iter(reversed(graph.nodes)))))
        self._passes.setdefault(place, []).append(self._open[-1])

    def finish(self, outputs: Sequence[Tensor]) -> None:
        """Once the model has returned."""
        self._end_passes_left()
        results = [torch_compat.origin_of(output) for output in outputs] if self._passes else []
        results = [node for node in results if isinstance(node, Node)]
        for place, passes in self._passes.items():
            if not change_nothing_when_idle([each.nodes for each in passes], results):
                if self._may_replan:
                    self._plan.acts_when_idle.add(place)
                    self.replanned = True
                    continue
                raise Unsupported(f"what {self._lines[place]} skips has an effect when it has no tokens", _ADVICE)

    def warnings(self) -> list[Diagnostic]:
        return [
            Diagnostic(
                "the engine runs the experts that this passes over too, on no tokens: they write only through their "
                "selections, and that those are then empty is compared with PyTorch, not proved",
                where,
                help="an idle expert costs as much as a busy one, unless you write `fix: {disable: [fixed-size]}`",
            )
            for where in self._lines.values()
        ]

    def _end_passes_left(self) -> None:
        running = list(model_stack(sys._getframe())) if self._open else []
        while self._open and not (
            self._open[-1].frame in running and self._open[-1].frame.f_lineno in self._open[-1].lines
        ):
            self._open.pop().end()


@dataclass(frozen=True)
class _HitList:
    """Stands for the list of the experts that were hit, and holds them all."""

    routing: Routing
    graph: torch.fx.Graph
    function: Any
    experts: Any

    def __iter__(self) -> Iterator[Any]:
        for expert in self.experts:
            frame = sys._getframe(1)
            if not is_model_file(frame.f_code.co_filename) or (lines := loop_body_at(*_place(frame))) is None:
                self._refuse()
            item = torch.tensor(expert.tolist()) if self.function is Tensor.unbind else expert.tolist()
            self.routing.begin_pass(frame, lines, self.graph)
            yield item

    def _refuse(self, *_: Any) -> NoReturn:
        raise Unsupported("this list is as long as a tensor's values make it, so only a `for` can take it", _ADVICE)

    __len__ = __getitem__ = __contains__ = _refuse


def _model_frame() -> FrameType | None:
    return next((frame for frame in model_stack(sys._getframe()) if is_model_file(frame.f_code.co_filename)), None)


def _place(frame: FrameType) -> Place:
    return frame.f_code.co_filename, frame.f_lineno
