"""Reads what an input means off the values that it was given: a mask, lengths, ids, or numbers in some range."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

import torch

from .call_forms import CallsInForm
from .call_sizes import CallSizes
from .findings import Entry
from .meanings import LENGTHS


def _values(form: CallsInForm, path: str) -> list[torch.Tensor]:
    return [call.parts.tensors[path] for call in form.calls if call.has_values and path in call.parts.tensors]


def mask_kinds(form: CallsInForm, tables: Mapping[str, torch.Tensor]) -> dict[str, str]:
    candidates = [path for path, x in form.inputs.items() if x.ndim > 1 and path not in (*tables, *form.state)]
    return {path: kind for path in candidates if (kind := _mask_kind(path, _values(form, path)))}


def _mask_kind(path: str, values: list[torch.Tensor]) -> str | None:
    """Padding lies at one end of a row. A batch's longest row has none, which tells what ones stand for."""
    if not values or not all(((x == 0) | (x == 1)).all() for x in values):
        return None
    rows = [x.reshape(-1, x.shape[-1]).to(torch.int8) for x in values if x.numel()]
    if any((each.diff().abs().sum(-1) > 1).any() for each in rows):
        return None
    has_ones, has_zeros = (any((each == flag).all(-1).any() for each in rows) for flag in (1, 0))
    if re.search("mask|pad", path, re.IGNORECASE):
        by_name = "padding" if "pad" in path.lower() else "mask"
        is_square = values[0].ndim > 2 and not (has_ones and all(x.all() for x in values))
        return None if is_square else by_name if has_ones == has_zeros else "mask" if has_ones else "padding"
    is_padded = any(each.min() < each.max() for each in rows)
    if values[0].ndim != 2 or not is_padded or has_ones == has_zeros:
        return None
    return "mask" if has_ones else "padding" if values[0].dtype == torch.bool else None


def meaning_of(
    path: str, form: CallsInForm, sizes: CallSizes, kinds: Mapping[str, str], tables: Mapping[str, torch.Tensor]
) -> Entry:
    dtype, values = str(form.inputs[path].dtype).removeprefix("torch."), _values(form, path)
    entry: Entry = {"shape": sizes.shape(path)} | ({} if dtype == "float32" else {"dtype": dtype})
    if path in form.state:
        return entry
    if path in kinds:
        return entry | {"kind": kinds[path]}
    if "mask" in path.lower():
        entry["kind"] = "values"
    if path in tables:
        return entry | {"range": [0, len(tables[path]) - 1]}
    if "int" in dtype and (measured := _measured_axis(path, form, sizes)):
        return entry | {"length_of": measured}
    finite = [x[x.isfinite()].double() for x in values if x.isfinite().any()]
    if dtype == "bool" or not finite:
        return entry
    low, high = min(float(x.min()) for x in finite), max(float(x.max()) for x in finite)
    if "int" not in dtype:
        return entry | ({"range": [-_rounded_up(-low), _rounded_up(high)]} if low < high else {})
    if "position" in path.lower():  # they go as far as the text does
        longest = max(dim["max"] for name, dim in sizes.dims.items()) if sizes.dims else 0
        low, high = 0, max(high, longest - 1)
    return entry | {"range": [int(low), int(high)]}


def _measured_axis(path: str, form: CallsInForm, sizes: CallSizes) -> int | str | None:
    """One that was, on every call, as long as the longest of these numbers."""
    calls = [(index, call.parts.tensors.get(path)) for index, call in enumerate(form.calls) if call.has_values]
    longest = {index: int(x.max()) for index, x in calls if x is not None and x.ndim == 1 and len(x) and x.min() > 0}
    if len(longest) < len(calls) or not (LENGTHS.search(path) or len(set(longest.values())) > 1):
        return None
    axes = [
        (other, axis)
        for (other, axis), seen in sizes.seen.items()
        if axis and all(seen[i] == n for i, n in longest.items())
    ]
    return sizes.shape(axes[0][0])[axes[0][1]] if axes else None


def _rounded_up(value: float) -> float:
    """To two digits."""
    if not value:
        return 0
    unit = 10.0 ** (math.floor(math.log10(abs(value))) - 1)
    return float(f"{math.ceil(value / unit) * unit:.3g}")
