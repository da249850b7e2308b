"""Exports a tiny model whose guards are known, to learn whether an untested PyTorch still shows us what it assumes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import torch

from ...config import Config
from ...errors import Diagnostic
from ...graph import provenance
from ...progress import note
from .. import torch_compat
from ..diagnose.source_lines import summary_of
from ..lowerings import LOWERINGS
from ..model.wrapped import WrappedModel
from ..sizes.space import SizeSpace
from ..to_onnx.translation import Translator
from ..tracing.trace import Tracer

_SIZE = {"min": 1, "opt": 6, "max": 9}
_EXAMPLE = {"rows": 6, "columns": 6}


class _Canary(torch.nn.Module):
    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        self.label = f"{x.shape[0]} rows"
        if x.shape[0] == 1:
            x = x + 1
        for _ in range(y.shape[0]):
            x = x * 2
        if x.sum() > 0:
            x = x - 1
        if x.long().sum().item() > 0:
            x = x / 2
        pooled = torch.nn.functional.adaptive_avg_pool1d(x[None, None], 4)
        return torch.searchsorted(y, pooled)


# No line of pth2trt's own files counts as a model's.
_Canary.forward.__code__ = _Canary.forward.__code__.replace(co_filename="pth2trt-canary.py")


def canary_faults(opset: int) -> list[str]:
    """What does not work on the installed PyTorch. Nothing, if its guards can be relied on."""
    note(f"trying PyTorch {torch.__version__}")
    if missing := [f"{name} is missing" for name in torch_compat.missing_functions()]:
        return missing
    try:
        return [fault for works, fault in _checks(opset) if not works]
    except Exception as error:
        return [f"a tiny model does not export ({summary_of(error)})"]


def _checks(opset: int) -> Iterator[tuple[bool, str]]:
    inputs = {"x": {"shape": ["rows"]}, "y": {"shape": ["columns"]}}
    config = Config.from_dict({"inputs": inputs, "dims": dict.fromkeys(_EXAMPLE, _SIZE)}, Path.cwd(), "canary")
    wrapped = WrappedModel(_Canary(), config)
    trace = Tracer(wrapped, LOWERINGS).trace(_EXAMPLE)
    if trace.error:
        raise trace.error
    guards = [guard for guard in trace.log.guards() if guard.source]

    def is_guarded(kind: str, **other: int) -> bool:
        return any(guard.kind == kind and not guard.condition.at(_EXAMPLE | other) for guard in guards)

    yield is_guarded("branch", rows=1), "a branch on a size leaves no guard"
    yield is_guarded("value", columns=7), "a size that is read as a number leaves no guard"
    yield bool(trace.log.texts), "a size that is put into a string is not noticed"
    yield len(trace.decisions) == 2, "a branch on a value is not noticed"
    yield trace.lowerings == {"pool-sizes"}, "a lowering of a call is not applied"

    trace.lowerings.clear()
    model = Translator(LOWERINGS, opset, wrapped.sources, SizeSpace(config.profile)).translate(trace)
    yield "binary-search" in trace.lowerings, "a decomposition is not applied"
    yield "pool-sizes" in trace.lowerings, "the translation of a node is not noticed"
    yield any(provenance.SOURCE_KEY in node.metadata_props for node in model.graph), "source lines are lost"


def untested_release(faults: list[str]) -> Diagnostic:
    untested = f"pth2trt has not been tested with PyTorch {torch.__version__}"
    releases = ", ".join(torch_compat.TESTED_RELEASES)
    if not faults:
        return Diagnostic(f"{untested}; a short test of its guards passed", notes=(f"it is tested with {releases}",))
    return Diagnostic(
        f"{untested} and cannot rely on its guards, so sizes can only be sampled",
        notes=tuple(faults),
        help=f"to have every size checked, and branches on sizes exported, use one of PyTorch {releases}",
    )
