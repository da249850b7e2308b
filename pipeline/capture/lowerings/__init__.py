"""The built-in lowerings. Where two claim one operator, the first that does not decline is used."""

from . import numeric, selection, vision
from .squeeze import SQUEEZE

LOWERINGS = (SQUEEZE, *vision.LOWERINGS, *selection.LOWERINGS, *numeric.LOWERINGS)
