"""Deformable DETR's extension, which DINO and Mask2Former copy. mmcv's kernel is the same one."""

from ..kernel import Extension, anywhere
from .mmcv import DEFORMABLE_ATTENTION

EXTENSIONS = (Extension(anywhere("MultiScaleDeformableAttention"), DEFORMABLE_ATTENTION),)
