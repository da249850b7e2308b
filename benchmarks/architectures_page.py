"""Writes docs/architectures.md."""

import statistics
from collections.abc import Mapping, Sequence

ROUTES = ("pth2trt", "dynamo", "torchscript")
LEFT_OUT = "left out"
_HEADINGS = "pth2trt | default exporter | TorchScript exporter"
_INTRODUCTION = """\
# Architectures

Families of timm {timm} and model types of transformers {transformers}, unmodified, on PyTorch {torch}.

| library | tried | {headings} | either exporter |
|---|---|---|---|---|---|
{totals}

An architecture converts when TensorRT-RTX builds its fp32 engine, and ONNX Runtime, on the graph that the builder was
given, is within 0.1% of PyTorch (plus 0.01% of the largest value) at the corners of the declared sizes and at four
seeded sizes. The exporters get the same dynamic axes, and no other help. No engine was run (2 x86-64 cores, no GPU).

- **timm:** a small member of each family, at full depth. **transformers:** `AutoModel`, shrunk to two layers of
  width 32. The weights are random.
- The batch is dynamic, and so are the length of text or sound, and the sides of an image where PyTorch takes others.
- {untried} of the {listed} that the libraries list were not run. {left_out} were left out, since they do not
  shrink to 40 million parameters, take no plain text, image or sound, or fail in PyTorch itself.
- `no answer` is a crash, or more than 300 CPU seconds.
- In one warm process, pth2trt's median is {median:.0f} CPU seconds, and its slowest answer took {longest}.

```sh
python benchmarks/architectures.py --every 4     # or names, such as timm/resnet; --again, --failing
python benchmarks/architectures.py --docs        # writes this page
```
"""

Row = Mapping[str, Sequence]
"""For each route, its verdict, the reason and the CPU seconds."""


def render(results: Mapping[str, Row], catalogue: Mapping[str, Sequence[str]], versions: Mapping[str, str]) -> str:
    left_out = [name for name, row in results.items() if row["pth2trt"][0] == LEFT_OUT]
    tried = {name: row for name, row in sorted(results.items()) if name not in left_out and len(row) == len(ROUTES)}
    libraries = {
        library: {name.partition("/")[2]: row for name, row in tried.items() if name.startswith(f"{library}/")}
        for library in catalogue
    }
    listed, seconds = sum(map(len, catalogue.values())), [row["pth2trt"][2] for row in tried.values()]
    counts = {"listed": listed, "left_out": len(left_out), "untried": listed - len(left_out) - len(tried)}
    times = {"median": statistics.median(seconds), "longest": max(seconds)}
    totals = "\n".join(_total(library, list(rows.values())) for library, rows in libraries.items())
    lines = [_INTRODUCTION.format(totals=totals, headings=_HEADINGS, **versions, **counts, **times)]
    for library, rows in libraries.items():
        lines += [f"## {library}", "", f"| | {_HEADINGS} |", "|---|---|---|---|"]
        lines += [*(_line(name, row) for name, row in rows.items()), ""]
    return "\n".join(lines)


def _total(library: str, rows: Sequence[Row]) -> str:
    counts = [sum(row[route][0] == "ok" for row in rows) for route in ROUTES]
    either = sum("ok" in (row["dynamo"][0], row["torchscript"][0]) for row in rows)
    return f"| {' | '.join(map(str, [library, len(rows), *counts, either]))} |"


def _line(name: str, row: Row) -> str:
    verdict, reason, _ = row["pth2trt"]
    ours = f"{verdict}: {reason.replace('|', '/')}" if verdict in ("refused", "WRONG") else verdict
    return f"| {name} | {ours} | {row['dynamo'][0]} | {row['torchscript'][0]} |"
