"""An engine with all that a generated file has to say about it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...config import Precision
from ...config.build_section import BuildSettings
from ...config.profile import TensorSpec
from ...engine.state import first_values
from ...engine.target import Runtime
from ...errors import ConversionError, Diagnostic, InputError
from ...graph.arrays import Array
from ...store.manifest import Manifest, open_folder
from ...store.state import StatePair


@dataclass(frozen=True)
class Deliverable:
    folder: Path
    manifest: Manifest
    precision: Precision
    plan: Path
    runtime: Runtime
    settings: BuildSettings
    inputs: tuple[TensorSpec, ...]
    """With the engine's types, which `build.io_dtype` can make other than the model's."""
    outputs: tuple[TensorSpec, ...]

    @classmethod
    def open(cls, folder: Path, precision: str | None) -> Deliverable:
        manifest = open_folder(folder)
        engine = manifest.engine(folder, precision)
        inputs, outputs = (
            tuple(replace(spec, dtype=engine.dtypes[spec.name]) for spec in specs if spec.name in engine.dtypes)
            for specs in (manifest.profile.inputs, manifest.outputs)
        )
        settings = BuildSettings.model_validate(manifest.settings.get("build", {}))
        runtime = Runtime.from_json(engine.runtime)
        return cls(folder, manifest, engine.precision, folder / engine.file, runtime, settings, inputs, outputs)

    def file(self, name: str) -> Path:
        """One that a copy of the folder may have left behind."""
        if not (path := self.folder / name).is_file():
            raise ConversionError(Diagnostic(f"{path} is missing", help="copy it with the output folder"))
        return path

    @property
    def shape_inputs(self) -> list[str]:
        """Inputs whose values become sizes."""
        return self.manifest.built(self.precision).shape_inputs

    @property
    def supplied(self) -> set[str]:
        """The inputs for state and noise."""
        return {pair.input for pair in self.manifest.state} | {spec.name for spec in self.manifest.noise}

    def state(self) -> Iterator[tuple[StatePair, TensorSpec, Array]]:
        """Each pair, its input, and its first value, which has the input's type and rank, and broadcasts to it."""
        specs, first = {s.name: s for s in (*self.inputs, *self.outputs)}, first_values(self.folder, self.manifest)
        for pair in self.manifest.state:
            if (spec := specs.get(pair.input)) is None:
                continue
            if (made := specs[pair.output].dtype) != spec.dtype:
                problem = f"the engine takes the state {pair.input!r} as {spec.dtype}, and gives it back as {made}"
                raise InputError(Diagnostic(problem, help="only `pth2trt.load` converts it: give both one type"))
            yield pair, spec, np.array(first[pair.input], spec.dtype, ndmin=len(spec.shape))

    @property
    def engine_outputs(self) -> tuple[TensorSpec, ...]:
        """The model's, and any that a cure added."""
        return (*self.outputs, *self.manifest.added_outputs(self.precision))


@dataclass(frozen=True)
class PackageFiles:
    files: dict[str, bytes | Path]
    """Each file's contents, or the file to copy, by its relative path."""
    warnings: tuple[Diagnostic, ...] = ()
    replaceable: tuple[str, ...] = ()
    """Those that hold nothing of the user's, and are replaced without `--force`."""
    otherwise: str = ""
    """What else the user could do where a file is in the way."""


def quoted(text: str) -> str:
    """A string literal of both C++ and protobuf's text format. Every byte that could mean more is escaped."""
    plain = b"_-+./:,()[]<=> "
    characters = (chr(b) if bytes([b]).isalnum() or b in plain else f"\\{b:03o}" for b in text.encode())
    return f'"{"".join(characters)}"'
