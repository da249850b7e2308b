"""Complex numbers, spectra, linear algebra and the long tail of operators."""

from ...lowering import Lowering
from .ctc import CTC
from .distances import DISTANCES
from .division import DIVISION
from .elementwise import ELEMENTWISE
from .fallbacks import FALLBACKS
from .fourier import FOURIER
from .logarithms import LOGARITHMS
from .losses import LOSSES
from .orthogonal import ORTHOGONAL
from .packed import PACKED
from .pairs import COMPLEX
from .polynomials import POLYNOMIALS
from .recurrent import RECURRENT
from .scans import SCANS
from .solves import SOLVES
from .special import SPECIAL
from .whole_numbers import WHOLE_NUMBERS
from .windows import WINDOWS

LOWERINGS: tuple[Lowering, ...] = (
    COMPLEX,
    FOURIER,
    WINDOWS,
    SOLVES,
    ORTHOGONAL,
    SCANS,
    DISTANCES,
    RECURRENT,
    PACKED,
    LOSSES,
    CTC,
    SPECIAL,
    POLYNOMIALS,
    LOGARITHMS,
    DIVISION,
    WHOLE_NUMBERS,
    ELEMENTWISE,
    FALLBACKS,
)
