"""The verify stage: Polygraphy runs the engine on the GPU and its graph in ONNX Runtime, at every reference."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from . import progress
from .checks.check import Check
from .checks.probes import random_feed
from .checks.references import Reference, load_references
from .config import Config, Precision
from .config.profile import Profile
from .config.verify_section import VerifySettings
from .engine import trt
from .engine.gpu import find_gpu
from .engine.plan import failure, io_dtypes, open_engine
from .engine.profile_check import shapes_agree
from .engine.profiles import all_profiles, holding
from .engine.target import Runtime
from .errors import ConversionError, Diagnostic, MachineError
from .graph.arrays import Feed

_EDGES = "these are edge values, on which a tie or an overflow can go either way on a GPU"


def check_engine(
    engine: Path, graph: Path, precision: Precision, references: Path, needs: Runtime, config: Config
) -> Check:
    """`graph` is the one that the engine was built from. Not run where this machine cannot load the engine."""
    settings = config.build
    try:
        _, context = open_engine(engine, needs, settings, config.folder)
        trt.bind_polygraphy(trt.load_backend(needs.backend))
        profiles = all_profiles(config.profile, settings.profiles)
        # TF32 keeps as many bits as fp16.
        standard = "fp16" if settings.tf32 and precision == "fp32" else precision
        return _compare(context, graph, precision, standard, profiles, references, config.verify)
    except MachineError as error:
        # With a GPU at hand, the user will want to know what would make the check run.
        remedies = error.diagnostics if find_gpu() else ()
        return Check("engine", precision, "not_run", error.diagnostics[0].message, warnings=remedies)
    except ConversionError as error:
        return Check("engine", precision, "failed", error.diagnostics[0].message, errors=error.diagnostics)


def _compare(
    context: Any,
    graph: Path,
    precision: Precision,
    standard: Precision,
    profiles: list[Profile],
    references: Path,
    verify: VerifySettings,
) -> Check:
    from .checks.judge import OutputJudge

    judge, errors = OutputJudge.for_graph(graph, standard, verify), []
    on_edges = OutputJudge(judge.criteria)
    # Extreme values test the graph's logic. At low precision they only overflow.
    usable = [r for r in load_references(references) if r.origin != "stress" or standard == "fp32"]
    with _on_gpu(context) as gpu, _on_cpu(graph) as expected:
        for position, reference in enumerate(usable, 1):
            progress.note(f"running the {precision} engine on probe {position} of {len(usable)}")
            feed = gpu.cast(reference.inputs() if reference.has_values else random_feed(profiles[0], reference.sizes))
            want = expected(reference, feed) if reference.has_values else None
            for index in holding(profiles, reference.sizes):
                label = reference.label + (f" in profile {index}" if index else "")
                try:
                    if want is None:
                        errors += _wrong_shapes(label, gpu.shapes(feed, index, label), reference)
                    elif reference.origin == "edge":
                        on_edges.add(label, feed, gpu.run(feed, index, label), want, scored=standard == "fp32")
                    else:
                        judge.add(label, feed, gpu.run(feed, index, label), want)
                except ConversionError as error:
                    errors += error.diagnostics
    verdict = judge.verdict()
    errors += verdict.errors
    warnings = list(verdict.warnings)
    if standard == "fp32" and on_edges.overflowed:
        errors += on_edges.overflowed[:1]
    elif not errors:
        warnings += [replace(found, notes=(_EDGES,), help="") for found in on_edges.verdict().errors]
    by_shape = sum(not reference.has_values for reference in usable)
    figures = {**verdict.figures, "gpu": str(find_gpu()), "checked_by_shape_alone": by_shape}
    summary = errors[0].message if errors else verdict.summary
    return Check("engine", precision, "failed" if errors else "passed", summary, figures, (*errors,), (*warnings,))


def _wrong_shapes(label: str, shapes: dict[str, tuple[int, ...]], reference: Reference) -> list[Diagnostic]:
    return [
        Diagnostic(f"at {label}, the engine's output {name!r} has shape {list(shapes[name])}, not {list(wanted)}")
        for name, wanted in reference.output_shapes.items()
        if not shapes_agree(shapes[name], wanted)
    ]


class _GpuRunner:
    """Polygraphy's TrtRunner, given raw bytes so that it takes bfloat16 too."""

    def __init__(self, runner: Any, placeholder: int) -> None:
        self._runner, self._placeholder, self._profile = runner, placeholder, 0
        self._inputs, self._outputs = io_dtypes(runner.engine, "INPUT"), io_dtypes(runner.engine, "OUTPUT")

    def cast(self, feed: Feed) -> Feed:
        """To the 16-bit inputs of `build.io_dtype`, which the graph has too."""
        return {n: a.astype(np.float16) if self._inputs.get(n) == "float16" else a for n, a in feed.items()}

    def run(self, feed: Feed, profile: int, label: str) -> Feed:
        raw = self._infer(feed, profile, label, to_host=True)
        # Copied, since the runner reuses its buffers.
        return {
            name: raw[name].array.view(t).reshape(tuple(raw[name].shape)).copy() for name, t in self._outputs.items()
        }

    def shapes(self, feed: Feed, profile: int, label: str) -> dict[str, tuple[int, ...]]:
        return {name: tuple(raw.shape) for name, raw in self._infer(feed, profile, label, to_host=False).items()}

    def _infer(self, feed: Feed, profile: int, label: str, to_host: bool) -> Any:
        from polygraphy.exception import PolygraphyException

        inputs = {name: self._raw(np.asarray(feed[name], dtype, order="C")) for name, dtype in self._inputs.items()}
        with trt.listening() as log:
            try:
                if profile != self._profile:
                    self._runner.set_profile(profile)
                    self._profile = profile
                return self._runner.infer(inputs, False, copy_outputs_to_host=to_host, return_raw_buffers=True)
            except PolygraphyException as error:
                log.errors.append(str(error))
                raise failure(f"at {label}, the engine does not run", log) from None

    def _raw(self, array: Any) -> Any:
        from polygraphy.common import FormattedArray
        from polygraphy.cuda import DeviceView

        # TensorRT wants an address even for an empty tensor, and the runner would give it none.
        data = array.reshape(-1).view(np.uint8) if array.size else DeviceView(self._placeholder, (0,), np.uint8)
        return FormattedArray(data, array.shape)


@contextmanager
def _on_gpu(context: Any) -> Iterator[_GpuRunner]:
    from polygraphy.backend.trt import TrtRunner
    from polygraphy.cuda import DeviceArray

    with trt.listening(), TrtRunner(context) as runner, DeviceArray.raw((1,)) as placeholder:
        yield _GpuRunner(runner, placeholder.ptr)
        for buffer in runner.output_allocator.buffers.values():
            buffer.free()


@contextmanager
def _on_cpu(graph: Path) -> Iterator[Callable[[Reference, Feed], Feed]]:
    from polygraphy.backend.onnxrt import OnnxrtRunner

    from .graph.cpu_runner import GraphRunError, GraphRunner
    from .graph.emulation import runnable_graph

    with tempfile.TemporaryDirectory() as scratch:
        try:
            session = GraphRunner(runnable_graph(graph, Path(scratch))).session
        except GraphRunError:
            # A plugin's operator, which TensorRT alone knows. PyTorch's own outputs stand in.
            yield lambda reference, _: reference.outputs()
            return
        names = [value.name for value in session.get_inputs()]
        with OnnxrtRunner(session) as runner:
            yield lambda _, feed: dict(runner.infer({name: feed[name] for name in names}, check_inputs=False))
