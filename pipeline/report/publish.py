"""Sends results where the command line asked for them."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO, cast

from ..errors import Diagnostic, InputError, Pth2trtError
from ..progress import listening
from . import github
from .documents import render_json, render_junit
from .facts import printable
from .live import is_terminal, showing_progress
from .result import Command, Result
from .terminal import render_diagnostic, render_summary

_MOST_WARNINGS = 20


@dataclass(frozen=True)
class Publisher:
    command: str = ""
    json: bool = False
    junit: Path | None = None
    verbose: bool = False
    quiet: bool = False

    def prepare(self) -> None:
        """An earlier run's report must not stand for this one, and a bad path should not wait an hour to be told."""
        if self.junit:
            try:
                if not _may_replace(self.junit):
                    problem = f"--junit: {self.junit} is no JUnit report, and would be overwritten"
                    raise InputError(Diagnostic(problem, help="move or delete it, or name another file"))
                self.junit.parent.mkdir(parents=True, exist_ok=True)
                self.junit.write_bytes(b"")
            except OSError as error:
                raise InputError(f"--junit: cannot write {self.junit}: {error.strerror}") from error

    @contextmanager
    def watching(self, activity_of: str = "") -> Iterator[Callable[[str, str, str], None]]:
        """Shows progress meanwhile. Notes that no stage claims are shown under `activity_of`."""
        with showing_progress(self.verbose) as display:
            progress = (lambda *_: None) if self.quiet else display
            with listening(lambda activity: progress("", activity_of, activity)):
                yield progress

    def echo(self, line: str) -> None:
        """Takes each line that a worker prints."""
        if self.verbose:
            print(f"| {printable(line)}", file=sys.stderr)

    def fail_before_result(self, error: Pth2trtError) -> None:
        """Even then, a program that asked for JSON or JUnit gets it."""
        self.fail(error)
        results = [Result("", cast(Command, self.command), error=error)]
        if self.junit:
            with suppress(OSError):
                if _may_replace(self.junit):
                    self.junit.write_bytes(render_junit(results))
        if self.json:
            print(render_json(results))

    def publish(self, results: Sequence[Result]) -> None:
        for result in results:
            if len(results) > 1 and (result.error or (result.warnings and not self.quiet)):
                print(f"{result.name}:", file=sys.stderr)
            self.warn(result.warnings)
            if result.error:
                self.fail(result.error)
        if self.junit:
            self.junit.write_bytes(render_junit(results))
        if os.environ.get("GITHUB_ACTIONS") == "true":
            _tell_github(results)
        if self.json:
            print(render_json(results))
        elif not self.quiet:
            # After bad input there is nothing to sum up, unless it is one model of several.
            shown = [result for result in results if result.checks or len(results) > 1 or result.exit_code == 1]
            if shown:
                print("\n\n".join(render_summary(result, _has_colour(sys.stdout)) for result in shown))

    def warn(self, warnings: Sequence[Diagnostic]) -> None:
        if not self.quiet:
            hidden = 0 if self.verbose else max(0, len(warnings) - _MOST_WARNINGS)
            more = [Diagnostic(f"{hidden} more warnings; -v shows them")] if hidden else []
            _print([*warnings[: len(warnings) - hidden], *more], "warning")

    def fail(self, error: Pth2trtError) -> None:
        if self.verbose:
            print("".join(traceback.format_exception(error)), file=sys.stderr)
        _print(error.diagnostics, "error")


def _may_replace(junit: Path) -> bool:
    """A slip such as `run --junit a.yaml b.yaml` must not cost a config."""
    if not junit.is_file():
        return True
    with junit.open("rb") as stream:
        head = stream.read(4096)
    return not head.strip() or b"<testsuite" in head


def _print(diagnostics: Iterable[Diagnostic], level: str) -> None:
    for diagnostic in diagnostics:
        print(render_diagnostic(diagnostic, level, _has_colour(sys.stderr)), file=sys.stderr)


def _has_colour(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def _tell_github(results: Sequence[Result]) -> None:
    # The runner reads its commands from stderr too, and stdout may be holding JSON.
    for result in results:
        for line in github.render_annotations(result, Path(os.environ.get("GITHUB_WORKSPACE", "."))):
            print(line, file=sys.stderr)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(summary, "a", encoding="utf-8") as stream:
                stream.writelines(map(github.render_markdown, results))
        except OSError as error:
            _print([Diagnostic(f"cannot write the job summary: {error.strerror}")], "warning")
