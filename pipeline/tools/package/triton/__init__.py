"""A model repository for Triton Inference Server."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ....config import Config
from ....config.triton_section import TritonSettings
from ....engine.trt import RTX
from ....errors import Diagnostic, InputError
from ..deliverable import Deliverable, PackageFiles
from .model_config import ModelConfig
from .serving import Serving, sized_by_first_call, why_clients_keep_state
from .versions import CONFIG, ModelFolder, sealed


def triton_repository(engine: Deliverable, config: Config | None, destination: Path, force: bool) -> PackageFiles:
    settings = config.triton if config else TritonSettings.model_validate(engine.manifest.settings.get("triton", {}))
    serving, name = Serving(engine, settings, config), engine.manifest.name
    serving.refuse_what_cannot_work()
    written, there = ModelConfig(serving), ModelFolder(destination / name)
    beside, warnings = _versions_beside(serving, written, there, force)
    if settings.dynamic_batching and serving.batch:
        from .rows import refuse_rows_that_mix  # ONNX takes long to import

        warnings += refuse_rows_that_mix(serving, serving.batch)

    text = written.text + there.policy({settings.version, *beside})
    text = text if serving.has_defaults and text == written.text else sealed(text)
    # The config comes last, so that a Triton that watches the folder finds all that it names.
    files: dict[str, bytes | Path] = {f"{settings.version}/model.plan": engine.plan, **written.files}
    files[CONFIG] = text.encode()
    unsealed = ModelConfig(replace(serving, settings=TritonSettings.model_construct())).text
    return PackageFiles(
        {f"{name}/{path}": content for path, content in files.items()},
        (*_warnings(engine), *_state_and_noise_warnings(serving), *warnings),
        replaceable=(f"{name}/{CONFIG}",) if there.is_unedited(unsealed) else (),
        otherwise="raise `triton.version`" if settings.version in there.versions else "",
    )


def _versions_beside(
    serving: Serving, written: ModelConfig, there: ModelFolder, force: bool
) -> tuple[set[int], list[Diagnostic]]:
    """The other versions that stay in service, and what the user should know of them."""
    version, others = serving.settings.version, there.served - {serving.settings.version}
    if not others:
        return others, []
    named = f"version{'s' if len(others) > 1 else ''} {', '.join(map(str, sorted(others)))}"
    # To turn dynamic batching on or off changes how the same interface is spelled.
    toggled = (serving.settings.model_copy(update={"dynamic_batching": joins}) for joins in (True, False, None))
    spellings = [ModelConfig(replace(serving, settings=each)).text for each in toggled]
    if difference := there.difference([written.text, *spellings], written.files):
        if force:
            return set(), [Diagnostic(f"Triton will no longer serve {named}: {difference}")]
        problem = f"version {version} cannot go beside {named} in {there.path}: {difference}"
        note = f"all the versions of a model share one {CONFIG}"
        advice = f"give the model another `name`, or pass --force to serve version {version} alone"
        raise InputError(Diagnostic(problem, notes=(note,), help=advice))
    if any(file.startswith("warmup/") and not (there.path / file).exists() for file in written.files):
        problem = f"Triton will warm {named} up with this engine's inputs too, and loads no version if that fails"
        return others, [Diagnostic(problem, help="if `dims` or a `range` has changed, see that they still fit")]
    return others, []


def _state_and_noise_warnings(serving: Serving) -> Iterator[Diagnostic]:
    engine = serving.engine
    listing = f"in {engine.manifest.file}"
    if serving.settings.sequence_state is None and (reason := why_clients_keep_state(engine)):
        advice = f"its clients must send each output of `state` {listing} back as the next request's input"
        yield Diagnostic(f"Triton cannot keep this engine's state, since {reason}", help=advice)
    elif serving.keeps_state and (sized := sized_by_first_call(engine)):
        yield Diagnostic(
            f"Triton starts the state at {', '.join(f'{n}=1' for n in sized)}: its clients must keep to that"
        )
    if engine.manifest.noise:
        advice = f"its clients must send each input of `noise` {listing}; or write `export: {{noise: zero}}`"
        yield Diagnostic("Triton draws no noise", help=advice)


def _warnings(engine: Deliverable) -> Iterator[Diagnostic]:
    if engine.runtime.backend == RTX:
        yield Diagnostic(
            "Triton cannot load this engine: it is for TensorRT-RTX, and Triton's backend is classic TensorRT",
            help="run `pth2trt build` on the output folder inside Triton's container, then package again",
        )
    elif engine.settings.version_compatible:
        yield Diagnostic("start Triton with --backend-config=tensorrt,version-compatible=true")
    else:
        yield Diagnostic(f"Triton's container must have exactly this runtime: {engine.runtime.summary}")
    if scalars := [repr(spec.name) for spec in engine.inputs + engine.outputs if not spec.shape]:
        message = f"Triton cannot load this engine: it takes no tensor without dimensions, such as {scalars[0]}"
        yield Diagnostic(message, help="give the tensor the shape [1] in the model")
    if engine.settings.plugins:
        yield Diagnostic("start Triton with the libraries of `build.plugins` in --backend-config=tensorrt,plugins=")
    if stepped := [name for name, dim in engine.manifest.profile.dims.items() if dim.step > 1]:
        yield Diagnostic(f"Triton knows no `step`: its clients must keep to that of {', '.join(stepped)}")
    if constraints := engine.manifest.constraints:
        yield Diagnostic(f"Triton knows no `constraints`: its clients must keep to {' and '.join(constraints)}")
