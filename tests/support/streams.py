"""Holds a converted model with state against the model itself, call after call."""

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from pth2trt.pipeline.checks.compare import compare_arrays, peak_of
from pth2trt.pipeline.checks.probes import random_feed
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.store.state import state_file_beside


def first_values(converted, sizes):
    file, specs = state_file_beside(converted.references), {s.name: s for s in converted.config.profile.inputs}
    arrays = dict(np.load(file)) if file.exists() else {}
    return {
        pair.input: np.broadcast_to(
            arrays[pair.input] if pair.first is None else pair.first, specs[pair.input].shape_at(sizes)
        ).astype(specs[pair.input].dtype, order="C")
        for pair in converted.export.state
    }


def assert_same_stream(converted, calls, model=None, scales=(1,)):
    """`calls` holds the sizes of each. `model` is given the inputs that are no state, and keeps its own."""
    runner, model = GraphRunner(converted.fixed_path or converted.exported_path), model or converted.module
    state, pairs = first_values(converted, calls[0]), converted.export.state
    for index, sizes in enumerate(calls):
        feed = random_feed(converted.config.declared, sizes, seed=500 + index)
        feed = {name: x * scales[index % len(scales)] for name, x in feed.items() if name not in state}
        outputs = runner.run(feed | state)
        state = {pair.input: outputs.pop(pair.output) for pair in pairs}
        with torch.no_grad():
            want = tree_leaves(model(*map(torch.tensor, feed.values())))
        for got, expected in zip(outputs.values(), want, strict=True):
            problem = compare_arrays(got, expected.numpy(), peak_of(expected.numpy())).problem
            assert problem is None, f"{problem} on call {index + 1}"
