"""Holds the translation of an operator against PyTorch: with every sample's arguments, dynamic axes and edge values.

Samples are traced, translated and fixed many at a time, without the product's own checks, which would stop at the
first that is wrong.
"""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from operators_samples import GROWTH, Sample, samples_of
from torch.utils._pytree import tree_leaves

from pth2trt.pipeline.capture.branches.composer import Composer
from pth2trt.pipeline.capture.lowerings import LOWERINGS
from pth2trt.pipeline.capture.model.wrapped import WrappedModel
from pth2trt.pipeline.capture.sizes.space import SizeSpace
from pth2trt.pipeline.capture.to_onnx.interface import write
from pth2trt.pipeline.capture.to_onnx.translation import Translator
from pth2trt.pipeline.capture.tracing.trace import Tracer
from pth2trt.pipeline.checks.edge_values import edge_feeds
from pth2trt.pipeline.config import Config
from pth2trt.pipeline.errors import Pth2trtError
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.surgery import fix_graph

SAMPLES_PER_GRAPH = 32
SMALLEST = 2
"""The dimension `n` at which every axis has the sample's own length."""
RANGES = ((0, 1), (-100, 100))
OF_VALUE, OF_LARGEST, OF_OWN_ERROR = 1e-3, 1e-5, 10
"""A value may be off by the sum of these shares: of itself, of the tensor's largest, and of PyTorch's own error."""
OPEN_TIES = ("sort", "topk", "kthvalue", "median", "mode")
"""PyTorch does not say which of equal values these give the index of."""


class Together(torch.nn.Module):
    def __init__(self, samples: list[Sample]):
        super().__init__()
        self.calls = [(sample.module, len(sample.tensors)) for sample in samples]

    def forward(self, *tensors):
        given = iter(tensors)
        return [y for call, count in self.calls for y in tree_leaves(call(*[next(given) for _ in range(count)]))]


def swept(name: str) -> tuple[str, str, dict[str, int]]:
    return summary(sweep(name))


def summary(result: dict) -> tuple[str, str, dict[str, int]]:
    """A verdict, one example of it, and the counts."""
    counts = {key: value if isinstance(value, int) else len(value) for key, value in result.items()}
    for key, verdict in (("differ", "differs"), ("refused", "refused")):
        for label, reason in result[key].items():
            return verdict, f"{re.search(r'(float|int|bool)[0-9]*', label)[0]}: {reason}", counts
    return "ok" if result["samples"] else "no sample", "", counts


def sweep(name: str) -> dict:
    """How many samples there are, how many ran at several sizes, and why each of the others is refused or differs."""
    samples, result = samples_of(name), {"dynamic": 0, "refused": {}, "differ": {}}
    waiting = [samples[start : start + SAMPLES_PER_GRAPH] for start in range(0, len(samples), SAMPLES_PER_GRAPH)]
    while waiting:
        batch = waiting.pop()
        try:
            differences, growths = _compare(batch, any(word in name for word in OPEN_TIES))
        except Exception as error:
            if len(batch) > 1:
                # Often it is the integer samples that fail, and they come last.
                floats = sum(sample.tensors[0].is_floating_point() for sample in batch)
                middle = floats % len(batch) or len(batch) // 2
                waiting += [batch[:middle], batch[middle:]]
            else:
                result["refused"][batch[0].label] = _reason(error)
                waiting += [[replace(batch[0], dynamic=frozenset())]] if batch[0].dynamic else []
        else:
            result["differ"] |= differences
            result["dynamic"] += sum(bool(sample.dynamic) for sample in batch) if len(growths) > 1 else 0
    refused = {label: reason for label, reason in result["refused"].items() if label not in result["differ"]}
    return {"samples": len(samples), **result, "refused": refused}


def _reason(error: Exception) -> str:
    if isinstance(error, Pth2trtError):
        return error.diagnostics[0].message
    invalid = re.search(r"Type 'tensor\((\w+)\)'.* of operator \((\w+)\)", str(error))
    return f"ONNX has no {invalid[2]} of {invalid[1]}" if invalid else " ".join(str(error).split())[:160]


def _config(batch: list[Sample], folder: Path) -> Config:
    inputs = {}
    for sample in batch:
        for number, tensor in enumerate(sample.tensors):
            grows = [(number, axis) in sample.dynamic for axis in range(tensor.dim())]
            shape = [f"n+{n - SMALLEST}" if grow else n for n, grow in zip(tensor.shape, grows, strict=True)]
            inputs[f"x{len(inputs)}"] = {"shape": shape, "dtype": tensor.numpy().dtype.name}
    dims = {"n": {"min": SMALLEST, "opt": SMALLEST, "max": SMALLEST + GROWTH[-1]}}
    return Config.from_dict({"inputs": inputs, "dims": dims if any(s.dynamic for s in batch) else {}}, folder, "model")


