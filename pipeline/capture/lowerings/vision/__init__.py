"""Pooling, resizing and convolution."""

from ...lowering import Lowering

LOWERINGS: tuple[Lowering, ...] = ()
