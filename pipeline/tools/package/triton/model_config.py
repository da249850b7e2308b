"""The text of `config.pbtxt`, and the data files that it names."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from ....checks.probes import random_feed
from ....config.profile import Sizes, TensorSpec
from ....graph.arrays import Feed
from ..deliverable import Deliverable, quoted
from .serving import Serving, batch_dimension, first_shape

_TYPES = {"float32": "FP32", "float16": "FP16", "bfloat16": "BF16"}


class ModelConfig:
    def __init__(self, serving: Serving) -> None:
        self._serving, self._engine, self._settings = serving, serving.engine, serving.settings
        self._batch = serving.batch
        self.files: dict[str, bytes] = {}
        """By their paths in the model's folder."""
        self.text = "".join(f"{line}\n" for line in self._lines())

    def _lines(self) -> Iterator[str]:
        engine, manifest, keeps_state = self._engine, self._engine.manifest, self._serving.keeps_state
        kept = {pair.input for pair in manifest.state} | manifest.unseen_outputs if keeps_state else ()
        yield f"name: {quoted(manifest.name)}"
        yield 'platform: "tensorrt_plan"'
        yield from self._max_batch_size()
        for side, specs in (("input", engine.inputs), ("output", engine.engine_outputs)):
            for spec in (spec for spec in specs if spec.name not in kept):
                yield from (f"{side} {{", *self._tensor(spec), "}")
        if keeps_state:
            yield from self._sequence_batching()
        yield from self._instance_group()
        if self._settings.dynamic_batching and not keeps_state:
            yield f"dynamic_batching {{{self._queue_delay()} }}"
        elif self._batch and not keeps_state:
            yield "# If no row of a batch affects another, this lets Triton join the requests of several clients:"
            yield "# dynamic_batching {}"
        for index, sizes in enumerate(_tuned_sizes(engine) if self._settings.warmup else ()):
            yield from self._warmup(f"profile {index}", sizes)

    def _max_batch_size(self) -> Iterator[str]:
        dims = self._engine.manifest.profile.dims
        if self._settings.dynamic_batching is False and (unused := batch_dimension(self._engine)):
            yield f"# With max_batch_size: {dims[unused].max}, Triton would join requests unasked."
        yield f"max_batch_size: {dims[self._batch].max if self._batch else 0}"

    def _dims(self, shape: Sequence[int | str]) -> list[int]:
        """Triton leaves its batch out of every shape."""
        return [size if isinstance(size, int) and size >= 0 else -1 for size in (shape[1:] if self._batch else shape)]

    def _tensor(self, spec: TensorSpec) -> Iterator[str]:
        dims = self._dims(spec.shape)
        yield f"  name: {quoted(spec.name)}"
        yield f"  {_data_type(spec)}"
        # For one value in each row of a batch, Triton takes a list of one and reshapes it for the engine.
        yield f"  dims: {dims or [1]}"
        if not dims:
            yield "  reshape { shape: [] }"
        if spec.name in self._engine.shape_inputs:
            yield "  is_shape_tensor: true"

    def _queue_delay(self) -> str:
        delay = self._settings.max_queue_delay_microseconds
        return f" max_queue_delay_microseconds: {delay}" if delay else ""

    def _sequence_batching(self) -> Iterator[str]:
        yield "sequence_batching {"
        if idle := self._settings.max_sequence_idle_microseconds:
            yield f"  max_sequence_idle_microseconds: {idle}"
        yield f"  oldest {{ max_candidate_sequences: {self._settings.max_candidate_sequences}{self._queue_delay()} }}"
        for index, (pair, spec, first) in enumerate(self._engine.state()):
            shape, source = first_shape(self._engine, spec), "zero_data: true"
            if first.any():
                self.files[f"initial_state/{index}.bin"] = np.broadcast_to(first, shape).tobytes()
                source = f'data_file: "{index}.bin"'
            yield "  state {"
            yield f"    input_name: {quoted(pair.input)}"
            yield f"    output_name: {quoted(pair.output)}"
            yield f"    {_data_type(spec)}"
            yield f"    dims: {self._dims(spec.shape)}"
            yield f'    initial_state {{ name: "first" {_data_type(spec)} dims: {self._dims(shape)} {source} }}'
            yield "  }"
        yield "}"

    def _instance_group(self) -> Iterator[str]:
        fields = [f"count: {self._settings.instances}"] if self._settings.instances > 1 else []
        if further := self._engine.settings.profiles:
            profiles = ", ".join(f'"{index}"' for index in range(len(further) + 1))
            fields.append(f"kind: KIND_GPU profile: [{profiles}]")
        if fields:
            yield f"instance_group {{ {' '.join(fields)} }}"

    def _warmup(self, name: str, sizes: Sizes) -> Iterator[str]:
        """With values of our own: Triton's random bytes are no token ids, and its zeros no mask."""
        feed = request(self._engine, sizes, self._batch)
        yield "model_warmup {"
        yield f"  name: {quoted(name)}"
        yield f"  batch_size: {max(sizes[self._batch], 1) if self._batch else 1}"  # copies of the one row
        for spec in self._engine.inputs:
            values = feed[spec.name].tobytes()
            file = f"{hashlib.sha256(values).hexdigest()[:16]}.bin"  # so that other sizes replace no file
            self.files[f"warmup/{file}"] = values
            form = f"{_data_type(spec)} dims: {self._dims(feed[spec.name].shape) or [1]}"
            yield f'  inputs {{ key: {quoted(spec.name)} value {{ {form} input_data_file: "{file}" }} }}'
        yield "}"


def request(engine: Deliverable, sizes: Sizes, batch: str | None, seed: int = 0) -> Feed:
    """What a client might send: values in the declared ranges, and one row where there is a batch."""
    feed = random_feed(engine.manifest.profile, {**sizes, batch: 1} if batch else sizes, seed)
    return {spec.name: feed[spec.name].astype(spec.dtype) for spec in engine.inputs}


def _tuned_sizes(engine: Deliverable) -> Iterator[Sizes]:
    """Triton has a context for each profile, and picks the one whose `opt` is nearest."""
    profile = engine.manifest.profile
    for narrowed in ({}, *engine.settings.profiles):
        yield profile.nearest_allowed(profile.bounds("opt") | {name: dim.opt for name, dim in narrowed.items()})


def _data_type(spec: TensorSpec) -> str:
    return f"data_type: TYPE_{_TYPES.get(spec.dtype, spec.dtype.upper())}"
