"""Clément Pinard's spatial-correlation-sampler."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..formulas.correlation import Pair, correlation
from ..kernel import Extension, Kernel
from ..usage import noticed

_PACKAGE = "spatial_correlation_sampler"


def forward(input1: Tensor, input2: Tensor, *numbers: int) -> Tensor:
    """As on the GPU: the library's CPU kernel centres an even, dilated patch elsewhere."""
    kernel, patch, padding, dilation, step, stride = zip(numbers[::2], numbers[1::2], strict=True)
    return correlation(
        input1, input2, kernel=kernel, patch=patch, padding=padding, dilation=dilation, step=step, stride=stride
    )


def spatial_correlation_sample(
    input1: Tensor,
    input2: Tensor,
    kernel_size: int | Pair = 1,
    patch_size: int | Pair = 1,
    stride: int | Pair = 1,
    padding: int | Pair = 0,
    dilation: int | Pair = 1,
    dilation_patch: int | Pair = 1,
) -> Tensor:
    settings = (kernel_size, patch_size, padding, dilation, dilation_patch, stride)
    numbers = (number for each in settings for number in ((each, each) if isinstance(each, int) else each))
    result: Tensor = _backend(input1, input2, *numbers)
    return result


class SpatialCorrelationSampler(torch.nn.Module):
    def __init__(
        self,
        kernel_size: Any = 1,
        patch_size: Any = 1,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        dilation_patch: Any = 1,
    ) -> None:
        super().__init__()
        self.kernel_size, self.patch_size, self.stride = kernel_size, patch_size, stride
        self.padding, self.dilation, self.dilation_patch = padding, dilation, dilation_patch

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        settings = (self.kernel_size, self.patch_size, self.stride, self.padding, self.dilation, self.dilation_patch)
        return spatial_correlation_sample(input1, input2, *settings)


_KERNEL = Kernel(forward, "correlation")
_backend = noticed(f"{_PACKAGE}_backend:forward", _KERNEL)

EXTENSIONS = (
    Extension((f"{_PACKAGE}_backend",), {"forward": _KERNEL}),
    Extension(
        (_PACKAGE, f"{_PACKAGE}.{_PACKAGE}"),
        {},
        _PACKAGE,
        {
            "spatial_correlation_sample": spatial_correlation_sample,
            "SpatialCorrelationSampler": SpatialCorrelationSampler,
        },
    ),
)
