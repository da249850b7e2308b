"""Pairs the images of several inputs by their names."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path

from .fitting import BadData

_Key = tuple[tuple[str, ...], int]


def paired(files: dict[str, list[Path]]) -> dict[str, list[Path]]:
    """In the order of the first input's files. `left/a_001.png` goes with `right/b_1.tif`."""
    keyed = {name: dict(zip(_keys(paths), paths, strict=True)) for name, paths in files.items()}
    advice = "give the images of one sample the same name or number, or pair them yourself in a `factory`"
    counts = ", ".join(f"{len(paths)} for `{name}`" for name, paths in files.items())
    for name, ours in sorted(keyed.items(), key=lambda item: -len(item[1])):
        for other, theirs in keyed.items():
            if alone := [path for key, path in ours.items() if key not in theirs]:
                lacking = f"{alone[0].parent.name}/{alone[0].name} of `{name}` has no partner in `{other}`"
                if len(ours) != len(theirs):
                    lacking = f"there are {counts}" + (f": {lacking}" if len(alone) < len(ours) else "")
                raise BadData(f"images are paired by name, but {lacking}", advice)
    order = next(iter(keyed.values()))
    return {name: [paths[key] for key in order] for name, paths in keyed.items()}


def _keys(paths: list[Path]) -> list[_Key]:
    """The words and numbers that tell a file from the others of its input, and a count for files that share them."""
    top = os.path.commonpath([path.parent for path in paths])
    names = [_words(path.relative_to(top)) for path in paths]
    for _ in ("from the start", "from the end"):
        shared = {at for at, column in enumerate(zip(*names, strict=False)) if len(set(column)) == 1}
        names = [[word for at, word in enumerate(words) if at not in shared][::-1] for words in names]
    # Such as `left` in scene/left/0001.png, which has no fixed place.
    everywhere = {word for word in set(names[0]).intersection(*names) if not word.isdecimal()}
    seen: Counter[tuple[str, ...]] = Counter()
    keys = []
    for words in names:
        own = tuple(word for word in words if word not in everywhere)
        seen[own] += 1
        keys.append((own, seen[own]))
    return keys


def _words(path: Path) -> list[str]:
    words = re.findall(r"\d+|[^\W\d_][^\W\d_A-Z]*", path.with_suffix("").as_posix())
    return [str(int(word)) if word.isdecimal() else word.lower() for word in words]
