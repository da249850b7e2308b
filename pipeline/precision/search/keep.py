"""`calibration.keep`: the user's patterns, and the lines that pin a search's result."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from itertools import accumulate

from ...config import Config, Precision
from ...config.base import nearest
from ...errors import Diagnostic, InputError
from ...graph.ir import Body, Node


def _names(node: Node) -> list[str]:
    """The modules that hold a node, outermost first, and then its own name."""
    source = node.source
    parts = source.module.split(".") if source and source.module else []
    return [*accumulate(parts, "{}.{}".format), node.name]


def kept_precisions(graph: Body, config: Config) -> dict[str, Precision]:
    """The precision that the user asked for, by node name."""
    names = {node.name: _names(node) for node in graph.walk()} if config.calibration.keep else {}
    kept: dict[str, Precision] = {}
    for pattern, precision in config.calibration.keep.items():
        hits = [node for node, known in names.items() if any(n == pattern or fnmatchcase(n, pattern) for n in known)]
        if not hits:
            meant = nearest(pattern, {name for known in names.values() for name in known})
            advice = (
                f"did you mean `{meant}`?" if meant else "a pattern is a module's path or a node's name, with * and ?"
            )
            where = config.where("calibration", "keep", pattern)
            raise InputError(Diagnostic(f"`{pattern}` matches no module or node of the graph", where, help=advice))
        kept.update(dict.fromkeys(hits, precision))
    return kept


def pinning_lines(
    graph: Body, config: Config, moved: Mapping[str, Precision], bystanders: Mapping[Precision, Collection[str]]
) -> tuple[str, ...]:
    """Config lines that repeat a choice without the search. `bystanders` are nodes that a pattern would not change."""
    if not moved:
        return ()
    members: dict[str, set[str]] = {}
    for node in graph.walk():
        for name in _names(node):
            members.setdefault(name, set()).add(node.name)
    entries: dict[str, str] = dict(config.calibration.keep)
    for precision, unchanged in bystanders.items():
        same = {name for name in moved if moved[name] == precision}
        reach = {
            name: len(nodes & same) for name, nodes in members.items() if all(n in unchanged for n in nodes - same)
        }
        for node in (node for node in graph.walk() if node.name in same):
            modules = [name for name in reversed(_names(node)[:-1]) if name in reach]
            name, source = max(modules, key=reach.__getitem__, default=node.name), node.source
            # The last match wins, so an entry of the user's own with this name moves to the end.
            entries.pop(name, None)
            entries[name] = f"{precision}  # {source}" if source else precision
    lines = (f"    {json.dumps(name, ensure_ascii=False)}: {value}" for name, value in entries.items())
    return ("calibration:", "  search: false", "  keep:", *lines)
