"""One run of torch.export, at one size and down one path."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.fx.traceback

from ...config.profile import Profile, Sizes, names_in
from ...errors import Diagnostic, InputError, SourceLine
from ...graph import provenance
from .. import torch_compat
from ..diagnose.source_lines import SourceFinder
from ..experts import Routing, RoutingPlan
from ..loading import without_gpu
from ..loops.plan import LoopFinder, LoopPlan
from ..loops.runtime import Loops
from ..lowering import Lowering
from ..lowerings.sparse import hiding_sparse_tensors
from ..model.wrapped import WrappedModel
from ..sizes.space import SizeSpace
from .guards import Guard, GuardLog
from .interception import Decision, Interception
from .obstacles import Obstacles
from .symbolic_builtins import Namespace, symbolic_builtins


@dataclass
class Trace:
    """The program's outputs are the model's, followed by the condition of each decision."""

    log: GuardLog
    decisions: list[Decision]
    lowerings: set[str]
    program: Any = None
    error: BaseException | None = None
    handlers: list[Diagnostic] = field(default_factory=list)
    """A warning for each `except` that the program cannot follow, and each skip of idle experts that it leaves out."""
    obstacles: Obstacles = field(default_factory=Obstacles)


@dataclass
class Tracer:
    wrapped: WrappedModel
    lowerings: Sequence[Lowering]
    shadowed: list[Namespace] = field(default_factory=list)
    """The modules in which `int`, `float`, `len` and `math` keep sizes symbolic."""
    may_shadow: bool = True
    lines: set[tuple[str, int]] = field(default_factory=set)
    """Those of the model at which a trace has recorded an operator."""
    routing: RoutingPlan = field(default_factory=RoutingPlan)
    loops: LoopPlan = field(default_factory=LoopPlan)
    failed_at: tuple[Sizes, Sequence[bool]] | None = None
    """The sizes and the path of the last trace, if that one failed."""

    def shadow(self, guards: Iterable[Guard]) -> bool:
        """Keeps sizes symbolic from now on, in each module where a guard read one. False if there is none to add."""
        fresh = {id(guard.namespace): guard.namespace for guard in guards if guard.kind == "value" and guard.namespace}
        added = [each for key, each in fresh.items() if self.may_shadow and key not in map(id, self.shadowed)]
        self.shadowed += added
        return bool(added)

    def trace(self, sizes: Sizes, sides: Sequence[bool] = ()) -> Trace:
        wrapped, profile = self.wrapped, self.wrapped.profile
        finder = LoopFinder(self.loops, SizeSpace(profile), wrapped.config.export.max_variants)
        log = GuardLog(profile, functools.partial(current_source, wrapped.sources), finder.note_guard)
        loops = Loops(finder, log, wrapped.sources)
        routing = Routing(self.routing, wrapped.sources, may_replan=not sides)
        interception = Interception(self.lowerings, sides, wrapped.sources, log, routing, loops)
        trace = Trace(log, interception.decisions, interception.used, obstacles=interception.obstacles)

        scalars = {name: buffer for name, buffer in wrapped.model.named_buffers() if buffer.numel() == 1}

        def forward(tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
            log.watch(tensors)
            _give_values(wrapped.model, scalars)
            with (
                without_gpu(),
                symbolic_builtins(self.shadowed),
                loops.installed(tensors),
                interception.installed(),
                routing.watching_lists(tensors[0]),
            ):
                outputs = wrapped.select(wrapped.call_model(tensors))
            routing.finish(outputs)
            return (*outputs, *interception.conditions)

        def record_line(node: torch.fx.Node) -> None:
            """PyTorch keeps only frames named `forward`, which loses the line inside every helper function."""
            if node.op == "call_function" and (source := current_source(wrapped.sources)):
                node.meta["stack_trace"] = provenance.encode(source)
                self.lines.add((source.file, source.line))

        # Tracing reads no values, so these pages are never touched, however large the size.
        example = tuple(torch.empty(s.shape_at(sizes), dtype=getattr(torch, s.dtype)) for s in profile.inputs)
        try:
            with (
                hiding_sparse_tensors(wrapped.model),
                torch.no_grad(),
                torch_compat.symbolic_tracing(),
                torch_compat.own_stack_traces(record_line),
            ):
                entry = Entry(wrapped.model, forward)
                trace.program = torch.export.export(entry, example, dynamic_shapes=_free_axes(profile), strict=False)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            trace.error = error
            finder.note_error(error)
        finally:
            wrapped.state.restore()
        self.failed_at = None if trace.error is None else (sizes, sides)
        finder.stop_if_found()
        trace.handlers = [*interception.handlers.warnings(), *routing.warnings(), *loops.warnings()]
        return self.trace(sizes, sides) if routing.replanned else trace


class Entry(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, run: Callable[[Sequence[torch.Tensor]], Any]) -> None:
        super().__init__()
        self.model, self._run = model, run

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self._run(tensors)


def _give_values(model: torch.nn.Module, scalars: dict[str, torch.Tensor]) -> None:
    """Models keep flags and kernel sizes in one-element buffers. Those are constants, not data to branch on."""
    for name, buffer in model.named_buffers():
        if name in scalars and torch_compat.is_traced(buffer) and not scalars[name].is_floating_point():
            torch_compat.set_constant(buffer, scalars[name])


def is_dynamic(size: int | str, profile: Profile) -> bool:
    return any(len(profile.dims[name].sizes) > 1 for name in names_in(size))


def _free_axes(profile: Profile) -> Any:
    axes = [
        {axis: torch.export.Dim.AUTO for axis, size in enumerate(spec.shape) if is_dynamic(size, profile)}
        for spec in profile.inputs
    ]
    return {"tensors": tuple(axes)} if any(axes) else None


def source_in(meta: dict[str, Any], sources: SourceFinder) -> SourceLine | None:
    """The line in an FX node's metadata: ours, or the traceback that a saved program holds."""
    text = meta.get("stack_trace") or ""
    return provenance.decode(text) if text.startswith("{") else sources.in_traceback(text)


def current_source(sources: SourceFinder) -> SourceLine | None:
    """The line being traced, or the line of the node that is being retraced."""
    return source_in(torch.fx.traceback.get_current_meta(), sources) or sources.here()
