"""Keeps a command from replacing or removing a file that pth2trt did not write."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..config.files import model_files
from ..errors import Diagnostic, InputError
from ..report.terminal import shown_path
from ..store.ownership import Standing
from .job import Job
from .stage import Stage

_SHOWN = 8


def refuse_to_lose_files(job: Job, stages: Sequence[Stage]) -> None:
    """Before any work: the files that these stages may write, and `<name>.failed/`, which every run clears."""
    manifest = job.manifest
    names = [name for stage in stages if job.has_model or not stage.needs_model for name in stage.may_write(manifest)]
    _refuse_to_lose_sources(job, names)
    in_the_way = _standings(job, [*names, manifest.file, manifest.report_file])
    _refuse_foreign(job, in_the_way | _standings_in_failed(job))


def refuse_foreign_report(job: Job) -> None:
    _refuse_foreign(job, _standings(job, [job.manifest.report_file]))


def make_way_for(job: Job, names: Iterable[str]) -> None:
    """Just before files of these names are replaced or removed. One may have come while the work went on."""
    standings = _standings(job, names)
    _refuse_foreign(job, standings)
    _set_aside_changed(job, standings)


def clear_failed(job: Job) -> bool:
    """Removes `<name>.failed/`, unless a file of the user's has come into it."""
    standings = _standings_in_failed(job)
    if foreign := [path for path, standing in standings.items() if standing == "foreign"]:
        job.warnings.append(
            Diagnostic(f"{job.output.failed.name}/ was left as it is, since it holds {foreign[0].name}")
        )
        return False
    _set_aside_changed(job, standings)
    job.output.forget_failed()
    return True


def _standings(job: Job, names: Iterable[str]) -> dict[Path, Standing]:
    ownership, written = job.output.ownership(job.manifest), job.before.artifacts
    standings = {job.output.path / name: ownership.of(name) for name in names}
    for path, standing in standings.items():
        artifact = written.get(path.name)
        if standing == "changed" and artifact and path.stat().st_size != artifact.bytes and _is_whole_graph(path):
            standings[path] = "foreign"
    return standings


def _standings_in_failed(job: Job) -> dict[Path, Standing]:
    return job.output.ownership_of_failed(job.manifest).of_failed_run()


def _is_whole_graph(path: Path) -> bool:
    """Damage does not make another model of a file: somebody has saved one under its name."""
    if path.suffix != ".onnx":
        return False
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

    try:
        model = onnx.load(path, load_external_data=False)
    except DecodeError:
        return False
    return bool(model.graph.output and model.opset_import)


def _refuse_to_lose_sources(job: Job, names: Iterable[str]) -> None:
    """Even a file that we wrote is the user's once the config names it."""
    config, output = job.config, job.output
    sources = {"model": model_files(config) if job.options.module is None else []}
    sources["data"] = [config.path(text) for text in config.data.files] if config.data else []
    replaced = {output.path / name for name in names}
    for key, paths in sources.items():
        for path in filter(Path.exists, paths):
            places = {path.resolve(), path.parent.resolve() / path.name}
            if places & replaced or any(place.is_relative_to(output.failed) for place in places):
                problem = f"{shown_path(path)} is read as the {key}, and pth2trt would overwrite it with its output"
                raise InputError(Diagnostic(problem, config.where(key), help=f"move it, {_elsewhere(job)}"))


def _refuse_foreign(job: Job, standings: Mapping[Path, Standing]) -> None:
    foreign = [path for path, standing in standings.items() if standing == "foreign"]
    if not foreign:
        return
    listed = ", ".join(map(shown_path, foreign[:_SHOWN]))
    more = f" and {len(foreign) - _SHOWN} more" if len(foreign) > _SHOWN else ""
    them = "them" if len(foreign) > 1 else "it"
    problem = f"pth2trt did not write {listed}{more}, and would have to replace or remove {them}"
    raise InputError(
        Diagnostic(problem, help=f"move or delete {them}{f', {_elsewhere(job)}' if job.has_model else ''}")
    )


def _elsewhere(job: Job) -> str:
    return f"choose another folder with --out, or give the config another `name` than `{job.config.name}`"


def _set_aside_changed(job: Job, standings: Mapping[Path, Standing]) -> None:
    """Most likely it is damaged, but it may have been edited."""
    for path, standing in standings.items():
        if standing == "changed":
            kept = job.output.set_aside(path)
            name, place = path.relative_to(job.output.path), kept.relative_to(job.output.path)
            job.warnings.append(Diagnostic(f"{name} was not as pth2trt had recorded it, and has been moved to {place}"))
