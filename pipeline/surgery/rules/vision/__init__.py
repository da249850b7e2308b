"""Pooling, resizing, sampling and convolution."""

from ...rule import Rule
from .convolutions import col2im, deconvolution_padding, dilated_deconvolution, dynamic_kernel
from .deform_conv import deform_conv
from .grids import affine_grid, grid_sample_mode, grid_sample_taps
from .pools import lp_pool, max_pool_indices, max_unpool, pool_windows
from .resize import resize_by_fraction, resize_sizes, resize_taps

RULES: tuple[Rule, ...] = (
    max_pool_indices,
    pool_windows,
    lp_pool,
    max_unpool,
    col2im,
    deconvolution_padding,
    dynamic_kernel,
    dilated_deconvolution,
    deform_conv,
    affine_grid,
    grid_sample_mode,
    grid_sample_taps,
    resize_sizes,
    resize_by_fraction,
    resize_taps,
)
