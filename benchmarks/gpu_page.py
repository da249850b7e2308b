"""Writes the tables of docs/backends.md from gpu_runs.json, the runs of gpu_qualify.py that are on record."""

import argparse
import json
import sys
from pathlib import Path

import gpu_results as results
from gpu_cases import BENCHMARKS, EXPORTERS, OPEN_QUESTIONS, PROJECT

RUNS = BENCHMARKS / "gpu_runs.json"
PAGE = PROJECT / "docs/backends.md"
_START, _END = "<!-- Written by benchmarks/gpu_page.py. -->\n", "<!-- End of what it writes. -->"
_RUNNERS = ("fp16", "int8", *EXPORTERS, "PyTorch")


def page_with(page, runs):
    before, _, rest = page.partition(_START)
    return f"{before}{_START}\n{render(runs)}\n\n{rest[rest.index(_END) :]}"


def render(runs):
    if any(run["stand_in"] or run["machine"]["gpu"] == results.STAND_IN for run in runs):
        raise ValueError("a run on the stand-in says nothing of a GPU, and cannot be recorded")
    if runs:
        return "\n\n".join(block for run in runs for block in _blocks(run))
    lead = (
        "No run of `make test-gpu` on a GPU is on record. So there are no latencies, and these targets are not judged:"
    )
    return "\n\n".join([lead, "\n".join(f"- {target}" for target in results.TARGETS.values())])


def _blocks(run):
    machine, cases = run["machine"], run["engines"] | run["tests"]
    yield f"### {machine['runtime']} on {machine['gpu']}"
    yield (
        f"On {run['date']}, with PyTorch {machine['torch']} and {run['jobs']} jobs, in {run['seconds']} s. "
        f"Engines: {results.counts(run['engines'].values()) or 'none'}. "
        f"Files of tests: {results.counts(run['tests'].values()) or 'none'}."
    )
    rows = [
        (f"`{name}`", OPEN_QUESTIONS.get(name, ""), found["status"], found["summary"])
        for name, found in cases.items()
        if name in OPEN_QUESTIONS or found["status"] != "passed"
    ]
    if rows:
        yield _table(("case", "open question", "result", ""), rows)
    if run["latency"]:
        yield "Milliseconds a call; in brackets, as a CUDA graph."
        rows = [
            (name, timing["batch"], *(_time(runner, timing["runners"].get(runner)) for runner in _RUNNERS))
            for name, timing in run["latency"].items()
        ]
        yield _table(("model", "batch", *_RUNNERS), rows)
        verdicts = results.judge_targets(run).items()
        yield _table(("target", ""), [(results.TARGETS[key], results.target_summary(found)) for key, found in verdicts])


def _time(runner, figures):
    if figures is None:
        return ""
    if not results.is_sound(runner, figures):
        return "wrong" if "ms" in figures else "not timed"
    return f"{figures['ms']:.3f}" + (f" ({figures['graph_ms']:.3f})" if "graph_ms" in figures else "")


def _table(head, rows):
    lines = [" | ".join(" ".join(str(cell).split()).replace("|", "/") for cell in row) for row in (head, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---" * len(head) + "|", *(f"| {line} |" for line in lines[1:])])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=Path, help="a run's results, which replace those of the same GPU and release")
    record, runs = parser.parse_args(arguments).record, json.loads(RUNS.read_bytes())
    try:
        if record:
            runs.append(json.loads(record.read_bytes()))
        runs = list({(run["machine"]["gpu"], run["machine"]["runtime"]): run for run in runs}.values())
        page = page_with(PAGE.read_text("utf-8"), runs)
    except (KeyError, TypeError, json.JSONDecodeError):
        sys.exit(f"error: {record or RUNS} does not hold results of gpu_qualify.py")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    results.save(runs, RUNS)
    PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
