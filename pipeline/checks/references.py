"""PyTorch's own inputs and outputs at each probe, stored so that every later check runs without PyTorch."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ..config.profile import Sizes, describe

if TYPE_CHECKING:
    from ..graph.arrays import Array, Feed

Origin = Literal["random", "data", "edge", "stress"]
"""`edge` values lie inside the declared ranges. `stress` values were made to reach a rare branch, and may lie outside.

Both test the graph's logic, and say nothing of typical ranges.
"""
ORDINARY = ("random", "data")

_INDEX = "index.json"


def probe_label(sizes: Sizes, origin: Origin, pattern: str = "", call: int = 0) -> str:
    values = pattern or {"data": "data", "stress": "extreme values"}.get(origin)
    label = f"{describe(sizes)} on {values}" if values else describe(sizes)
    return f"{label}, call {call} of a sequence" if call else label


@dataclass
class Rounding:
    """What is known of the reference's own error on one probe."""

    exact: Feed = field(default_factory=dict)
    """The outputs when the model computes in float64."""
    noise: Feed = field(default_factory=dict)
    """How far each value moves when every operator rounds another way."""
    least_scales: dict[str, float] = field(default_factory=dict)
    """For edge values, on which an output may be far smaller than it usually is."""


@dataclass(frozen=True)
class Reference:
    """One call of the model. Its tensors stay on disk until they are asked for."""

    sizes: Sizes
    origin: Origin
    output_shapes: dict[str, tuple[int, ...]]
    has_values: bool
    """False where the size was past the memory budget, and is checked by shape alone."""
    _file: Path
    _position: int
    _dtypes: dict[str, dict[str, str]]
    pattern: str = ""
    """Which edge values these are."""
    _least_scales: dict[str, float] = field(default_factory=dict)
    call: int = 0
    """Its place, from 1, in the sequence of a model with state. Its state is what the call before it left."""
    carried: dict[str, str] = field(default_factory=dict)
    """In the sequence: each input of the next call that an output of this one feeds."""
    is_scored: bool = True
    """False for noise in a growing cache, beside real data. It shows a wrong graph, and nothing of low precision."""
    is_replayed_by_fix: bool = True
    """False for opt in a quick export: the smaller sizes show a wrong rule for a fraction of the work."""

    @property
    def label(self) -> str:
        return probe_label(self.sizes, self.origin, self.pattern, self.call)

    def inputs(self) -> Feed:
        return self._read("inputs")

    def outputs(self) -> Feed:
        return self._read("outputs")

    def rounding(self) -> Rounding:
        return Rounding(self._read("exact"), self._read("noise"), self._least_scales)

    def _read(self, side: str) -> Feed:
        import ml_dtypes  # noqa: F401  (a build reads only shapes, and is spared it)

        with np.load(self._file, allow_pickle=False) as archive:
            # The view restores bfloat16, which the .npy format holds as raw bytes.
            return {
                name: archive[f"{self._position}/{side}/{index}"].view(dtype)
                for index, (name, dtype) in enumerate(self._dtypes.get(side, {}).items())
            }


def load_references(path: Path) -> list[Reference]:
    with zipfile.ZipFile(path) as archive:
        index = json.loads(archive.read(_INDEX))
    return [
        Reference(
            entry["sizes"],
            entry["origin"],
            {name: tuple(shape) for name, shape in entry["output_shapes"].items()},
            bool(entry["dtypes"]),
            path,
            position,
            entry["dtypes"],
            entry.get("pattern", ""),
            entry.get("least_scales", {}),
            entry.get("call", 0),
            entry.get("carried", {}),
            entry.get("is_scored", True),
            entry.get("is_replayed_by_fix", True),
        )
        for position, entry in enumerate(index)
    ]


def typical(references: Sequence[Reference]) -> list[Reference]:
    """Those that have values, and no extreme ones."""
    return [reference for reference in references if reference.has_values and reference.origin in ORDINARY]


class ReferenceWriter:
    """Streams references into one `.npz` file, whose bytes depend on its contents alone."""

    def __init__(self, path: Path) -> None:
        self._archive = zipfile.ZipFile(path, "w")
        self._index: list[dict[str, Any]] = []

    def add(
        self,
        sizes: Sizes,
        origin: Origin,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
        rounding: Rounding | None = None,
        pattern: str = "",
    ) -> None:
        rounding = rounding or Rounding()
        sides = {"inputs": inputs, "outputs": outputs, "exact": rounding.exact, "noise": rounding.noise}
        for side, tensors in sides.items():
            for index, array in enumerate(tensors.values()):
                member = zipfile.ZipInfo(f"{len(self._index)}/{side}/{index}.npy")
                with self._archive.open(member, "w", force_zip64=True) as stream:
                    np.save(stream, array, allow_pickle=False)
        self.add_shapes(sizes, {name: array.shape for name, array in outputs.items()}, origin)
        self._index[-1]["dtypes"] = {s: {n: a.dtype.name for n, a in t.items()} for s, t in sides.items()}
        self._index[-1] |= {"pattern": pattern, "least_scales": rounding.least_scales}

    def mark_call(self, call: int, carried: Mapping[str, str]) -> None:
        """Gives the reference that was last added its place in the sequence."""
        self._index[-1] |= {"call": call, "carried": dict(carried)}

    def mark_unscored(self) -> None:
        self._index[-1]["is_scored"] = False

    def spare_from_fix(self) -> None:
        self._index[-1]["is_replayed_by_fix"] = False

    def add_shapes(self, sizes: Sizes, output_shapes: Mapping[str, tuple[int, ...]], origin: Origin = "random") -> None:
        self._index.append({"sizes": sizes, "origin": origin, "output_shapes": dict(output_shapes), "dtypes": {}})

    def __enter__(self) -> ReferenceWriter:
        return self

    def __exit__(self, *_: object) -> None:
        with self._archive:
            self._archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(self._index))
