"""The extensions that need no setting, a file for each library. None of the libraries is imported."""

from . import dcn_v2, deformable_detr, flash_attn, flownet2, mamba, mmcv, spatial_correlation_sampler, xformers

# The first that owns a module has it, so DCNv2's `_ext` comes after `mmcv._ext`.
EXTENSIONS = tuple(
    extension
    for library in (deformable_detr, flash_attn, flownet2, mamba, mmcv, spatial_correlation_sampler, xformers, dcn_v2)
    for extension in library.EXTENSIONS
)
