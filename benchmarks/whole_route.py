"""A live module through export, fix and TensorRT's builder, in this process."""

from pathlib import Path

import torch

from pth2trt.pipeline.build import build_engine
from pth2trt.pipeline.checks.check import Check
from pth2trt.pipeline.config import Config
from pth2trt.pipeline.errors import ConversionError
from pth2trt.pipeline.export import export_model
from pth2trt.pipeline.precision.write import write_precision
from pth2trt.pipeline.surgery import fix_graph


def convert(module: torch.nn.Module, config: Config, folder: Path, build: bool = True) -> Path:
    """The graph that the builder was given."""
    exported, fixed, typed, references = (folder / name for name in ("a.onnx", "b.onnx", "c.onnx", "references.npz"))
    _require(export_model(config, exported, references, module).check)
    _require(fix_graph(exported, fixed, config.profile, config.fix, references, folder).check)
    write_precision(fixed, typed, "fp32", config, references)
    if build:
        _require(build_engine(typed, folder / "model.engine", "fp32", config.profile, config.build, references).check)
    return typed


def _require(check: Check) -> None:
    if check.status == "failed":
        raise ConversionError(*check.errors or [check.summary])
