"""Exports a model from a small repo, as the command does: from its first import on."""

import textwrap

import numpy as np

from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from support.convert import convert, exported
from support.repos import refusal


def model_of(expression, top=""):
    """The text of a file whose `Net` returns this expression of `x`."""
    forward = f"class Net(torch.nn.Module):\n    def forward(self, x):\n        return {expression}\n"
    return f"import torch\n{textwrap.dedent(top)}\n\n{forward}"


def export(repo, source, inputs=None, dims=None, build=False, **model):
    repo.write("net.py", source)
    dims = {name: tuple(bounds.values()) for name, bounds in (dims or {}).items()}
    sections = {"folder": repo.folder, "model": {"factory": "net.py:Net", **model}}
    return (convert if build else exported)(None, inputs or {"x": [2]}, dims, **sections)


def refused(repo, source, **keys):
    return refusal(export, repo, source, **keys)


def answer(result, *x):
    """The exported graph's, for one input."""
    return next(iter(GraphRunner(result.exported_path).run({"x": np.float32(x)}).values())).tolist()
