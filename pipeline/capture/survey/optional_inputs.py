"""Takes in the optional inputs that a tokenizer gives, and names those that are left out."""

from __future__ import annotations

import inspect
import re

import numpy as np
import torch

from .findings import Entry
from .trial import Trial

_FROM_TOKENIZERS = ("attention_mask", "token_type_ids", "segment_ids")
_PLAIN_TYPES = re.compile(
    r"(Callable|Literal)\b.*|\b\w+[.[]|\b(None(Type)?|bool|int|float|str|dtype|device|Generator|Size)\b"
)
_SWITCHES = re.compile(r"(return|use|is|need)_\w+|output_(attentions|hidden_states)")


def with_text_inputs(inputs: dict[str, Entry], trial: Trial) -> dict[str, Entry]:
    """Adds each that the model takes beside token ids, and that changes its result."""
    order = [parameter.name for parameter in trial.parameters]
    is_by_name = "*" not in order and "**" in order
    if not (is_by_name or {name.partition(".")[0] for name in inputs} <= set(order)):
        return inputs
    is_text = [name for name, entry in inputs.items() if "int" in entry.get("dtype", "") and len(entry["shape"]) == 2]
    for name in _FROM_TOKENIZERS if is_text else ():
        if (
            name not in inputs
            and (name in order or "**" in order)
            and (used := _if_used(name, is_text[0], inputs, trial))
        ):
            inputs = used
    if all(name in order for name in inputs):
        return {name: inputs[name] for name in order if name in inputs}
    return inputs


def _if_used(name: str, ids: str, inputs: dict[str, Entry], trial: Trial) -> dict[str, Entry] | None:
    order = [parameter.name for parameter in trial.parameters]
    if name not in order and ("*" in order or len(inputs) < len(order) - 1):
        return None  # it would be passed by position, and so to another parameter
    for dtype in ("int64", "bool") if "mask" in name else ("int64",):
        extended = {**inputs, name: {"shape": inputs[ids]["shape"], "dtype": dtype, "range": [0, 1]}}
        feed = trial.feed(extended)
        plain, mixed = np.ones_like(feed[name]), np.ones_like(feed[name])
        mixed[:, mixed.shape[1] // 2 :] = 0
        # The types differ in the first half, which padding does not hide.
        plain = plain if "mask" in name else 0 * plain
        if not trial.changes({**feed, name: plain}, {**feed, name: mixed}):
            continue
        if (table := trial.tables.get(name)) is None:
            return extended
        # GPT-2 looks types up among its words. No tokenizer gives it any, and zeros would change its result.
        if table is not trial.tables.get(ids):
            return {**extended, name: {**extended[name], "range": [0, len(table) - 1]}}
    return None


def name_left_out(trial: Trial) -> None:
    taken = {name.partition(".")[0] for name in (*trial.found.inputs, *trial.found.model.get("call", ()))}
    if not taken <= {p.name for p in trial.parameters}:  # inputs under other names go by position
        taken |= {p.name for p in trial.parameters[: len(taken)] if p.by_position}
    optional = [p.name for p in trial.parameters if not p.required and p.name not in ("*", "**", *taken)]
    if names := [name for name in optional if _may_be_tensor(trial.model, name)]:
        left_out = (
            f"the optional input {names[0]} is" if len(names) == 1 else f"the optional inputs {', '.join(names)} are"
        )
        trial.found.doubts.append(f"{left_out} left out: add to `inputs` any that you pass, or use --shape NAME=SHAPE")


def type_of(model: torch.nn.Module, parameter: str) -> str:
    """Empty where it has no annotation."""
    if schema := getattr(model.forward, "schema", None):
        return next(str(argument.type) for argument in schema.arguments if argument.name == parameter)
    annotation = inspect.signature(model.forward).parameters[parameter].annotation
    if annotation is inspect.Parameter.empty:
        return ""
    return annotation.__name__ if type(annotation) is type else str(annotation)


def _may_be_tensor(model: torch.nn.Module, parameter: str) -> bool:
    annotation = type_of(model, parameter)
    if hasattr(model.forward, "schema"):
        return "Tensor" in annotation
    default = inspect.signature(model.forward).parameters[parameter].default
    if isinstance(default, (bool, int, float, str)):
        return False
    if isinstance(default, (tuple, list)) and default and all(isinstance(item, (int, float, str)) for item in default):
        return False
    return (
        bool(re.search(r"\w", _PLAIN_TYPES.sub("", annotation))) if annotation else not _SWITCHES.fullmatch(parameter)
    )
