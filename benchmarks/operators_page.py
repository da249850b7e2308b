"""Writes docs/operators.md."""

import textwrap
from collections import defaultdict

_FAMILIES = ("nn.functional", "linalg", "fft", "special", "masked")
_INTRODUCTION = """\
# Operators

{converted} of the {total} operators in PyTorch {version}'s own catalogue (OpInfo) convert, which is {share:.0%}.
{refused} are refused, and {wrong} give a wrong result or crash.

Each operator is a model of its own, at the static shapes of its float32 sample with the most arguments. It converts
when TensorRT-RTX builds its engine, and ONNX Runtime, on the graph that the builder was given, matches PyTorch on the
sample and on a scaled copy of it. No engine was run (2 x86-64 cores, no GPU). Operators that are random, sparse or
uninitialised, or whose inputs or outputs are complex, are not counted. Complex values inside a model convert, and so do
all of `torch.fft`, `stft` and `istft`: see `pth2trt explain complex-pairs`. `svd` converts here because the
signs of its vectors agree with PyTorch's on this sample. In general they
[need not](numeric.md#signs-of-singular-vectors).

```sh
python benchmarks/operators.py --all       # or names, or --failing; --pick N takes other samples
python benchmarks/operators.py --docs      # writes this page
```
"""


def _family(name: str) -> tuple[str, str]:
    prefix = next((family for family in _FAMILIES if name.startswith(f"{family}.")), None)
    return (f"torch.{prefix}", name[len(prefix) + 1 :]) if prefix else ("torch", name)


def render(results: dict[str, list[str]], version: str) -> str:
    judged = {name: result for name, result in sorted(results.items()) if result[0] != "no sample"}
    failed = {name: result for name, result in judged.items() if result[0] != "ok"}
    refused = sum(verdict == "refused" for verdict, _ in failed.values())
    converted = len(judged) - len(failed)
    counts = {"converted": converted, "total": len(judged), "refused": refused, "wrong": len(failed) - refused}
    lines = [_INTRODUCTION.format(version=version, share=converted / len(judged), **counts)]
    lines += ["## Not converted", "", "| operator | result | message |", "|---|---|---|"]
    lines += [f"| `{name}` | {verdict} | {why.replace('|', '/')} |" for name, (verdict, why) in failed.items()]
    families = defaultdict(list)
    for family, short in map(_family, (name for name in judged if name not in failed)):
        families[family].append(f"`{short}`")
    lines += ["", "## Converted"]
    for family, names in sorted(families.items()):
        lines += ["", f"### {family} ({len(names)})", "", textwrap.fill(", ".join(names), 120)]
    return "\n".join(lines) + "\n"
