"""The `profile` check: TensorRT's own shape analysis, held against PyTorch's shapes. It needs no GPU.

The builder looks only at min, opt and max, and lets even those pass when a dynamic size meets a constant.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..checks.check import Check
from ..checks.probe_sizes import feed_bytes, probe_sizes
from ..checks.references import Reference, load_references
from ..config import Precision
from ..config.build_section import BuildSettings
from ..config.profile import Profile, Sizes, describe
from ..errors import Diagnostic, MachineError, SourceLine
from ..graph.cpu_trial import onnxruntime_failure
from . import trt
from .messages import tidy_all
from .network import Parsed, load_plugins, parse

_MOST_FURTHER_SIZES = 64
_LAYER_VISITS = 20_000
"""Further sizes times layers: about a fifth of a second."""
_UNDECIDED = "is a shape tensor and must have type"
"""Once its size is fixed and small, TensorRT takes a float input that decides a size for a shape tensor, and stops."""
_BAKED = "a size was fixed in the graph: compute it from the tensor's shape, or narrow `dims` to the sizes that work"


@dataclass(frozen=True)
class _Analysis:
    shapes: dict[str, tuple[int, ...]]
    """Negative where the size depends on the data."""
    reasons: list[str]
    """Why TensorRT cannot run at these sizes. Empty when it can."""
    where: SourceLine | None = None


def check_profile(
    graph: Path,
    precision: Precision,
    profile: Profile,
    settings: BuildSettings,
    references: Path,
    folder: Path = Path(),
) -> Check:
    """Repeat the check on a typed graph, without building."""
    try:
        name = trt.choose_backend(settings.backend)
    except MachineError as error:
        return Check("profile", precision, "not_run", error.diagnostics[0].message)
    backend = trt.load_backend(name)
    load_plugins(backend, settings.plugins, folder)
    return check_shapes(parse(backend, graph), precision, profile, load_references(references))


def check_shapes(
    parsed: Parsed,
    precision: Precision,
    profile: Profile,
    references: Sequence[Reference],
    builder_errors: Sequence[Diagnostic] = (),
) -> Check:
    """Leaves the network's inputs at fixed sizes: build from it first."""
    analyses = [(r, analysis) for r in references if (analysis := _analyse(parsed, profile, r.sizes))]
    problems = [(r.sizes, problem) for r, analysis in analyses for problem in _problems(parsed, analysis, r)]
    further = [] if problems else _analyse_further(parsed, profile, [reference.sizes for reference in references])
    warnings = []
    if rejected := [(sizes, analysis) for sizes, analysis in further if analysis.reasons]:
        sizes, analysis = min(rejected, key=lambda pair: feed_bytes(profile, pair[0]))
        each = (sizes, profile.corner("min"))
        runs, runs_at_min = (False, False) if onnxruntime_failure() else _runs_on_cpu(parsed.graph, profile, *each)
        if runs:
            problems.append((sizes, _rejection(analysis)))
        else:
            warnings.append(_refused_by_both(sizes, analysis, runs_at_min))
    compared, consistent = len({describe(reference.sizes) for reference, _ in analyses}), len(further) - len(rejected)
    unknown = {name for _, a in analyses for name, shape in a.shapes.items() if min(shape, default=0) < 0}
    figures = {"reference_sizes": compared, "further_sizes": consistent, "sized_at_run_time": sorted(unknown)}
    if errors := _once_for_each_line(problems) or builder_errors:
        return Check("profile", precision, "failed", errors[0].message, figures, tuple(errors))
    if not compared:
        return Check("profile", precision, "not_run", "TensorRT can tell these shapes only by running", figures)
    summary = "shapes agree at 1 size" if compared == 1 else f"shapes agree at {compared} sizes"
    summary += f", and are consistent at {consistent} more" if consistent else ""
    return Check("profile", precision, "passed", summary, figures, warnings=tuple(warnings))


