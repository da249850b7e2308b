"""Tells from an error what would mend it. Where the cause is not known, there is no advice."""

from __future__ import annotations

import linecache
import re

from ...config.profile import Profile
from ...errors import Diagnostic, SourceLine
from ..extensions.advice import help_for_extension, lines_to_write
from ..tracing.obstacles import Obstacles
from .source_lines import causes_of, frames_of, is_model_file, summary_of
from .source_reading import failed_test

_GRADIENTS = "write the derivative out with tensor operators"
_SPARSE = "an engine has no sparse tensors: keep this one dense, or use its indices with index_add"
_WEIGHT_WRITE = "compute the changed tensor and use that, as in F.conv2d(x, self.weight * self.mask)"
_SIXTEEN_BITS = r"\b(Half|BFloat16|b?float16)\b"


def help_for_raising(error: BaseException, profile: Profile) -> str:
    """For a model that raises in PyTorch itself, on inputs as the config declares them."""
    lines = _model_lines(error)
    # What an `assert` or an `if` tested says more than the message that comes with it.
    text = f"{summary_of(error)}\n{failed_test(*lines[0]) if lines else ''}"
    types = {spec.dtype for spec in profile.inputs}

    def says(pattern: str) -> bool:
        return re.search(pattern, text, re.IGNORECASE) is not None

    if advice := help_for_extension(error):
        return advice
    if says(r"cuda|nvidia|\bgpu|triton|'CPU' backend|\b(on|for) (the )?cpu"):
        advice = "the model is exported on the CPU: remove a mere check for CUDA, or stand in with torch operators"
        return advice + lines_to_write(error)
    if says(r"requires?[ _]grad"):
        return "a gradient is asked of a tensor that is detached, or that was computed under no_grad"
    if says(r"sparse"):
        return _SPARSE
    if says(_SIXTEEN_BITS) and types.isdisjoint({"float16", "bfloat16"}):
        return "CUDA's autocast is off during the export: compute this in float32, and choose a `precision` instead"
    if says(r"dtype|scalar type|boolean|\btype .*(should|must)|implemented for '|must be (long|int)"):
        return "check each input's `dtype` in the config"
    has_integers = any("int" in dtype for dtype in types)
    if (says(r"index.* out of|class values|lengths?\b") and has_integers) or says(r"\.(min|max|all|any)\(|between"):
        return "check each input's `range` in the config, or give real inputs with `data`"
    if says(r"shape|size|\bn?dim(ension)?s?\b|\b\dD\b|channels|broadcast|to unpack|\blen\("):
        return "check each input's `shape` in the config"
    return ""


def help_for_tracing(error: BaseException) -> str:
    """For a model that runs, but not on tensors that have no values."""
    text, lines = summary_of(error), _model_lines(error)
    uses_numpy = re.search(r"\b(numpy\b|np\.)", f"{text} {linecache.getline(*lines[0]) if lines else ''}", re.I)
    if re.search(r"unhashable.*Sym(Int|Float)", text):
        return "a dynamic size cannot be the key of a dict, a set or a cache: compute the value on each call"
    if uses_numpy and re.search(r"Sym(Int|Float)", text):
        return "NumPy cannot take a dynamic size into an array: use torch, or NumPy's functions on each size alone"
    if uses_numpy:
        return "NumPy cannot be traced: write this with torch operators, or move it out of the model"
    if "sparse" in text.lower():
        return _SPARSE
    if re.search(r"data pointer|data_ptr", text):
        advice = "a compiled extension reads the tensor's memory here: compute the same with torch operators"
        return advice + lines_to_write(error)
    if re.search(r"requires?[ _]grad|autograd", text):
        return f"take the gradient with torch.autograd.grad, or {_GRADIENTS}"
    return ""


def help_for_needing_a_number(error: BaseException) -> str:
    if re.search(r"Size-like symbols: u\d", str(error)):
        return (
            "the length of a selection (by a mask, `nonzero` or `unique`) is such a number: keep the whole tensor, "
            "and mask it with torch.where"
        )
    return "keep the value a tensor, take it from an input's shape, or make it a constant in model.call"


def blame_obstacle(obstacles: Obstacles, problem: str, notes: tuple[str, ...]) -> Diagnostic | None:
    """For what PyTorch reports only after the model has returned, with no line."""
    suspects: list[tuple[SourceLine | None, str, str, str]] = [
        (obstacles.sparse, "sparse", "a sparse tensor cannot be exported", _SPARSE),
        (obstacles.gradient, "fake tensor|grad", "the gradient taken here cannot be exported", _GRADIENTS),
        (obstacles.data_write, "fake tensor", "PyTorch cannot trace an assignment to `.data`", _WEIGHT_WRITE),
    ]
    for where, pattern, message, advice in suspects:
        if where and re.search(pattern, problem, re.IGNORECASE):
            return Diagnostic(message, where, notes, advice)
    return None


def _model_lines(error: BaseException) -> list[tuple[str, int]]:
    """Innermost first."""
    places = ((frame.f_code.co_filename, line) for cause in causes_of(error)[::-1] for frame, line in frames_of(cause))
    return [(file, line) for file, line in places if is_model_file(file)]
