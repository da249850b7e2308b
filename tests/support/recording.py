"""`init`, `fix` and `attach` as a user runs them, with the export in this process."""

from pathlib import Path

import torch

import pth2trt
from pth2trt.pipeline.config import load_config
from pth2trt.pipeline.tools.init import write_config


def initialised(source, **options):
    """The configs by stem, and the warnings. It works in the current folder."""
    written = write_config(source, Path("model.yaml"), force=True, **options)
    return {file.stem: load_config(file) for file in written.configs}, " ".join(map(str, written.warnings))


def converted(owner, *stems, precision="fp32"):
    for stem in stems:
        pth2trt.fix(f"{stem}.yaml", owner, precision=precision)
    return [Path("build", stem) for stem in stems]


def on_engines(owner, folders, emptied=None):
    """With PyTorch's own weights at zero, so that only the engines can give the right answer."""
    with torch.no_grad():
        for module in emptied or [owner]:
            for weight in module.parameters():
                weight.zero_()
    return pth2trt.attach(owner, *folders, precision="fp32", runtime="onnxruntime")


def shapes(config):
    return {spec.name: spec.shape for spec in config.profile.inputs}