def _converted(batch: list[Sample], config: Config) -> tuple[GraphRunner, list[int]]:
    """The fixed graph of one trace, and the growths at which that trace holds."""
    wrapped, space = WrappedModel(Together(batch).eval(), config), SizeSpace(config.profile)
    trace = Tracer(wrapped, LOWERINGS).trace({"n": SMALLEST})
    if trace.error:
        raise trace.error
    translator = Translator(LOWERINGS, config.export.opset, wrapped.sources, space)
    exported, fixed = config.folder / "exported.onnx", config.folder / "fixed.onnx"
    write(Composer(wrapped, translator, space).single_path(trace), exported)
    fix_graph(exported, fixed, config.profile, config.fix, None, config.folder)
    conditions = [guard.condition for guard in trace.log.guards()]
    growths = [growth for growth in GROWTH if all(each.at({"n": SMALLEST + growth}) for each in conditions)]
    return GraphRunner(fixed, threads=1), growths


def _feeds(batch: list[Sample], config: Config, growths: list[int]) -> Iterator[tuple[str, int, list[np.ndarray]]]:
    """The samples' own values at each size, then edge values in place of their floats."""
    own = {growth: [array for sample in batch for array in sample.grown(growth)] for growth in growths}
    for growth, arrays in own.items():
        yield "its own values", growth, arrays
    for bounds, growth in zip(RANGES, (growths[0], growths[-1]), strict=True):
        floats = tuple(replace(spec, range=bounds) for spec in config.profile.inputs if "float" in spec.dtype)
        for kind, feed in edge_feeds(replace(config.profile, inputs=floats), {"n": SMALLEST + growth}):
            yield f"{kind} in {list(bounds)}", growth, [feed.get(f"x{i}", x) for i, x in enumerate(own[growth])]


def _compare(batch: list[Sample], open_ties: bool) -> tuple[dict[str, str], list[int]]:
    with tempfile.TemporaryDirectory() as folder:
        config = _config(batch, Path(folder))
        runner, growths = _converted(batch, config)
    differences: dict[str, str] = {}
    for kind, growth, arrays in _feeds(batch, config, growths):
        given, cases = iter(arrays), []
        for sample in batch:
            inputs = [next(given) for _ in sample.tensors]
            if sample.kept is not None:
                inputs[sample.kept] = sample.tensors[sample.kept].numpy()
            if (want := sample.answer(inputs)) is None:
                want = sample.answer(inputs := sample.grown(growth))
            cases.append((sample, inputs, want))
        feed = {f"x{i}": x for i, x in enumerate(x for _, inputs, _ in cases for x in inputs)}
        outputs = iter(runner.run(feed).values())
        for sample, inputs, want in cases:
            got = [next(outputs) for _ in want]
            if sample.label not in differences and (problem := _problem(sample, inputs, got, want, open_ties)):
                differences[sample.label] = f"{problem}, on {kind}" + f", {growth} longer" * bool(growth)
    return differences, growths


def _problem(sample: Sample, inputs: list, got: list, want: list, open_ties: bool) -> str | None:
    tied = open_ties and len(np.unique(inputs[0])) < inputs[0].size and "stable: True" not in sample.label
    for index, (actual, expected) in enumerate(zip(got, want, strict=True)):
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return f"{actual.dtype}{list(actual.shape)} for {expected.dtype}{list(expected.shape)}"
        if expected.dtype.kind != "f":
            wrong = (actual != expected) & (not tied)
        elif (wrong := _is_off(actual, expected, 0)).any() and (exact := sample.answer(inputs, wide=True)):
            wrong = _is_off(actual, expected, _own_error(sample, inputs, index, expected, exact[index]))
        if wrong.any():
            return f"{actual[wrong].flat[0]:.6g} for {expected[wrong].flat[0]:.6g}"
    return None


def _own_error(sample: Sample, inputs: list, index: int, expected: np.ndarray, exact: np.ndarray) -> float:
    """PyTorch's distance from float64, and its answer to one rounding of the inputs, short of a jump."""

    def distance(other: np.ndarray) -> float:
        gaps = np.abs(other - expected)[np.isfinite(expected)] if other.shape == expected.shape else np.zeros(0)
        return np.nan_to_num(gaps, nan=np.inf).max(initial=0)

    floats = [x for x in inputs if x.dtype == np.float32]
    nudged = sample.answer(
        [np.asarray(np.nextafter(x, np.inf), x.dtype) if x.dtype == np.float32 else x for x in inputs]
    )
    step = max((np.spacing(np.abs(x).max()) for x in floats), default=0)
    return distance(exact) + (min(distance(nudged[index]), step) if nudged else 0)


def _is_off(actual: np.ndarray, expected: np.ndarray, own_error: float) -> np.ndarray:
    finite, size = np.isfinite(expected), np.abs(expected.astype(np.float64))
    allowed = OF_VALUE * size + OF_LARGEST * size[finite].max(initial=0) + OF_OWN_ERROR * own_error
    return finite & ~(np.abs(actual.astype(np.float64) - expected) <= allowed + np.finfo(np.float32).tiny)
