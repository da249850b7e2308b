"""Complex numbers, spectra, linear algebra and the long tail of operators."""

from ...lowering import Lowering

LOWERINGS: tuple[Lowering, ...] = ()
