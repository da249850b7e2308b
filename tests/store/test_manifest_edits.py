"""A manifest that has been edited is refused by the name of the key, or does no harm."""

import copy
import json
from functools import reduce
from operator import getitem

import pytest

import pth2trt
from pth2trt.pipeline.report.documents import render_json
from pth2trt.pipeline.report.terminal import render_summary
from pth2trt.pipeline.runner import scheduler
from pth2trt.pipeline.runner.commands import execute
from pth2trt.pipeline.runner.job import Options
from pth2trt.pipeline.tools.package import package

DELETED = object()
READ_BACK = ("format", "name", "inputs", "dims", "settings", "stages")
"""The other keys are written for other programs."""


def edit(repo, document, keys, value):
    document = copy.deepcopy(document)
    parent = reduce(getitem, keys[:-1], document)
    if value is DELETED:
        del parent[keys[-1]]
    else:
        parent[keys[-1]] = value
    repo.manifest_path.write_text(json.dumps(document))


def keys_in(value, above=()):
    items = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    for key, inner in items:
        yield (*above, key)
        if key not in ("evidence", "figures", "sources", "tools"):
            yield from keys_in(inner, (*above, key))


@pytest.mark.parametrize(
    ("keys", "value", "told"),
    [
        (("stages",), DELETED, "`stages` is missing"),
        (("stages", "export"), DELETED, "`stages.export` is missing"),
        (("stages", "build.fp32", "details", "runtime"), DELETED, "`stages.build.fp32.details.runtime` is missing"),
        (
            ("stages", "export", "details", "outputs", 0, "dtype"),
            3,
            "`stages.export.details.outputs[0].dtype` is wrong",
        ),
        (("stages", "fix", "artifacts"), {}, "`stages.fix.artifacts` lacks model.fixed.onnx"),
        (("stages", "fix", "checks", 0, "status"), "fine", "`stages.fix.checks[0].status` is wrong"),
        (("inputs", 0, "shape", 1), None, "`inputs[0].shape[1]` is wrong"),
        (("dims", "batch", "max"), 64, "`dims` is not what the model was exported for"),
        (("settings", "build", "tf32"), "perhaps", "`settings.build.tf32` is wrong"),
    ],
)
def test_the_key_is_named(repo, keys, value, told):
    edit(repo, repo.manifest, keys, value)
    for command in (pth2trt.build, pth2trt.verify):
        with pytest.raises(pth2trt.InputError) as caught:
            command(repo.out)
        assert f"model.manifest.json is damaged: {told}" in str(caught.value)


def test_no_edit_of_one_key_is_unexpected(repo, monkeypatch, tmp_path):
    def stop(*_):
        raise pth2trt.InputError("a stage would run")

    monkeypatch.setattr(scheduler, "_run", stop)
    document, refused, unexpected = repo.manifest, 0, []
    for keys in keys_in({key: document[key] for key in READ_BACK}):
        for value in (DELETED, None, "text", {}):
            edit(repo, document, keys, value)
            (repo.out / "model.report.html").unlink(missing_ok=True)  # so that it is drawn from the edited manifest
            try:
                package(repo.out, tmp_path / "triton", "triton", force=True)
            except pth2trt.Pth2trtError:
                refused += 1
            result = execute("build", repo.out, Options())
            if "this may be a bug" in render_summary(result) + render_json([result]):
                unexpected.append((keys, value, result.errors[0].message))
    assert not unexpected and refused > 100


def test_files_that_macos_leaves_are_passed_over(repo, tmp_path):
    (repo.out / "model.failed").mkdir()
    names = [*repo.files(), "model.failed"]
    for path in (*(repo.out / f"._{name}" for name in names), repo.out / "model.failed/.DS_Store"):
        path.write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X")
    assert {step.action for step in pth2trt.build(repo.out).steps} == {"up to date"}
    assert package(repo.out, tmp_path / "triton", "triton").files
