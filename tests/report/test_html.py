"""The HTML report, in a real browser."""

import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import pth2trt
from pth2trt import ConversionError, Diagnostic
from pth2trt.pipeline.report.html import render_html

OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
BAR_COLOUR = (0x2F, 0x6F, 0xD0)
MARKUP = "</title><img src=x><script>document.body.remove()</script>"


@pytest.fixture
def browse(program, tmp_path):
    def run(page, action):
        options = ["--headless", *OFFLINE.split(), "--disable-sync", f"--user-data-dir={tmp_path / 'browser'}"]
        options += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        command = [program("chromium", "chromium-browser", "google-chrome"), *options, "--window-size=1100,2000"]
        return subprocess.run([*command, action, page.as_uri()], capture_output=True, text=True, check=True).stdout

    return run


@pytest.fixture(scope="module")
def result(converted_once, tmp_path_factory):
    repo = converted_once.copy(tmp_path_factory.mktemp("html") / "repo")
    return pth2trt.build(repo.out, precision=["fp32", "fp16"])


def test_the_page_alone_shows_checks_rules_engines_and_a_plot(result, browse, tmp_path):
    page = tmp_path / "alone.html"
    page.write_bytes((result.folder / "model.report.html").read_bytes())
    text = page.read_text()
    for part in ("profile", "not run", "shifted[..., 1:] = features[..., :-1]", "model.fp16.engine", "<svg"):
        assert part in text
    assert "src=" not in text and "href=" not in text

    browse(page, f"--screenshot={tmp_path / 'page.png'}")
    is_bar = (np.asarray(Image.open(tmp_path / "page.png").convert("RGB")) == BAR_COLOUR).all(axis=2)
    # The bars of the engines' table are a line high; those of the plot stand far taller.
    assert is_bar.sum(axis=0).max() > 80


def test_names_stay_text(result, browse, tmp_path):
    checks = tuple(replace(check, summary=MARKUP) for check in result.checks)
    page = tmp_path / "names.html"
    page.write_text(render_html(replace(result, name=MARKUP, checks=checks, error=ConversionError(Diagnostic(MARKUP)))))
    document = browse(page, "--dump-dom")
    assert "<img" not in document and "<script" not in document
    assert document.count("&lt;img src=x&gt;") == len(checks) + 3
