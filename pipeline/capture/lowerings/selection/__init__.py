"""Sorting, scattering, masks and detectors."""

from ...lowering import Lowering

LOWERINGS: tuple[Lowering, ...] = ()
