"""How Triton is to serve an engine: the `triton` section, held against what that engine allows."""

from __future__ import annotations

from dataclasses import dataclass

from ....config import Config
from ....config.profile import TensorSpec, names_in
from ....config.triton_section import TritonSettings
from ....errors import Diagnostic, InputError
from ..deliverable import Deliverable


@dataclass(frozen=True)
class Serving:
    engine: Deliverable
    settings: TritonSettings
    config: Config | None
    """The user's own, where `package` was given it and not the folder."""

    @property
    def has_defaults(self) -> bool:
        return not self.settings.model_dump(exclude_defaults=True)

    @property
    def keeps_state(self) -> bool:
        wanted = bool(self.engine.manifest.state) and self.settings.sequence_state is not False
        return wanted and not why_clients_keep_state(self.engine)

    @property
    def batch(self) -> str | None:
        """The dimension that is Triton's `max_batch_size`.

        Triton turns dynamic batching on by itself for an engine that has one, so it is off only without.
        """
        joins = self.settings.dynamic_batching
        if joins is False or (self.keeps_state and not joins):
            return None
        return batch_dimension(self.engine)

    def refusal(self, key: str, reason: str, advice: str = "") -> InputError:
        where = self.config.where("triton", key) if self.config else None
        advice = advice or "leave the key out"
        if not self.config:
            advice += "; the folder has it from the config's last run, so give `package` the config, or run it again"
        return InputError(Diagnostic(f"`triton.{key}` cannot work for this engine: {reason}", where, help=advice))

    def refuse_what_cannot_work(self) -> None:
        stated = self.settings.model_dump(exclude_defaults=True)
        if not self.keeps_state:
            for key in ("sequence_state", "max_candidate_sequences", "max_sequence_idle_microseconds"):
                if stated.get(key):
                    raise self.refusal(key, f"Triton keeps no state for it, since {self._why_no_state()}")
        if self.settings.dynamic_batching and (reason := _why_no_batch(self.engine) or self._why_state_cannot_join()):
            raise self.refusal("dynamic_batching", reason)
        if self.settings.warmup and self.keeps_state:
            reason = "Triton's warm-up requests belong to no sequence, and have nowhere to leave the state"
            raise self.refusal("warmup", reason, "leave the key out, or write `sequence_state: false`")

    def _why_no_state(self) -> str:
        if not self.engine.manifest.state:
            return "the model has no `state`"
        return why_clients_keep_state(self.engine) or "`sequence_state` is false"

    def _why_state_cannot_join(self) -> str:
        """Triton joins only requests whose inputs have equal shapes, but does not look at their states."""
        for _, spec, _ in self.engine.state() if self.keeps_state else ():
            if len(spec.shape) == 1:
                return f"the state {spec.name!r} has no axis but the batch, and Triton needs one"
            if varying := [size for size in spec.shape[1:] if isinstance(size, str)]:
                return f"the state {spec.name!r} has the size `{varying[0]}`, which may differ between sequences"
        return ""


def batch_dimension(engine: Deliverable) -> str | None:
    return None if _why_no_batch(engine) else str(engine.inputs[0].shape[0])


def _why_no_batch(engine: Deliverable) -> str:
    """Triton's batch is the first axis of every tensor and of nothing else, and takes every size from 1."""
    profile, tensors = engine.manifest.profile, engine.inputs + engine.engine_outputs
    if not engine.inputs:
        return "it has no inputs"
    name = str(tensors[0].shape[0]) if tensors[0].shape else ""
    dim = profile.dims.get(name)
    if dim is None:
        return f"it has no batch dimension, since {_shown(tensors[0])} does not start with one of `dims`"
    if other := next((spec for spec in tensors if spec.shape[:1] != (name,)), None):
        return f"it has no batch dimension, since {_shown(other)} does not start with `{name}`"
    if dim.min > 1 or dim.step > 1:
        return f"a batch may have any size from 1, and `{name}` starts at {dim.min} in steps of {dim.step}"
    if engine.shape_inputs:
        return f"the values of {engine.shape_inputs[0]!r} become sizes"
    if name in profile.region.ranges:
        return f"requests that meet the `constraints` on `{name}` could break them once they are joined"
    if other := next((spec for spec in engine.inputs if any(name in names_in(s) for s in spec.shape[1:])), None):
        return f"{_shown(other)} has the batch dimension `{name}` on a later axis too"
    return ""


def _shown(spec: TensorSpec) -> str:
    return f"{spec.name!r} [{', '.join(map(str, spec.shape))}]"


def first_shape(engine: Deliverable, spec: TensorSpec) -> tuple[int, ...]:
    """Of a state's first value."""
    return spec.shape_at(engine.manifest.profile.corner("min"))


def sized_by_first_call(engine: Deliverable) -> list[str]:
    """The dimensions that the state shares with other inputs."""
    state, others = set[str](), set[str]()
    fed = {pair.input for pair in engine.manifest.state}
    for spec in engine.inputs:
        (state if spec.name in fed else others).update(*map(names_in, spec.shape))
    return [name for name, dim in engine.manifest.profile.dims.items() if name in state & others and dim.min < dim.max]


def why_clients_keep_state(engine: Deliverable) -> str:
    """Triton's first values have one shape, whatever the first request. A batch of 1 suits it, and little else."""
    smallest = engine.manifest.profile.corner("min")
    if sized := [name for name in sized_by_first_call(engine) if smallest[name] != 1]:
        return f"its shape follows `{sized[0]}` in the first call"
    for _, spec, _ in engine.state():
        if spec.name in engine.shape_inputs:
            return f"the values of {spec.name!r} become sizes"
        if not spec.shape or 0 in first_shape(engine, spec):
            return f"{spec.name!r} starts with the shape {list(first_shape(engine, spec))}"
    return ""
