"""The `state` key: which outputs feed which inputs on the next call."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ..errors import Diagnostic
from .base import nearest
from .document import YamlDocument


def as_people_type(value: Any) -> Any:
    """`true` asks for state to be found, and `false` for none."""
    if isinstance(value, bool):
        return "auto" if value else None
    if value is not None and value != "auto" and not isinstance(value, dict):
        raise ValueError("must be `auto`, or map each input to the output that feeds it, as in {hidden: next_hidden}")
    return value or None


def pair_mistakes(
    pairs: Mapping[str, str], inputs: Collection[str], outputs: Collection[str] | None, document: YamlDocument
) -> Iterator[Diagnostic]:
    """`outputs` is None where the config leaves their names to the model."""
    fed: dict[str, str] = {}
    for name, output in pairs.items():
        where = document.where("state", name)
        if name not in inputs:
            if output in inputs:
                advice = f"the input comes first: write `{output}: {name}`"
            elif meant := nearest(name, inputs):
                advice = f"did you mean `{meant}`?"
            elif inputs_paired := [each for each in pairs if each in inputs]:
                advice = f"declare it under `inputs`, as `{inputs_paired[0]}` is"
            elif inside := [each for each in inputs if each.startswith(f"{name}.")]:
                advice = f"pair each of its tensors, as in `{inside[0]}: OUTPUT`, or take them all out of `inputs`"
            else:
                continue  # an argument, whose tensors the export finds
            yield Diagnostic(f"`state` feeds `{name}`, which is not in `inputs`", where, help=advice)
        elif output in inputs:
            advice = "name the output that holds its next value; `outputs` can give that a name"
            yield Diagnostic(f"`state` feeds `{name}` from `{output}`, which is an input", where, help=advice)
        elif outputs is not None and output not in outputs:
            meant = nearest(output, outputs)
            advice = f"did you mean `{meant}`?" if meant else "add it to `outputs`"
            yield Diagnostic(f"`state` feeds `{name}` from `{output}`, which is not in `outputs`", where, help=advice)
        elif fed.setdefault(output, name) != name:
            advice = "give each input an output of its own"
            yield Diagnostic(f"`state` feeds both `{fed[output]}` and `{name}` from `{output}`", where, help=advice)
