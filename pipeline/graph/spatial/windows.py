"""Where the windows of a pool or a convolution lie along one axis."""

from __future__ import annotations

from dataclasses import dataclass

from .emitter import Emitter, Length, Term


@dataclass(frozen=True)
class Sliding:
    """Windows of one size at even steps."""

    kernel: Length
    stride: Length = 1
    before: Length = 0
    after: Length = 0
    dilation: Length = 1
    ceil_mode: bool = False

    @property
    def reach(self) -> Length:
        return (self.kernel - 1) * self.dilation + 1

    def overhang(self, g: Emitter) -> Length:
        """The padding at the end that gives the same windows with no rounding up. None starts past the input."""
        return g.minimum(self.after + self.stride - 1, self.reach - 1) if self.ceil_mode else self.after

    def count(self, g: Emitter, length: Length) -> Length:
        return (length + self.before + self.overhang(g) - self.reach) // self.stride + 1

    def covered(self, count: Length) -> Length:
        """The shortest axis that holds so many windows."""
        return (count - 1) * self.stride + self.reach - self.before - self.after

    def positions(self, g: Emitter, length: Length) -> Term:
        """[window, offset]: each element's index in the input, which is out of range in the padding."""
        starts = g.steps(self.count(g, length)) * self.stride - self.before
        return g.column(starts) + g.steps(self.kernel) * self.dilation

    def reads(self, g: Emitter, length: Length) -> tuple[Term, Term]:
        """The positions, and which of them the window really reads."""
        positions = self.positions(g, length)
        return positions, (positions >= 0) & (positions < length)


@dataclass(frozen=True)
class Adaptive:
    """A given number of windows that cover the axis, as PyTorch's adaptive pools place them."""

    size: Length

    def reads(self, g: Emitter, length: Length) -> tuple[Term, Term]:
        bins = g.column(g.steps(self.size))
        starts, ends = bins * length // self.size, (bins * length + (length + self.size - 1)) // self.size
        widest = g.minimum((length + 2 * self.size - 2) // self.size, length)
        positions = starts + g.steps(widest)
        return positions, positions < ends
