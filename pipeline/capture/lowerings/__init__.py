"""The built-in lowerings. Where two claim one operator, the first that does not decline is used."""

from . import numeric, selection, vision
from .padded_encoder import PADDED_ENCODER
from .squeeze import SQUEEZE

LOWERINGS = (SQUEEZE, PADDED_ENCODER, *vision.LOWERINGS, *selection.LOWERINGS, *numeric.LOWERINGS)