def _analyse_further(parsed: Parsed, profile: Profile, known: list[Sizes]) -> list[tuple[Sizes, _Analysis]]:
    count = min(_MOST_FURTHER_SIZES, _LAYER_VISITS // max(1, parsed.network.num_layers))
    fresh = [sizes for sizes in probe_sizes(profile, between=count, seed=1) if sizes not in known]
    return [(sizes, analysis) for sizes in fresh if (analysis := _analyse(parsed, profile, sizes))]


def _analyse(parsed: Parsed, profile: Profile, sizes: Mapping[str, int]) -> _Analysis | None:
    """None when TensorRT cannot tell."""
    given = profile.shapes_at(sizes)
    with trt.listening() as log:
        for name, tensor in parsed.inputs.items():
            tensor.shape = given[name]
        shapes = {name: shape for name, tensor in parsed.outputs.items() if (shape := _shape(tensor)) is not None}
    if len(shapes) == len(parsed.outputs):
        return _Analysis(shapes, [])
    reasons = tidy_all(log.errors) or ["it cannot work out the shape of an output"]
    if all(_UNDECIDED in reason for reason in reasons):
        return None
    return _Analysis(shapes, reasons, _first_failing_line(parsed))


def _shape(tensor: Any) -> tuple[int, ...] | None:
    try:
        return tuple(tensor.shape)
    except (RuntimeError, ValueError):  # Older releases return a shape of rank -1, which has no length.
        return None


def _first_failing_line(parsed: Parsed) -> SourceLine | None:
    """TensorRT's message names no layer. The parser adds layers in the graph's order, so the first is the cause."""
    with trt.listening():
        for layer in parsed.network:
            fails = any(_shape(layer.get_output(index)) is None for index in range(layer.num_outputs))
            if fails and (where := parsed.lines.first_in(layer.metadata, f"{layer.name}:")):
                return where
    return None


def _problems(parsed: Parsed, analysis: _Analysis, reference: Reference) -> list[Diagnostic]:
    if analysis.reasons:
        return [_rejection(analysis)]
    problems = []
    for name, wanted in reference.output_shapes.items():
        if name not in analysis.shapes:
            problems.append(Diagnostic(f"the engine has no output {name!r}"))
        elif not shapes_agree(analysis.shapes[name], wanted):
            message = f"TensorRT gives output {name!r} the shape {list(analysis.shapes[name])}, not {list(wanted)}"
            problems.append(Diagnostic(message, parsed.lines.of_name(name), help=_BAKED))
    return problems


def shapes_agree(got: Sequence[int], wanted: Sequence[int | None]) -> bool:
    """A size that is negative or None depends on the data, and agrees with any."""
    pairs = zip(got, wanted, strict=False)
    return len(got) == len(wanted) and all(b is None or min(a, b) < 0 or a == b for a, b in pairs)


def _rejection(analysis: _Analysis) -> Diagnostic:
    return Diagnostic(f"TensorRT cannot run the graph: {analysis.reasons[0]}", analysis.where, help=_BAKED)


def _runs_on_cpu(graph: Path, profile: Profile, *each: Sizes) -> list[bool]:
    """PyTorch was not asked about a further size, and may itself refuse it. ONNX Runtime tells the two cases apart."""
    from ..checks.probes import random_feed
    from ..graph.arrays import BF16
    from ..graph.cpu_runner import GraphRunError, GraphRunner
    from ..graph.emulation import runnable_graph
    from ..graph.floats import FP16

    def runs(path: Path, sizes: Sizes) -> bool:
        feed = random_feed(profile, sizes)
        try:
            GraphRunner(path).run({n: a.astype("float32") if a.dtype in (FP16, BF16) else a for n, a in feed.items()})
        except GraphRunError:
            return False
        return True

    with TemporaryDirectory() as scratch:
        path = runnable_graph(graph, Path(scratch), fp32_io=True)
        return [runs(path, sizes) for sizes in each]


def _refused_by_both(sizes: Sizes, analysis: _Analysis, runs_elsewhere: bool) -> Diagnostic:
    reason = f"the graph at {describe(sizes)}: {analysis.reasons[0]}"
    advice = "if the model does not take this size either, give the dimension a `step`"
    if runs_elsewhere:
        return Diagnostic(f"neither TensorRT nor ONNX Runtime can run {reason}", analysis.where, help=advice)
    failure = onnxruntime_failure()
    cause = failure.message if failure else "ONNX Runtime does not run this graph at its smallest size either"
    note = f"{cause}, so it cannot tell whose fault that is"
    return Diagnostic(f"TensorRT cannot run {reason}", analysis.where, (note,), advice)


def _once_for_each_line(problems: list[tuple[Sizes, Diagnostic]]) -> list[Diagnostic]:
    groups: dict[object, list[tuple[Sizes, Diagnostic]]] = {}
    for sizes, problem in problems:
        groups.setdefault(problem.where or problem.message.split(":")[0], []).append((sizes, problem))
    errors = []
    for (sizes, first), *rest in groups.values():
        others = "; ".join(dict.fromkeys(describe(other) for other, _ in rest if other != sizes))
        notes = (f"also at {others}",) if others else ()
        errors.append(Diagnostic(f"at {describe(sizes)}, {first.message}", first.where, notes, first.help))
    return errors
