"""One HTML page that needs no other file, no network and no script."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import Diagnostic, SourceLine, source_line_from
from . import facts
from .result import Result
from .terminal import render_diagnostic

_PLOT_WIDTH, _PLOT_HEIGHT, _LEFT, _BELOW, _ABOVE = 900, 220, 56, 26, 10
_WORST_LAYERS = 5
_LINES_SHOWN = 4


class _Markup(str):
    """Text that is already HTML. Any other is escaped on its way into a tag."""


def _tag(name: str, *content: object, **attributes: object) -> _Markup:
    listed = "".join(f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items())
    inner = "".join(c if isinstance(c, _Markup) else html.escape(facts.printable(str(c))) for c in content)
    return _Markup(f"<{name}{listed}>{inner}</{name}>")


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> _Markup:
    body = [_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows]
    table = _tag("table", _tag("thead", _tag("tr", *(_tag("th", head) for head in heads))), _tag("tbody", *body))
    return _tag("div", table, class_="wide") if body else _Markup("")


def _section(title: str, *content: _Markup) -> _Markup:
    anchor = title.split()[0].lower()
    return _tag("section", _tag("h2", title), *content, id=anchor) if any(content) else _Markup("")


def render_html(result: Result) -> str:
    checks = [(c.name, c.precision, _badge(c.status.replace("_", " "), c.status), c.summary) for c in result.checks]
    versions = ", ".join(f"{tool} {version}" for tool, version in result.manifest.get("versions", {}).items())
    body = _tag(
        "main",
        _tag("h1", result.name, " ", _badge(facts.verdict(result), facts.status(result))),
        _section("Errors", *_diagnostics(result.errors, "error")),
        _section("Checks", _table(("check", "precision", "status", "measured"), checks)),
        _section("Warnings", *_diagnostics(result.warnings, "warning")),
        _section("Engines", *_engines(result)),
        _section("Stand-ins", _table(("name", "kind", "detail"), facts.stand_ins(result))),
        _section("Rules that fired", _rules(result)),
        _section("Layers: error against fp32", *_layers(result)),
        _section("Inputs and outputs", *_tensors(result.manifest)),
        _section("State and noise", _table(("input", "form", "values"), facts.state_and_noise(result))),
        _tag("footer", versions),
    )
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"{_tag('title', f'{result.name}: pth2trt report')}\n<style>\n{style}</style></head>\n"
        f"<body>{body}</body></html>\n"
    )


def _badge(text: str, status: str) -> _Markup:
    return _tag("span", text, class_=f"badge {status}")


def _diagnostics(diagnostics: Iterable[Diagnostic], level: str) -> list[_Markup]:
    return [_tag("pre", render_diagnostic(diagnostic, level), class_=level) for diagnostic in diagnostics]


def _engines(result: Result) -> Iterator[_Markup]:
    engines = list(facts.built_engines(result))
    if not engines:
        return
    largest, most = max(e.bytes for e in engines), max(e.kernels or 1 for e in engines)
    rows = [
        (
            engine.precision,
            _tag("code", engine.file),
            _bar(engine.bytes / largest, facts.size_text(engine.bytes)),
            _bar(engine.kernels / most, str(engine.kernels)) if engine.kernels else "not given",
            facts.size_text(engine.activation_bytes) if engine.activation_bytes else "not given",
        )
        for engine in engines
    ]
    yield _table(("precision", "file", "size", "kernels after fusion", "activations"), rows)
    runtimes = "; ".join(dict.fromkeys(engine.runtime for engine in engines))
    yield _tag("p", f"For {runtimes}. A count of kernels is not a latency.")
    yield from (_tag("p", f"{engine.file} is {cure}.") for engine in engines for cure in engine.cures)


def _bar(share: float, label: str) -> _Markup:
    return _tag("span", _tag("span", class_="bar", style=f"width:{share * 8:.2f}em"), label, class_="figure")


def _rules(result: Result) -> _Markup:
    lowerings = [
        (_tag("code", name), "", "while exporting") for name in facts.details(result, "export").get("lowerings", ())
    ]
    rules = [(_tag("code", rule.name), rule.count, _lines(rule.lines)) for rule in facts.fired_rules(result)]
    return _table(("rule", "times", "source"), [*lowerings, *rules])


def _lines(lines: Sequence[SourceLine]) -> _Markup:
    shown = [_tag("div", _tag("b", line), " ", _tag("code", line.text)) for line in lines]
    rest = shown[_LINES_SHOWN:]
    more = [_tag("details", _tag("summary", f"{len(rest)} more"), *rest)] if rest else []
    return _tag("div", *shown[:_LINES_SHOWN], *more)


def _layers(result: Result) -> Iterator[_Markup]:
    for precision in facts.precisions(result, "precision"):
        details = facts.details(result, "precision", precision)
        if layers := details.get("layers"):
            worst = sorted(layers, key=lambda layer: -_error(layer))[:_WORST_LAYERS]
            rows = [(x["name"], x["op"], x["precision"], f"{_error(x):.2g}", _source(x)) for x in worst]
            legend = _tag("span", f"■ in {precision}", class_="low"), " ", _tag("span", "■ kept higher", class_="kept")
            yield _tag("h3", precision, " ", _tag("small", *legend))
            yield _plot(layers, precision)
            yield _table(("largest errors", "operator", "runs in", "error", "source"), rows)
        if pinned := details.get("pinned"):
            yield _tag("p", f"These config lines pin the choice of layers at {precision}:")
            yield _tag("pre", "\n".join(pinned))


def _error(layer: dict[str, Any]) -> float:
    error = float(layer["error"] or 0)
    return math.inf if math.isnan(error) else error


def _source(layer: dict[str, Any]) -> _Markup:
    return _lines([source_line_from(layer["source"])] if layer["source"] else [])


def _plot(layers: Sequence[dict[str, Any]], precision: str) -> _Markup:
    """Bars in the order of the graph, on a scale of decades."""
    finite = [error for error in map(_error, layers) if 0 < error < math.inf] or [1.0]
    top = math.floor(math.log10(max(finite))) + 1
    bottom = max(min(math.floor(math.log10(min(finite))), top - 2), top - 7)
    base, span = _PLOT_HEIGHT - _BELOW, _PLOT_HEIGHT - _BELOW - _ABOVE

    def height(error: float) -> float:
        return span * min(max((math.log10(error) - bottom) / (top - bottom), 0.0), 1.0) if error > 0 else 0.0

    marks = []
    for decade in range(bottom, top + 1):
        y = round(base - height(10.0**decade), 1)
        marks += [_tag("line", x1=_LEFT, x2=_PLOT_WIDTH, y1=y, y2=y), _tag("text", f"1e{decade}", x=8, y=y + 4)]
    pitch = min((_PLOT_WIDTH - _LEFT) / len(layers), 60)
    for index, layer in enumerate(layers):
        tall = max(height(_error(layer)), 1.5)
        place = f" at {source_line_from(layer['source'])}" if layer["source"] else ""
        tip = _tag("title", f"{layer['name']} ({layer['op']}, {layer['precision']}){place}: {_error(layer):.2g}")
        box = {"x": _LEFT + index * pitch, "y": base - tall, "width": pitch * 0.85, "height": tall}
        kind = "low" if layer["precision"] == precision else "kept"
        marks.append(_tag("rect", tip, class_=kind, **{key: f"{value:.2f}" for key, value in box.items()}))
    marks.append(_tag("text", f"{len(layers)} layers, from input to output", x=_LEFT, y=_PLOT_HEIGHT - 6))
    title = _tag("title", f"Relative error by layer at {precision}")
    return _tag("svg", title, *marks, viewBox=f"0 0 {_PLOT_WIDTH} {_PLOT_HEIGHT}", role="img")


def _tensors(manifest: dict[str, Any]) -> Iterator[_Markup]:
    tensors = [
        (side[:-1], _tag("code", t["name"]), t["dtype"], facts.shape_text(t["shape"]))
        for side in ("inputs", "outputs")
        for t in manifest.get(side, ())
    ]
    yield _table(("side", "name", "type", "shape"), tensors)
    dims = [(name, *dim.values()) for name, dim in (manifest.get("dims", {}) | manifest.get("added_dims", {})).items()]
    yield _table(("dimension", "min", "opt", "max", "step"), dims)
