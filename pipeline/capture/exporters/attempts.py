"""Tries the ways of capturing a module, best evidence first, until one agrees with PyTorch."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx_ir as ir
import torch

from ...config.profile import Sizes
from ...errors import ConversionError, Diagnostic
from ...progress import note
from ...surgery.narrowing import narrowed_at
from .. import torch_compat
from ..branches.composer import Composer
from ..branches.coverage import Coverage, Unexplained
from ..branches.regions import NeedsSymbolicBuiltins, Regions
from ..diagnose.mismatch import refusal_for_mismatch
from ..diagnose.refusals import ExporterFault
from ..diagnose.source_lines import is_model_file, summary_of
from ..evidence.canary import canary_faults, untested_release
from ..evidence.candidate import Candidate, Failure
from ..evidence.edge_probes import add_edge_probes
from ..evidence.of_guards import coverage_warnings, guard_evidence, handler_warnings
from ..evidence.of_samples import rejected_sizes, sampled_evidence
from ..evidence.probing import Probe, ProbeSet
from ..loops.plan import FoundLoop, LoopPlan
from ..lowering import Lowering
from ..model.wrapped import WrappedModel
from ..sizes.formula import any_of
from ..sizes.space import SizeSpace
from ..to_onnx.translation import Translator
from ..tracing.trace import Tracer
from .captured import Captured
from .torchscript import export_torchscript


@dataclass
class Exporters:
    wrapped: WrappedModel
    probes: ProbeSet
    example: Probe
    lowerings: Sequence[Lowering]
    destination: Path
    scratch: Path
    _branches_seen: bool = field(default=False, init=False)

    def capture(self) -> Captured:
        settings = self.wrapped.config.export
        if settings.exporter == "torchscript" or torch_compat.is_torchscript(self.wrapped.model):
            return self._with_torchscript()
        if torch_compat.is_tested(torch.__version__):
            return self._with_guards()
        faults = canary_faults(settings.opset)
        warning = untested_release(faults)
        try:
            captured = self._without_guards() if faults else self._with_guards()
        except ConversionError as error:
            raise ConversionError(*error.diagnostics, warning) from error
        evidence = captured.evidence | {"canary": {"pytorch": str(torch.__version__), "faults": faults}}
        if faults:
            evidence |= sampled_evidence(self.probes, f"the guards of PyTorch {torch.__version__} cannot be relied on")
        return replace(captured, evidence=evidence, warnings=(warning, *captured.warnings))

    def _with_guards(self) -> Captured:
        try:
            return self._with_torch_export()
        except ExporterFault as fault:
            if self.wrapped.config.export.exporter == "auto" and not self._branches_seen:
                with contextlib.suppress(ConversionError):
                    return self._with_torchscript(instead_of=fault.diagnostics[0])
            raise

    def _without_guards(self) -> Captured:
        """TorchScript comes first: its tracer warns of a branch on a size, which torch.export may now freeze unseen."""
        blockers: tuple[Diagnostic, ...] = ()
        if self.wrapped.config.export.exporter == "auto":
            try:
                return self._with_torchscript()
            except ExporterFault as fault:
                blockers = fault.diagnostics
        self.probes.add_planned(without_guards=True)
        try:
            return self._with_torch_export()
        except ConversionError as error:
            raise ConversionError(*blockers, *error.diagnostics) from error
        except (ImportError, AttributeError, TypeError) as error:
            raise ConversionError(*blockers, f"torch.export cannot be used ({summary_of(error)})") from error

    def _with_torch_export(self) -> Captured:
        loops = LoopPlan(is_open=True)
        try:
            return self._with_plan(loops)
        except ConversionError as refusal:
            if not loops.files:
                raise
            # A loop that takes few lengths, or few paths, can still have a variant for each.
            self._branches_seen = False
            try:
                return self._with_plan(LoopPlan())
            except ConversionError as unrolled:
                raise type(unrolled)(*refusal.diagnostics) from refusal

    def _with_plan(self, loops: LoopPlan) -> Captured:
        tracer = Tracer(self.wrapped, self.lowerings, loops=loops)
        try:
            return self._restarting_as_needed(tracer)
        except ExporterFault as fault:
            # Shadowed built-ins either broke the model's code, or have yet to be tried on it.
            shadowed = [] if tracer.shadowed else self._namespaces_at(fault)
            other = Tracer(self.wrapped, self.lowerings, shadowed, may_shadow=False, loops=loops)
            if not (tracer.shadowed or other.shadowed) or _fails_alike(fault, tracer, other):
                raise
            try:
                return self._restarting_as_needed(other)
            except ExporterFault as later:
                raise (later if other.shadowed and _got_past(fault, tracer, other) else fault) from None

    def _restarting_as_needed(self, tracer: Tracer) -> Captured:
        while True:
            with contextlib.suppress(NeedsSymbolicBuiltins, FoundLoop):
                return self._covered(tracer)

    def _namespaces_at(self, fault: ConversionError) -> list[dict[str, object]]:
        """The globals of the files that a fault points at, if they use a name that can be shadowed."""
        files = tuple(d.where.file.lstrip("./") for d in fault.diagnostics if d.where)
        modules = [module for module in list(sys.modules.values()) if isinstance(module, type(sys))]
        paths = ((module, Path(vars(module).get("__file__") or "<built in>")) for module in modules)
        own = [(m, path) for m, path in paths if path.as_posix().endswith(files) and is_model_file(str(path))]
        words = ("int(", "float(", "len(", "math.", "isinstance(")
        return [vars(m) for m, path in own if any(word in path.read_text(errors="replace") for word in words)]

    def _covered(self, tracer: Tracer) -> Captured:
        wrapped, settings = self.wrapped, self.wrapped.config.export
        space = SizeSpace(wrapped.profile)
        regions = Regions(tracer, space, self.probes, settings.max_variants)
        first = regions.add(self.example.sizes).variant
        self.probes.budget.footprint = first.footprint_model()
        self.probes.add_planned()
        translator = Translator(self.lowerings, settings.opset, wrapped.sources, space)
        composer = Composer(wrapped, translator, space)
        coverage = Coverage(regions, composer, self.probes, space, self._candidate, settings.max_variants)
        try:
            candidate = coverage.search()
            if failures := self._failures(candidate, _domains(coverage)):
                raise refusal_for_mismatch(candidate.model, failures, wrapped, self.probes, *handler_warnings(coverage))
        except Unexplained as wrong:
            model = composer.single_path(coverage.trace_taken(wrong.variant, wrong.failures[0].probe))
            suspects = handler_warnings(coverage)
            raise refusal_for_mismatch(model, wrong.failures, wrapped, self.probes, *suspects) from None
        finally:
            live = [region for region in regions.all if not region.rejected]
            self._branches_seen |= bool(regions.branching() and len(live) > 1) or len(first.traces) > 1
        self._expect_shapes(coverage)
        names = list(wrapped.outputs.values())
        self.probes.varying_axes = {(names[index], axis) for index, axis in first.varying_axes()}
        used = {name for variant in coverage.served_by.values() for trace in variant.traces for name in trace.lowerings}
        rejected = tuple(rejected_sizes(self.probes, space, [guard.condition for guard in first.guards]))
        warnings = (*rejected, *coverage_warnings(coverage), *narrowed_at(translator.narrowed))
        return Captured(candidate, "dynamo", guard_evidence(coverage), tuple(sorted(used)), warnings, rejected)

    def _with_torchscript(self, instead_of: Diagnostic | None = None) -> Captured:
        note("exporting with the TorchScript exporter")
        self.probes.add_planned(without_guards=True)
        candidate = self._candidate(export_torchscript(self.wrapped, self.example, self.lowerings, self.scratch))
        if failures := self._failures(candidate):
            raise refusal_for_mismatch(candidate.model, failures, self.wrapped, self.probes)
        rejected = tuple(rejected_sizes(self.probes, SizeSpace(self.wrapped.profile), []))
        warnings = list(rejected)
        if instead_of:
            message = f"used the TorchScript exporter, whose sizes can only be sampled, because {instead_of.message}"
            warnings.append(Diagnostic(message, instead_of.where, instead_of.notes))
        evidence = sampled_evidence(self.probes, "the TorchScript exporter keeps no guards")
        return Captured(candidate, "torchscript", evidence, (), tuple(warnings), rejected)

    def _failures(self, candidate: Candidate, domains: Sequence[Callable[[Sizes], bool]] = ()) -> list[Failure]:
        """Edge values come last: they use the graph's own constants, and are wasted on one that is plainly wrong."""
        if (failures := candidate.failures(self.probes.all, self.probes)) or self.probes.config.quick:
            return failures
        add_edge_probes(self.probes, candidate.model, domains)
        return candidate.failures(self.probes.all, self.probes)

    def _candidate(self, model: ir.Model) -> Candidate:
        return Candidate(model, self.destination, self.scratch)

    def _expect_shapes(self, coverage: Coverage) -> None:
        """Give each size past the budget the shapes that tracing found, for TensorRT's analysis to be held against."""
        for probe in self.probes.all:
            region = coverage.regions.containing(probe.sizes)
            if not (probe.outputs or probe.raised) and region and not region.rejected:
                shapes = region.variant.output_shapes(probe.sizes)
                probe.shapes = dict(zip(self.wrapped.outputs.values(), shapes, strict=True))


def _fails_alike(fault: ExporterFault, first: Tracer, second: Tracer) -> bool:
    """One trace where the first failed spares those of all the sizes and paths before it."""
    if first.failed_at is None:
        return False
    with contextlib.suppress(FoundLoop):
        error = second.trace(*first.failed_at).error
        notes = fault.diagnostics[0].notes
        return (
            error is not None
            and summary_of(error) in notes
            and first.wrapped.sources.raised(error) == fault.diagnostics[0].where
        )
    return False


def _got_past(fault: ExporterFault, first: Tracer, second: Tracer) -> bool:
    """Whether the second trace came as far as the first one's fault, and was not broken earlier by its shadowing."""
    where = fault.diagnostics[0].where
    return where is not None and second.lines >= first.lines | {(where.file, where.line)}


def _domains(coverage: Coverage) -> list[Callable[[Sizes], bool]]:
    """The sizes of each variant in the graph, and of each side of a branch that was dropped with no proof."""
    served = coverage.served_by
    own = [[region for region in served if served[region] is variant] for variant in dict.fromkeys(served.values())]
    own += [[region] for region in coverage.unproved]
    return [any_of(map(coverage.regions.domain, regions)).at for regions in own]
