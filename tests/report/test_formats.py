"""Every form of the report, from results whose names are as awkward as a user's can be."""

import json
from pathlib import Path
from xml.etree import ElementTree

from pth2trt import Check, ConversionError, Diagnostic, InputError, Result
from pth2trt.pipeline.errors import SourceLine
from pth2trt.pipeline.report.documents import render_json, render_junit
from pth2trt.pipeline.report.github import render_annotations, render_markdown
from pth2trt.pipeline.report.terminal import render_diagnostic, render_summary

CALL = SourceLine("net.py", 48, "    return self.block(x)")
BLOCKER = Diagnostic(
    "output `a|b` is 50% off,\n::warning::at <x>\x00",
    SourceLine("timm/layers.py", 120, "y = x.view(2, -1)", "backbone.0", CALL),
    ("at batch=3",),
    "use x.shape[0]",
)
CHECKS = (
    Check("export", "fp32", "passed", "a|b <i>"),
    Check("profile", "fp16", "failed", "wrong shape", errors=(BLOCKER,)),
    Check("engine", "fp16", "not_run", "no GPU"),
)


def failed(folder=Path()):
    return Result("net,1", "run", checks=CHECKS, error=ConversionError(BLOCKER), source_folder=folder)


def test_a_diagnostic_reads_like_a_compilers():
    assert render_diagnostic(BLOCKER, "error").splitlines() == [
        "error: output `a|b` is 50% off,",
        "    | ::warning::at <x>\ufffd",
        "   --> timm/layers.py:120, in module backbone.0",
        "120 | y = x.view(2, -1)",
        "    | ^^^^^^^^^^^^^^^^^",
        "   --> called from net.py:48",
        " 48 | return self.block(x)",
        "    | ^^^^^^^^^^^^^^^^^^^^",
        "    = note: at batch=3",
        "    = help: use x.shape[0]",
    ]


def test_a_traceback_inside_a_librarys_message_is_left_out():
    message = 'worker failed.\nOriginal Traceback (most recent call last):\n  File "a.py", line 1\n    f()\nKeyError: 3'
    assert render_diagnostic(Diagnostic(message), "error") == "error: worker failed.\n  | KeyError: 3"


def test_a_check_that_did_not_run_never_reads_as_passed():
    summary = render_summary(Result("net", "run", checks=(CHECKS[0], CHECKS[2])))
    assert summary.startswith("net: done, engine check not run")
    assert summary.splitlines()[-1].split()[:3] == ["engine", "fp16", "not_run"]


def test_junit_counts_failures_skips_and_errors_that_precede_any_check():
    root = ElementTree.fromstring(render_junit([failed(), Result("other", "run", error=InputError("no file"))]))
    assert root.attrib == {"name": "pth2trt", "tests": "4", "failures": "1", "errors": "1", "skipped": "1"}
    case = root.find(".//testcase[@name='profile fp16']")
    assert (case.get("file"), case.get("line")) == ("net.py", "48")
    assert "use x.shape[0]" in case.find("failure").text


def test_json_has_the_worst_exit_code():
    document = json.loads(render_json([Result("fine", "run"), failed()]))
    assert document["exit_code"] == 1
    assert document["models"][1]["errors"][0]["where"]["caller"]["line"] == 48


def test_an_annotation_is_one_line_on_the_innermost_file_of_the_repository(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/net.py").touch()
    (line,) = render_annotations(failed(tmp_path / "models"), tmp_path)
    assert line.startswith("::error file=models/net.py,line=48,title=pth2trt%3A net%2C1::output `a|b` is 50%25 off,%0A")
    assert "\n" not in line


def test_names_stay_text_in_markdown():
    assert "| export | fp32 | ✅ passed | a\\|b &lt;i&gt; |" in render_markdown(failed())
