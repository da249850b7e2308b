"""Every private name of PyTorch that pth2trt uses, and every difference between its releases."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from .tracing.patching import replaced


@contextmanager
def convolutions_of_any_size() -> Iterator[None]:
    """Older releases choose a kernel for a traced convolution, and fail where a tensor's values decide its size."""
    select, layout = torch._C._select_conv_backend, torch._C._conv_determine_backend_memory_format

    def select_if_known(input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return None if has_free_unbacked_symbols(input.shape) else select(input, *args, **kwargs)

    def layout_if_known(input: torch.Tensor, weight: torch.Tensor, backend: Any) -> Any:
        return None if backend is None else layout(input, weight, backend)

    with (
        replaced(torch._C, "_select_conv_backend", select_if_known),
        replaced(torch._C, "_conv_determine_backend_memory_format", layout_if_known),
    ):
        yield
