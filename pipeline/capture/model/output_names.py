"""Names a model's outputs, and keeps those that the config asks for."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

OutputPath = tuple[int | str, ...]


class OutputError(Exception):
    """`outputs` does not fit what the model returns."""


def dotted(path: OutputPath) -> str:
    return ".".join(map(str, path))


def choose_outputs(
    paths: Sequence[OutputPath], wanted: Sequence[str] | Mapping[Any, str] | None, inputs: Collection[str]
) -> dict[OutputPath, str]:
    """The engine's outputs in order: where each lies in the result, and its name."""
    if not paths:
        raise OutputError("the model returns no tensor")
    own = _own_names(paths, inputs)
    if not wanted:
        return own
    known = {
        **{str(position): path for position, path in enumerate(paths)},
        **{dotted(path): path for path in paths},
        **{name: path for path, name in own.items()},
    }
    if isinstance(wanted, Mapping):
        pairs = [(str(key), name) for key, name in wanted.items()]
    elif all(name in known for name in wanted) or not _is_renaming(paths, wanted, known):
        pairs = [(name, own[known[name]] if name in inputs and name in known else name) for name in wanted]
    else:
        pairs = list(zip(own.values(), wanted, strict=False))
    for key, name in pairs:
        if key not in known:
            nearest = "".join(f" Did you mean {m!r}?" for m in difflib.get_close_matches(key, own.values(), 1))
            raise OutputError(f"the model has no output {key!r}; it returns {', '.join(own.values())}.{nearest}")
        if name in inputs:
            raise OutputError(f"the output name {name!r} is also the name of an input")
    chosen = {known[key]: name for key, name in pairs}
    if len(chosen) < len(pairs):
        raise OutputError("one output is listed twice")
    return chosen


def _is_renaming(paths: Sequence[OutputPath], wanted: Sequence[str], known: Mapping[str, OutputPath]) -> bool:
    """New names go by position, unless that could put one on the wrong tensor."""
    unnamed = not any(isinstance(key, str) for path in paths for key in path)
    in_place = all(known.get(name, path) == path for name, path in zip(wanted, paths, strict=False))
    return in_place and (len(wanted) == len(paths) or (unnamed and len(wanted) < len(paths)))


def _own_names(paths: Sequence[OutputPath], inputs: Collection[str]) -> dict[OutputPath, str]:
    short = [".".join(key for key in path if isinstance(key, str)) for path in paths]
    uses, names = Counter(short), dict[OutputPath, str]()
    for position, (path, name) in enumerate(zip(paths, short, strict=True)):
        if not name:
            name = "output" if len(paths) == 1 else f"output_{position}"
        elif uses[name] > 1:
            name = dotted(path)
        while name in inputs or name in names.values():
            name += "_out"
        names[path] = name
    return names
