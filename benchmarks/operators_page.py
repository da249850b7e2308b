"""Writes docs/operators.md."""

import textwrap
from collections import Counter, defaultdict

_FAMILIES = ("nn.functional", "linalg", "fft", "special", "masked")
_INTRODUCTION = """\
# Operators

{converted} of the {total} operators in PyTorch {version}'s own catalogue (OpInfo) convert, which is {share:.0%}.
{refused} are refused, and {wrong} give a wrong result or crash.

Each operator is a model of its own, at the static shapes of its float32 sample with the most arguments. It converts
when TensorRT-RTX builds its engine, and ONNX Runtime, on the graph that the builder was given, matches PyTorch on the
sample and on a scaled copy of it. No engine was run (2 x86-64 cores, no GPU). Operators that are random, sparse or
uninitialised, or whose inputs or outputs are complex, are not counted. Complex values inside a model convert, and so do
all of `torch.fft`, `stft` and `istft`: see `pth2trt explain complex-pairs`. `svd` and `eigh` are refused
here for the [signs of their vectors](numeric.md#signs-of-singular-vectors).

```sh
python benchmarks/operators.py --all       # or names, or --failing; --pick N takes other samples
python benchmarks/operators.py --docs      # writes this page
```
"""
_SWEEP = """\
## Every argument, dynamic sizes and edge values

Of {samples:,} samples of {operators} operators, {right:,} match PyTorch, {differ} differ and {refused} are refused.
{dynamic:,} ran with dynamic axes. This judges the translations and the rules: the product's own checks are left out,
and no engine is built.

- **Samples:** every float32 sample, and two in int64. Of those that differ only in shapes and values, one is taken.
  Samples that train, or hold an empty tensor or one of 20,000 values, are left out.
- **Sizes:** in up to five samples of an operator, and all those of some, the first and last axis grow by 1 and by 3
  wherever PyTorch lets them.
- **Values:** the sample's own, then each kind of [edge value](checks.md#probes) in [0, 1] and in [-100, 100] in place
  of its floats. Its integers, masks and sorted boundaries are kept.
- **A match:** where PyTorch is finite, the fixed graph in ONNX Runtime is within 0.1% of each value, plus 0.001% of the
  largest, plus ten times PyTorch's own rounding error. Integers are equal, but for the indices of ties in an unstable
  sort.

```sh
python benchmarks/operators.py --sweep --all
```

What still differs, and what is refused beyond the table above. Most of the differences are at singular matrices, poles,
ties that rounding decides, or overflow on the way. The others are the signs of singular vectors, float64 results, and
`native_batch_norm` in training mode.

| operator | differ | refused | of | for example |
|---|---|---|---|---|"""


def _sweep(swept: dict[str, list], listed: dict) -> list[str]:
    counts = {name: Counter(*rest) for name, (_, _, *rest) in swept.items()}
    total = sum(counts.values(), Counter())
    figures = {key: total[key] for key in ("samples", "dynamic", "differ", "refused")}
    right, operators = (
        total["samples"] - total["differ"] - total["refused"],
        sum(map(bool, map(Counter.total, counts.values()))),
    )
    lines = [_SWEEP.format(right=right, operators=operators, **figures)]
    for name, (verdict, why, *_) in sorted(swept.items(), key=lambda item: (item[1][0], item[0])):
        if verdict not in ("ok", "no sample") and not (verdict == "refused" and name in listed):
            numbers = " | ".join(str(counts[name][key]) for key in ("differ", "refused", "samples"))
            lines.append(f"| `{name}` | {numbers} | {why.replace('|', '/')} |")
    return lines


def _family(name: str) -> tuple[str, str]:
    prefix = next((family for family in _FAMILIES if name.startswith(f"{family}.")), None)
    return (f"torch.{prefix}", name[len(prefix) + 1 :]) if prefix else ("torch", name)


def render(results: dict[str, list[str]], swept: dict[str, list], version: str) -> str:
    judged = {name: result for name, result in sorted(results.items()) if result[0] != "no sample"}
    failed = {name: result for name, result in judged.items() if result[0] != "ok"}
    refused = sum(verdict == "refused" for verdict, _ in failed.values())
    converted = len(judged) - len(failed)
    counts = {"converted": converted, "total": len(judged), "refused": refused, "wrong": len(failed) - refused}
    lines = [_INTRODUCTION.format(version=version, share=converted / len(judged), **counts)]
    lines += ["## Not converted", "", "| operator | result | message |", "|---|---|---|"]
    lines += [f"| `{name}` | {verdict} | {why.replace('|', '/')} |" for name, (verdict, why) in failed.items()]
    lines += ["", *_sweep(swept, failed)]
    families = defaultdict(list)
    for family, short in map(_family, (name for name in judged if name not in failed)):
        families[family].append(f"`{short}`")
    lines += ["", "## Converted"]
    for family, names in sorted(families.items()):
        lines += ["", f"### {family} ({len(names)})", "", textwrap.fill(", ".join(names), 120)]
    return "\n".join(lines) + "\n"
