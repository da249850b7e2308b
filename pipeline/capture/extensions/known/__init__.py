"""The extensions that need no setting, a file for each library. None of the libraries is imported."""

from . import dcn_v2, deformable_detr, flash_attn, flownet2, mamba, mmcv, spatial_correlation_sampler, xformers

EXTENSIONS = tuple(
    extension
    for library in (dcn_v2, deformable_detr, flash_attn, flownet2, mamba, mmcv, spatial_correlation_sampler, xformers)
    for extension in library.EXTENSIONS
)
