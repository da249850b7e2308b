"""Finds what an input's numbers mean: rows of a table, a mask, or lengths."""

from __future__ import annotations

import re

import numpy as np

from .findings import Entry
from .trial import Trial

LENGTHS = re.compile(r"len(gth)?s?$")


def with_lengths(inputs: dict[str, Entry]) -> dict[str, Entry]:
    """Lengths are taken to belong to the sequence before them."""
    result, batch, axis = dict(inputs), None, None
    for name, entry in inputs.items():
        shape = entry["shape"]
        if LENGTHS.search(name) and shape == [batch] and entry.get("dtype") in ("int32", "int64") and axis:
            result[name] = {"shape": shape, "dtype": entry["dtype"], "length_of": axis}
        elif len(shape) > 1:
            varying = [size for size in shape[1:] if isinstance(size, str)]
            # With two fixed axes, either could be time.
            candidates = varying or [size for size in shape[1:] if size != 1]
            batch, axis = shape[0], candidates[0] if len(candidates) == 1 else None
    return result


def with_table_ranges(inputs: dict[str, Entry], trial: Trial) -> dict[str, Entry]:
    """By the trial's last call, which was on these inputs."""
    rows = {name: len(table) for name, table in trial.tables.items() if "length_of" not in inputs[name]}
    bounded = {
        name: {**entry, "range": [0, rows[name] - 1]} if name in rows else entry for name, entry in inputs.items()
    }
    return inputs if bounded == inputs or trial.run(bounded) else bounded


def with_mask_kinds(inputs: dict[str, Entry], trial: Trial) -> dict[str, Entry]:
    """Names do not settle whether ones are real or padding, so the model is asked."""
    for name, entry in inputs.items():
        if "mask" in name.lower() and len(entry["shape"]) == 2 and entry.get("range", [0, 1]) == [0, 1]:
            masked = (other for other in inputs if other != name and inputs[other]["shape"][:2] == entry["shape"])
            if (sequence := next(masked, None)) and (kind := _kind_of(name, sequence, inputs, trial)):
                inputs = {
                    **inputs,
                    name: {key: entry[key] for key in ("shape", "dtype") if key in entry} | {"kind": kind},
                }
    return inputs


def _kind_of(mask: str, sequence: str, inputs: dict[str, Entry], trial: Trial) -> str | None:
    """A change to a padded position reaches less of the result than a change to a real one."""
    feed = trial.feed(inputs)
    length = feed[mask].shape[1]
    middle = slice(length // 4, length // 2)  # a model may pool its first or last position, whatever the mask
    changed, is_changed = feed[sequence].copy(), np.zeros(feed[mask].shape, bool)
    changed[:, middle], is_changed[:, middle] = np.flip(feed[sequence], 1)[:, middle], True
    under_zeros, under_ones = (
        trial.changes({**feed, mask: values}, {**feed, mask: values, sequence: changed})
        for values in ((~is_changed).astype(feed[mask].dtype), is_changed.astype(feed[mask].dtype))
    )
    if under_zeros is None or under_ones is None or max(under_zeros, under_ones) <= 1.25 * min(under_zeros, under_ones):
        return None
    return "mask" if under_zeros < under_ones else "padding"
