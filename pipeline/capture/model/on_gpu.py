"""The model itself on the GPU, for `bench` to time beside the engines."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from ...config import Config
from ...errors import MachineError
from ...graph.arrays import Feed
from ..loading import load_model
from .wrapped import WrappedModel, to_tensor

_AUTOCAST = {"fp16": torch.float16, "bf16": torch.bfloat16}


class ModelOnGpu:
    """Eager PyTorch with its own defaults, under autocast for 16 bits."""

    def __init__(self, config: Config) -> None:
        if not torch.cuda.is_available():
            raise MachineError(f"torch {torch.__version__} cannot use the GPU")
        model = load_model(config).model
        if isinstance(model, torch.export.ExportedProgram):
            model = model.module()
        if not isinstance(model, torch.nn.Module):
            raise MachineError("the model is an ONNX file")
        for module in model.cuda().modules():
            # `.cuda()` leaves plain tensor attributes where they are.
            vars(module).update({k: v.cuda() for k, v in vars(module).items() if isinstance(v, torch.Tensor)})
        self._wrapped = WrappedModel(model, replace(config, profile=config.declared))
        self.stream: int = torch.cuda.current_stream().cuda_stream

    @contextmanager
    def calling(self, feed: Feed, precision: str) -> Iterator[Callable[[], object]]:
        """Yields a function that queues one call on `stream`."""
        tensors = [to_tensor(feed[spec.name]).cuda() for spec in self._wrapped.profile.inputs]
        with torch.no_grad(), torch.autocast("cuda", _AUTOCAST.get(precision), enabled=precision in _AUTOCAST):
            yield lambda: self._wrapped.call_model(tensors)
