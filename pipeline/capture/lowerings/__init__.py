"""The built-in lowerings. Where two claim one operator, the first that does not decline is used."""

from . import numeric, selection, sizes, vision
from .attention import ATTENTION
from .eager_habits import TENSOR_DATA, UNCHECKED_DISTRIBUTIONS
from .flex_attention import FLEX_ATTENTION
from .gradients import GRADIENTS
from .grouped_product import GROUPED_PRODUCT
from .library_operators import LIBRARY_OPERATORS
from .padded_encoder import PADDED_ENCODER
from .quantized_models import QUANTIZED_RANGES
from .rare_arguments import RARE_ARGUMENTS
from .sparse import SPARSE_TENSORS
from .squeeze import SQUEEZE

LOWERINGS = (
    GRADIENTS,
    SPARSE_TENSORS,
    QUANTIZED_RANGES,
    SQUEEZE,
    TENSOR_DATA,
    UNCHECKED_DISTRIBUTIONS,
    PADDED_ENCODER,
    ATTENTION,
    FLEX_ATTENTION,
    GROUPED_PRODUCT,
    RARE_ARGUMENTS,
    *sizes.LOWERINGS,
    *vision.LOWERINGS,
    *selection.LOWERINGS,
    *numeric.LOWERINGS,
    LIBRARY_OPERATORS,
)
