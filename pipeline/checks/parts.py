"""Scores an output as a whole, and apart in each piece and each run of channels that has a scale of its own.

Otherwise boxes in pixels hide the scores beside them. A small quantity must be told from a dead channel.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..errors import SourceLine
from ..graph.arrays import Array
from .metrics import FEW_VALUES, QUIET, Result, Sums, Tally, is_float, pooled
from .pieces import Piece

_GAP = 8
"""Channels are of another scale when they are this many times smaller than all the larger ones."""
_FEWEST_CHANNELS = 0.02
"""A smaller share of the channels is the quiet end of a feature map."""
_FEWEST_VALUES = 4
_ROUNDING = 1e-4
"""A piece that crosses zero and is smaller than this share of its output may be all rounding error."""
_RESOLUTION = 2.5e-7
"""Of values up to 1. The Sigmoid of ONNX Runtime is no nearer than this to PyTorch's, however small its result."""
_FLAT = 0.05
"""A part that varies by less than this share of its size is held to its error, and not to its pattern."""
_TIE = 0.01
"""A class whose score is within this share of the best is as right."""


@dataclass(frozen=True)
class Part:
    output: str
    name: str = ""
    """Empty for the whole output."""
    where: SourceLine | None = None
    has_classes: bool = False

    def __str__(self) -> str:
        return f"output {self.output!r}" + (f", in {self.name}," if self.name else "")


@dataclass
class OutputTally:
    whole: Tally = field(default_factory=Tally)
    pieces: defaultdict[Piece, Tally] = field(default_factory=lambda: defaultdict(Tally))
    channels: defaultdict[tuple[Piece, int, int], Tally] = field(default_factory=lambda: defaultdict(Tally))
    """By piece, axis and number of channels."""

    def add(
        self, label: str, got: Array, want: Array, pieces: Sequence[tuple[Piece, Array, Array]], batch: int
    ) -> None:
        """Count one call. Where the reference is NaN, nothing counts."""
        if not is_float(want):
            self.whole.agreement.add(int(np.count_nonzero(got == want)), want.size)
            return
        if pieces and all(piece.probabilities for piece, _, _ in pieces):
            got = _less_rounding(got, want, _RESOLUTION)
        for ours, theirs in _samples(got, want, batch):
            self.whole.add(label, ours, theirs)
        if want.ndim and want.shape[-1] > 1 and want.size:
            self.whole.add_winners(got, want)
        unit = float(np.abs(want.astype(np.float32)).max(initial=0, where=np.isfinite(want)).clip(max=1))
        for piece, ours, theirs in pieces:
            if piece.class_axis is not None:
                found, wanted = (np.moveaxis(side, piece.class_axis, -1) for side in (ours, theirs))
                self.pieces[piece].add_winners(found, wanted, _least_tied)
            if piece.path or piece.channel_axes:
                ours = _less_rounding(ours, theirs, _RESOLUTION * (1 if piece.probabilities else unit))
                self._add_piece(piece, label, ours, theirs, batch)

    def _add_piece(self, piece: Piece, label: str, got: Array, want: Array, batch: int) -> None:
        if piece.path and piece.whole_numbers:
            self.pieces[piece].agreement.add(int(np.sum(got == want)), int(np.sum(~np.isnan(want))))
            return
        for ours, theirs in _samples(got, want, batch):
            if piece.path:
                self.pieces[piece].add(label, ours, theirs)
            for axis in piece.channel_axes if theirs.size else ():
                self.channels[piece, axis, theirs.shape[axis]].add(label, ours, theirs, axis)

    def results(self, output: str) -> Iterator[tuple[Part, Result]]:
        yield Part(output), self.whole.result()
        size = math.sqrt(self.whole.total().mean_square)
        for piece, tally in self.pieces.items():
            sums = tally.total()
            is_telling = sums.size >= FEW_VALUES and not _is_sparse(sums)
            least = 0.0 if piece.probabilities else least_size(sums, size, _ROUNDING if is_telling else QUIET)
            has_classes = tally.top1.total >= FEW_VALUES
            yield Part(output, _piece_name(piece), piece.where, has_classes), tally.result(least, _FLAT)
        for (piece, axis, _), tally in self.channels.items():
            for channels in quiet_bands(np.sum([rows for _, rows in tally.samples], axis=0)):
                name = _listed("channel" if axis == piece.channel_axes[0] else "column", channels.tolist())
                name += f" of {_piece_name(piece)}" if piece.path else ""
                band = tally.of_channels(channels)
                yield Part(output, name, piece.where), band.result(least_size(band.total(), size), _FLAT)


def _least_tied(best: Array) -> Array:
    return np.asarray(best - np.maximum(_TIE * best, _RESOLUTION / 2))


def _less_rounding(got: Array, want: Array, resolution: float) -> Array:
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(got.astype(np.float32) - want.astype(np.float32)) <= resolution, want, got)


def _samples(got: Array, want: Array, batch: int) -> Iterator[tuple[Array, Array]]:
    if want.ndim < 2 or len(want) != batch:
        yield got, want
    else:
        yield from zip(got, want, strict=True)


def _is_sparse(sums: Sums) -> bool:
    return sums.zeros > sums.size / 2


def least_size(part: Sums, output_size: float, share: float = QUIET) -> float:
    """What the error of a part is measured against, at least.

    Scores are positive and vary, however small they are. Any other part may be small by chance, or dead. It gets a
    share of the output's size, which is capped so that pixels do not hide logits.
    """
    if part.positives == part.size >= 2 * _FEWEST_VALUES and not part.is_flat(_FLAT):
        return 0.0
    return share * min(output_size, 1.0)


def quiet_bands(rows: Array) -> list[Array]:
    """Given `channel_sums`, each group of channels that lies far below those above it."""
    each, whole = [Sums(*row) for row in rows.tolist()], pooled(rows)
    if whole.positives + whole.zeros == whole.size and whole.mean_square <= 1:
        return []  # probabilities have one scale, however rare a class is
    alive = [index for index, sums in enumerate(each) if sums.size >= _FEWEST_VALUES and not _is_sparse(sums)]
    order = np.array(sorted(alive, key=lambda index: -each[index].mean_square), int)
    squares = np.array([each[index].mean_square for index in order])
    _, *bands = np.split(order, 1 + np.flatnonzero(squares[:-1] > _GAP**2 * squares[1:]))
    return [np.sort(band) for band in bands if len(band) >= _FEWEST_CHANNELS * len(rows)]


def _piece_name(piece: Piece) -> str:
    name = f"piece {'.'.join(map(str, piece.path))}"
    return f"{name} ({_listed('channel', list(piece.span))})" if piece.span else name


def _listed(noun: str, numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"{noun} {numbers[0]}"
    if numbers[-1] - numbers[0] < len(numbers):
        return f"{noun}s {numbers[0]} to {numbers[-1]}"
    return f"{noun}s {', '.join(map(str, numbers[:3]))}" + (f" and {len(numbers) - 3} more" if numbers[3:] else "")
