"""Turns what TensorRT logs into diagnostics that point at the model's source."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from ..errors import Diagnostic, SourceLine
from ..graph.provenance import all_nodes, source_of

_CLUTTER = re.compile(
    # With no driver, TensorRT-RTX follows unrelated errors with a line about CUDA, or splices it into them.
    r".*catchCudaError.*|.*CUDA driver version is insufficient.*"
    r"|Invalid Node - .*|\bI[A-Z]\w+::\w+: |Error Code \d+: |\[[\w.]+\.(cpp|h):[^\]]*\] | ?\bIn \S+ at \S+:\d+"
)
_WRAPPER = re.compile(r"(?:API Usage Error|Internal Error|Shape Error|Myelin) \((.*)\)")
_SEPARATORS = re.compile(r"[\s,;:+'\"()\[\]{}|\x1e\x1f]+|\.\.\.")


def tidy(message: str) -> str:
    """One line, without TensorRT's own file names and error codes. Empty when nothing is left to say."""
    return _WRAPPER.sub(r"\1", " ".join(_CLUTTER.sub("", message).split()))


def tidy_all(messages: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(tidy, messages))))


class NodeLines:
    """The source line of each node of a graph, which is read only once something has to be explained."""

    def __init__(self, graph: Path) -> None:
        self._graph = graph

    @cached_property
    def _lines(self) -> dict[str, SourceLine]:
        import onnx

        nodes = all_nodes(onnx.load(self._graph, load_external_data=False).graph)
        return {name: line for node in nodes if (line := source_of(node)) for name in [*node.output, node.name] if name}

    def of_name(self, name: str) -> SourceLine | None:
        """The line behind a node or a tensor."""
        return self._lines.get(name)

    def named_in(self, text: str) -> list[SourceLine]:
        """The lines of the nodes and tensors that the text names, in its order."""
        words = [word.rstrip(".") for word in _SEPARATORS.split(text)]
        # A tensor called `shape` or `view` would claim every message that uses the word.
        names = [word for word in words if not word.isalpha() or f"{word}:" in text or f"{word}]" in text]
        # The parser makes several layers of one node, and adds a number to all but the first.
        found = (self.of_name(name) or self.of_name(re.sub(r"_\d+$", "", name)) for name in names)
        return list(dict.fromkeys(line for line in found if line))

    def first_in(self, *texts: str) -> SourceLine | None:
        return next((line for text in texts for line in self.named_in(text)), None)

    def explain(self, lead: str, messages: Iterable[str]) -> list[Diagnostic]:
        return [Diagnostic(f"{lead}: {text}", self.first_in(text)) for text in tidy_all(messages)]
