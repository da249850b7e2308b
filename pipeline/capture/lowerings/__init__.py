"""The built-in lowerings. Where two claim one operator, the first that does not decline is used."""

from . import numeric, selection, vision
from .attention import ATTENTION
from .library_operators import LIBRARY_OPERATORS
from .padded_encoder import PADDED_ENCODER
from .rare_arguments import RARE_ARGUMENTS
from .squeeze import SQUEEZE

LOWERINGS = (
    SQUEEZE,
    PADDED_ENCODER,
    ATTENTION,
    RARE_ARGUMENTS,
    *vision.LOWERINGS,
    *selection.LOWERINGS,
    *numeric.LOWERINGS,
    LIBRARY_OPERATORS,
)
