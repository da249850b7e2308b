"""The command line: arguments and exit codes. Everything else is imported by the command that needs it."""

import gc
import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar, cast

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from .pipeline.config import Precision
    from .pipeline.report.publish import Publisher
    from .pipeline.report.result import Command

_Value = TypeVar("_Value")

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,  # rich's help takes longer to import than all the rest of `--help`
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit codes: 0 done; 1 not convertible, or a check failed; 2 bad input; 3 the machine lacks something.",
)

Out = Annotated[
    Path | None, Option(metavar="DIR", help="The output folder. [default: build/<name>/ beside the config]")
]
Precisions = Annotated[
    list[str] | None,
    Option("--precision", metavar="P", help="fp32, fp16, bf16, int8 or fp8, in place of the config's. Repeatable."),
]
Fp16 = Annotated[bool, Option("--fp16", help="Short for --precision fp16.")]
Int8 = Annotated[bool, Option("--int8", help="Short for --precision int8.")]
Force = Annotated[bool, Option("--force", help="Make everything again, even what is up to date.")]
Quick = Annotated[bool, Option("--quick", help="Few probes and no search, to try a config. Not for deployment.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document in place of the summary.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Write the checks as JUnit XML.")]
RequireGpu = Annotated[bool, Option("--require-gpu", help="Exit with 3 if no GPU can run the engine check.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Show every step, all that the tools print, and tracebacks.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show errors only.")]
Built = Annotated[Path, Argument(metavar="CONFIG|FOLDER", help="The model's YAML file, or its output folder.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("pth2trt", version("pth2trt"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Turn a PyTorch checkpoint into a TensorRT engine that is right at every declared size."""


@contextmanager
def _reporting(
    command: str, as_json: bool, verbose: bool, junit: Path | None = None, quiet: bool = False
) -> Iterator["Publisher"]:
    """Turns every failure into a message and an exit code."""
    from .pipeline.report.publish import Publisher
    from .pipeline.runner.failures import explain_failure

    publisher = Publisher(command, as_json, junit, verbose, quiet)
    try:
        publisher.prepare()
        yield publisher
    except (typer.Exit, BrokenPipeError):
        raise
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        raise typer.Exit(130) from None
    except Exception as error:
        failure = explain_failure(error)
        publisher.fail_before_result(failure)
        raise typer.Exit(failure.exit_code) from None


def _in_worker(publisher: "Publisher", title: str, function: Callable[[], _Value]) -> _Value:
    from .pipeline.runner.worker import Supervision, call_in_worker

    with publisher.watching(publisher.command):
        return call_in_worker(title, Supervision(publisher.echo), function)


def _precisions(words: list[str] | None, fp16: bool, int8: bool) -> tuple["Precision", ...]:
    from .pipeline.runner.api import named_precisions

    flags = [word for word, given in {"fp16": fp16, "int8": int8}.items() if given]
    return named_precisions([*(words or ()), *flags])


def _convert(
    publisher: "Publisher",
    targets: list[Path],
    out: Path | None,
    precisions: tuple["Precision", ...],
    force: bool,
    quick: bool,
    require_gpu: bool,
    jobs: int = 1,
) -> None:
    from .pipeline.runner.commands import execute_all
    from .pipeline.runner.job import Options
    from .pipeline.runner.worker import Supervision

    with publisher.watching() as progress:
        options = Options(
            out=str(out) if out else None,
            precisions=precisions,
            force=force,
            quick=quick,
            require_gpu=require_gpu,
            progress=progress,
            supervision=Supervision(publisher.echo),
        )
        results = execute_all(cast("Command", publisher.command), targets, options, jobs)
    publisher.publish(results)
    raise typer.Exit(max(result.exit_code for result in results))


# Decorators apply from the bottom up, which is the order in `--help`.
@app.command("fix", help="Rewrite the graph for TensorRT, and write it in each precision.")
@app.command("export", help="Checkpoint to ONNX, with PyTorch's outputs as the reference.")
def export_or_fix(
    context: typer.Context,
    target: Annotated[Path, Argument(metavar="CONFIG", help="The model's YAML file.")],
    out: Out = None,
    precision: Precisions = None,
    fp16: Fp16 = False,
    int8: Int8 = False,
    force: Force = False,
    quick: Quick = False,
    as_json: Json = False,
    junit: Junit = None,
    require_gpu: RequireGpu = False,
    verbose: Verbose = False,
    quiet: Quiet = False,
) -> None:
    with _reporting(str(context.info_name), as_json, verbose, junit, quiet) as publisher:
        _convert(publisher, [target], out, _precisions(precision, fp16, int8), force, quick, require_gpu)


@app.command("verify", help="Check the files that are there. Makes nothing.")
@app.command("build", help="Build an engine for each precision, and check and mend it where there is a GPU.")
def build_or_verify(
    context: typer.Context,
    target: Built,
    out: Out = None,
    precision: Precisions = None,
    fp16: Fp16 = False,
    int8: Int8 = False,
    force: Force = False,
    quick: Quick = False,
    as_json: Json = False,
    junit: Junit = None,
    require_gpu: RequireGpu = False,
    verbose: Verbose = False,
    quiet: Quiet = False,
) -> None:
    with _reporting(str(context.info_name), as_json, verbose, junit, quiet) as publisher:
        _convert(publisher, [target], out, _precisions(precision, fp16, int8), force, quick, require_gpu)


@app.command()
def run(
    targets: Annotated[list[Path], Argument(metavar="CONFIG...", help="One YAML file for each model.")],
    out: Out = None,
    precision: Precisions = None,
    fp16: Fp16 = False,
    int8: Int8 = False,
    force: Force = False,
    quick: Quick = False,
    as_json: Json = False,
    junit: Junit = None,
    require_gpu: RequireGpu = False,
    jobs: Annotated[int, Option("--jobs", "-j", min=1, metavar="N", help="Convert this many models at once.")] = 1,
    verbose: Verbose = False,
    quiet: Quiet = False,
) -> None:
    """Export, fix, build and verify.

    With several configs it goes on after a failure and exits with the worst code, and --out gets a folder for each.
    """
    with _reporting("run", as_json, verbose, junit, quiet) as publisher:
        _convert(publisher, targets, out, _precisions(precision, fp16, int8), force, quick, require_gpu, jobs)


@app.command()
def init(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="FILE.py:NAME, package.module:NAME, a model file, hf:ID or timm:NAME.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The config to write.")] = Path("model.yaml"),
    weights: Annotated[str | None, Option(metavar="FILE", help="The checkpoint.")] = None,
    shape: Annotated[list[str] | None, Option(metavar="[NAME=]1x3x224x224", help="An input. Repeatable.")] = None,
    arg: Annotated[list[str] | None, Option(metavar="VALUE", help="For the factory, in order. Repeatable.")] = None,
    kwarg: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="For the factory. Repeatable.")] = None,
    example: Annotated[
        str | None, Option(metavar="FILE.py:NAME", help="Your own inference, NAME(model), whose calls are recorded.")
    ] = None,
    module: Annotated[
        list[str] | None, Option(metavar="PATH", help="A part, which gets the config PATH.yaml. Repeatable.")
    ] = None,
    trust: Annotated[bool, Option("--trust", help="Let a pickled model run its code.")] = False,
    force: Annotated[bool, Option("--force", help="Replace the config if it exists.")] = False,
    verbose: Verbose = False,
) -> None:
    """Write a commented config for a model."""
    with _reporting("init", as_json=False, verbose=verbose) as publisher:
        from .pipeline.tools.init import write_config

        write = partial(
            write_config,
            source,
            output,
            weights=weights,
            shapes=shape or (),
            args=arg or (),
            kwargs=kwarg or (),
            example=example,
            modules=module or (),
            trust=trust,
            force=force,
        )
        written = _in_worker(publisher, "loading the model", write)
        publisher.warn(written.warnings)
        files, whose = [str(file) for file in written.configs], "its" if len(written.configs) == 1 else "their"
        print(f"wrote {', '.join(files)}; check {whose} sizes, then: pth2trt run {' '.join(files)}")


