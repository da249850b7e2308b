"""The built-in lowerings. Where two claim one operator, the first that does not decline is used."""

from . import numeric, selection, vision
from .attention import ATTENTION
from .defaults import DEFAULTS
from .padded_encoder import PADDED_ENCODER
from .squeeze import SQUEEZE

LOWERINGS = (SQUEEZE, PADDED_ENCODER, ATTENTION, DEFAULTS, *vision.LOWERINGS, *selection.LOWERINGS, *numeric.LOWERINGS)
