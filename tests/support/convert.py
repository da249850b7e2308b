"""Takes a live module through export, fix and the real builder, in this process."""

import importlib.util
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
from torch.utils._pytree import tree_leaves

from pth2trt.pipeline.checks.compare import compare_arrays, peak_of
from pth2trt.pipeline.checks.probes import random_feed
from pth2trt.pipeline.config import Config
from pth2trt.pipeline.errors import ConversionError
from pth2trt.pipeline.export import ExportResult, export_model
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.graph.provenance import all_nodes

TESTS = Path(__file__).parents[1]
_FOLDERS = []  # kept until the process ends


@dataclass
class Converted:
    module: torch.nn.Module
    config: Config
    export: ExportResult
    exported_path: Path
    references: Path
    fixed_path: Path | None = None
    fix: object = None
    build: object = None

    @property
    def exported(self):
        return onnx.load(self.exported_path)

    @property
    def fixed(self):
        return onnx.load(self.fixed_path)

    @property
    def fired(self):
        """The rules that fired and the lowerings that were used."""
        rules = {firing.rule: firing.count for firing in self.fix.fired} if self.fix else {}
        return Counter({**dict.fromkeys(self.export.lowerings, 1), **rules})

    @property
    def ops(self):
        """The operators of the last graph."""
        return Counter(node.op_type for node in all_nodes(onnx.load(self.fixed_path or self.exported_path).graph))

    def assert_right_at(self, *cases):
        """Each case is a dict of sizes or of arrays. The module must take the inputs in order."""
        runner = GraphRunner(self.fixed_path or self.exported_path)
        for case in cases:
            sizes_given = all(isinstance(value, int) for value in case.values())
            feed = random_feed(self.config.profile, case, seed=99) if sizes_given else case
            with torch.no_grad():
                want = tree_leaves(self.module(*(torch.tensor(array) for array in feed.values())))
            for got, expected in zip(runner.run(feed).values(), want, strict=True):
                # Nothing arbitrates here, so each output is judged at its own scale as a whole.
                problem = compare_arrays(got, expected.numpy(), peak_of(expected.numpy())).problem
                assert problem is None, f"{problem} at {case}"


def config_for(inputs, dims=None, folder=TESTS, **sections):
    """`inputs` and `dims` are written as in the corpus; an input may also be its shape alone."""
    mapping = {"inputs": {n: spec if isinstance(spec, dict) else {"shape": list(spec)} for n, spec in inputs.items()}}
    if dims:
        mapping["dims"] = {n: dict(zip(("min", "opt", "max", "step"), d, strict=False)) for n, d in dims.items()}
    return Config.from_dict({**mapping, **sections}, folder, "model")


def exported(module, inputs, dims=None, **sections):
    """The export stage alone."""
    _FOLDERS.append(tempfile.TemporaryDirectory())
    folder, config = Path(_FOLDERS[-1].name), config_for(inputs, dims, **sections)
    graph, references = folder / "model.onnx", folder / "model.references.npz"
    result = export_model(config, graph, references, module)
    return Converted(module, config.with_added(result.added_inputs, result.added_dims), result, graph, references)


def convert(module, inputs, dims=None, build=True, **sections):
    """Raises the stage's own error, or ConversionError for a failed check."""
    from pth2trt.pipeline.build import build_engine
    from pth2trt.pipeline.surgery import fix_graph

    result = exported(module, inputs, dims, **sections)
    config, fixed = result.config, result.exported_path.with_name("model.fixed.onnx")
    result.fixed_path = fixed
    result.fix = fix_graph(result.exported_path, fixed, config.profile, config.fix, result.references, config.folder)
    _require(result.fix.check)
    if build:
        engine = fixed.with_name("model.fp32.engine")
        result.build = build_engine(fixed, engine, "fp32", config.profile, config.build, result.references)
        _require(result.build.check)
    return result


def _require(check):
    if check.status != "passed":
        raise ConversionError(f"the {check.name} check: {check.summary}", *check.errors)


def load_case(path):
    """A corpus file's module, inputs and dims."""
    spec = importlib.util.spec_from_file_location(f"case_{Path(path).stem}", path)
    case = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(case)
    torch.manual_seed(0)
    return case.Model().eval(), case.INPUTS, getattr(case, "DIMS", {})


def module_of(function):
    """A module whose forward is this function of tensors."""

    class Function(torch.nn.Module):
        def forward(self, *tensors):
            return function(*tensors)

    return Function().eval()
