"""The operators of PyTorch's catalogue that a reference can judge, each as a model with one sample."""

from dataclasses import dataclass
from itertools import islice

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

_RANDOM = ("rand", "dropout", "bernoulli", "multinomial", "uniform", "exponential", "cauchy", "geometric", "log_normal")
_RANDOM_INSIDE = ("rrelu", "fractional", "lowrank")
_ABOUT_MEMORY = ("empty", "resize", "as_strided", "sparse", "hash_tensor")
_NOT_FOR_INFERENCE = ("jiterator", "backward")
_LEFT_OUT_PREFIXES = ("normal", "_", "torch.")
_NO_NUMPY_RESULT = ("item", "equal", "allclose", "bfloat16")
SAMPLES_READ, LARGEST_TENSOR = 60, 20_000


def _is_judged(name: str) -> bool:
    words = (*_RANDOM, *_RANDOM_INSIDE, *_ABOUT_MEMORY, *_NOT_FOR_INFERENCE)
    return not (any(word in name for word in words) or name.startswith(_LEFT_OUT_PREFIXES) or name in _NO_NUMPY_RESULT)


CATALOGUE = {
    info.full_name: info for info in op_db if _is_judged(info.full_name) and info.supports_dtype(torch.float32, "cpu")
}


class OneOperator(torch.nn.Module):
    """The sample's tensors are the model's inputs, and its other arguments are constants."""

    def __init__(self, function, arguments):
        super().__init__()
        leaves, self.tree = tree_flatten(arguments)
        self.function, self.count = function, len(leaves)
        self.constants = {index: leaf for index, leaf in enumerate(leaves) if not torch.is_tensor(leaf)}

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [self.constants[index] if index in self.constants else next(given) for index in range(self.count)]
        first, args, kwargs = tree_unflatten(leaves, self.tree)
        return self.function(first, *args, **kwargs)


@dataclass
class Case:
    module: OneOperator
    tensors: list[torch.Tensor]


def are_plain(values) -> bool:
    return len(values) > 0 and all(
        torch.is_tensor(x) and x.layout is torch.strided and not x.is_complex() and 0 < x.numel() < LARGEST_TENSOR
        for x in values
    )


def _cases(info):
    torch.manual_seed(0)
    for sample in islice(list(info.sample_inputs("cpu", torch.float32)), SAMPLES_READ):
        arguments = (sample.input, sample.args, sample.kwargs)
        tensors = [leaf for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)]
        trains = sample.kwargs.get("training") or sample.kwargs.get("dropout_p")
        if are_plain(tensors) and tensors[0].dim() > 0 and not trains:
            yield Case(OneOperator(info.op, arguments).eval(), [x.detach().clone().contiguous() for x in tensors])


def choose_case(name: str, pick: int) -> Case | None:
    """None when the sample cannot be run, writes to its inputs, or gives something other than plain real tensors."""
    try:
        cases = sorted(_cases(CATALOGUE[name]), key=lambda case: -case.module.count)
        case = cases[pick % len(cases)]
        copies = [tensor.clone() for tensor in case.tensors]
        outputs = tree_leaves(case.module(*copies))
    except Exception:
        return None
    kept = all(torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in zip(copies, case.tensors, strict=True))
    return case if kept and are_plain(outputs) else None