@app.command()
def doctor(
    model: Annotated[
        Path | None, Option(metavar="CONFIG|FOLDER", help="Name only the TensorRT faults that this model meets.")
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Show versions, backend and GPU, and what is wrong with them."""
    with _reporting("doctor", as_json, verbose) as publisher:
        from .pipeline.runner.commands import find_output
        from .pipeline.tools.doctor import doctor

        folder = find_output(model, None)[1] if model else None
        found = _in_worker(publisher, "loading TensorRT", partial(doctor, folder))
        print(json.dumps(asdict(found), indent=1) if as_json else found.text())
        raise typer.Exit(found.exit_code)


@app.command()
def explain(
    name: Annotated[
        str | None, Argument(metavar="[RULE]", help="A rule or lowering. All are listed without it.")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Include this config's own rules.")] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """List the rules, or describe one."""
    with _reporting("explain", as_json, verbose):
        from .pipeline.tools.explain import explain, render

        entries = explain(name, config)
        print(json.dumps([asdict(entry) for entry in entries], indent=1) if as_json else render(entries))


@app.command()
def bench(
    target: Built,
    out: Out = None,
    precision: Precisions = None,
    fp16: Fp16 = False,
    int8: Int8 = False,
    seconds: Annotated[float, Option(min=0.01, metavar="S", help="How long to time each size.")] = 1.0,
    layers: Annotated[bool, Option("--layers", help="Also time each layer, by source line.")] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Time the engines at min, opt and max. Given the config, it times PyTorch too."""
    with _reporting("bench", as_json, verbose) as publisher:
        from .pipeline.runner.commands import find_output
        from .pipeline.tools.bench import bench

        precisions = _precisions(precision, fp16, int8)
        config, folder = find_output(target, out)
        times = _in_worker(publisher, "the benchmark", partial(bench, folder, precisions, seconds, layers, config))
        print(json.dumps(asdict(times), indent=1) if as_json else times.text())


@app.command()
def package(
    target: Built,
    cpp: Annotated[bool, Option("--cpp", help="A CMake project with a typed header.")] = False,
    triton: Annotated[bool, Option("--triton", help="A Triton model repository.")] = False,
    to: Annotated[Path | None, Option(metavar="DIR", help="[default: cpp/ or triton/ in the output folder]")] = None,
    out: Out = None,
    precision: Annotated[str | None, Option(metavar="P", help="Which engine, where there are several.")] = None,
    fp16: Fp16 = False,
    int8: Int8 = False,
    force: Annotated[bool, Option("--force", help="Replace files that are there and differ.")] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Lay an engine out for C++ or for Triton."""
    with _reporting("package", as_json, verbose) as publisher:
        from .pipeline.errors import InputError
        from .pipeline.runner.commands import find_output
        from .pipeline.tools.package import package

        precisions = _precisions([precision] if precision else None, fp16, int8)
        if cpp == triton or len(precisions) > 1:
            raise InputError("give one of --cpp and --triton, and at most one precision")
        config, folder = find_output(target, out)
        destination = to or folder / ("cpp" if cpp else "triton")
        made = package(folder, destination, "cpp" if cpp else "triton", next(iter(precisions), None), force, config)
        publisher.warn(made.warnings)
        listing = "\n".join(str(destination / file) for file in made.files)
        print(json.dumps({"folder": str(destination), **asdict(made)}, indent=1) if as_json else listing)


def _terminate(number: int, _: object) -> None:
    sys.exit(128 + number)


def main() -> None:
    gc.set_threshold(50_000)  # this process makes little garbage, and an unchanged run is mostly imports
    # A cancelled CI job unwinds as Ctrl-C does.
    signal.signal(signal.SIGTERM, _terminate)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="pth2trt")


if __name__ == "__main__":
    main()
