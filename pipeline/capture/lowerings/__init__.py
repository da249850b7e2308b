"""The built-in lowerings. Where two claim one operator, the first that does not decline is used."""

from . import numeric, selection, vision

LOWERINGS = (*vision.LOWERINGS, *selection.LOWERINGS, *numeric.LOWERINGS)
