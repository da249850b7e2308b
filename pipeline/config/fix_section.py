"""The `fix` section."""

from typing import Literal

from .base import Section


class FixSettings(Section):
    """How the graph is rewritten."""

    target: Literal["portable", "tensorrt", "tensorrt-rtx"] = "portable"
    """The backends that must accept the graph."""
    native_operators: bool = True
    """With the `portable` target, also write a graph that keeps classic TensorRT's own operators, where it has any."""
    rules: tuple[str, ...] = ()
    """Rules of your own, or functions of one `gs.Graph`, each `FILE.py:NAME` or `package.module:NAME`."""
    disable: tuple[str, ...] = ()
    """Rules and lowerings to switch off, by name."""
