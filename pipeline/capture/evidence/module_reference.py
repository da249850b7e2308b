"""A PyTorch module, as the reference that a graph is held against."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from ...graph.arrays import Feed
from ...graph.work import nominal_seconds
from ..torch_compat import intercepting_operators, tree_leaves
from .probing import ModelRaised, ReferenceModel
from .rounding import in_float64, jittered


def module_reference(run: Callable[[Feed], Feed]) -> ReferenceModel:
    return ReferenceModel(run, partial(_work, run), partial(jittered, run), partial(in_float64, run))


def _work(run: Callable[[Feed], Feed], feed: Feed) -> float:
    operations = written = 0

    def count(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        nonlocal operations, written
        result = operator(*args, **kwargs)
        if formula := flop_registry.get(operator.overloadpacket):
            operations += formula(*args, **kwargs, out_val=result)
        if not operator.is_view:
            written += sum(x.numel() * x.element_size() for x in tree_leaves(result) if isinstance(x, torch.Tensor))
        return result

    # Control flow operators such as torch.cond cannot be intercepted. What came before them is still counted.
    with contextlib.suppress(ModelRaised), intercepting_operators(count):
        run(feed)
    return nominal_seconds(operations, written)
