"""OpenMMLab's mmcv, and the copies of its deformable convolution in AANet, BasicSR, EDVR and many more.

The kernels write to `output`. `columns`, `ones` and `im2col_step` are their scratch space and its size.
"""

from __future__ import annotations

from torch import Tensor

from ..formulas.correlation import correlation
from ..formulas.deformable import deformable_attention, deformable_convolution
from ..kernel import Extension, Kernel, anywhere, written_to_output


def deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    output: Tensor,
    columns: Tensor,
    ones: Tensor,
    kW: int,
    kH: int,
    dW: int,
    dH: int,
    padW: int,
    padH: int,
    dilationW: int,
    dilationH: int,
    group: int,
    deformable_group: int,
    im2col_step: int,
) -> None:
    result = deformable_convolution(
        input,
        offset,
        None,
        weight,
        None,
        kernel=(kH, kW),
        stride=(dH, dW),
        padding=(padH, padW),
        dilation=(dilationH, dilationW),
        groups=group,
        offset_groups=deformable_group,
    )
    output.copy_(result)


def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    kernel_h: int,
    kernel_w: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    group: int,
    deformable_group: int,
    with_bias: bool,
) -> None:
    result = deformable_convolution(
        input,
        offset,
        mask,
        weight,
        bias if with_bias else None,
        kernel=(kernel_h, kernel_w),
        stride=(stride_h, stride_w),
        padding=(pad_h, pad_w),
        dilation=(dilation_h, dilation_w),
        groups=group,
        offset_groups=deformable_group,
    )
    output.copy_(result)


def correlation_forward(
    input1: Tensor,
    input2: Tensor,
    output: Tensor,
    kH: int,
    kW: int,
    patchH: int,
    patchW: int,
    padH: int,
    padW: int,
    dilationH: int,
    dilationW: int,
    dilation_patchH: int,
    dilation_patchW: int,
    dH: int,
    dW: int,
) -> None:
    result = correlation(
        input1,
        input2,
        kernel=(kH, kW),
        patch=(patchH, patchW),
        padding=(padH, padW),
        dilation=(dilationH, dilationW),
        step=(dilation_patchH, dilation_patchW),
        stride=(dH, dW),
    )
    output.copy_(result)


def ms_deform_attn_forward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    return deformable_attention(
        value, value_spatial_shapes, value_level_start_index, sampling_locations, attention_weights
    )


_V1 = Kernel(deform_conv_forward, "deformable convolution", written_to_output)
_V2 = Kernel(modulated_deform_conv_forward, "modulated deformable convolution", written_to_output)
_CONVOLUTIONS = {"deform_conv_forward": _V1, "modulated_deform_conv_forward": _V2}
DEFORMABLE_ATTENTION = {"ms_deform_attn_forward": Kernel(ms_deform_attn_forward, "multi-scale deformable attention")}

EXTENSIONS = (
    Extension(
        ("mmcv._ext",),
        {
            **_CONVOLUTIONS,
            **DEFORMABLE_ATTENTION,
            "correlation_forward": Kernel(correlation_forward, "correlation", written_to_output),
        },
    ),
    Extension(anywhere("deform_conv_ext"), _CONVOLUTIONS),
    Extension(
        anywhere("deform_conv_cuda"), {"deform_conv_forward_cuda": _V1, "modulated_deform_conv_cuda_forward": _V2}
    ),
)
