"""The cache sees all that the user's code imports and reads, by content, wherever the checkout lies."""

import os
import shutil
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from pth2trt.pipeline.runner.worker import Role, Supervision, Worker
from pth2trt.pipeline.store.dependencies import UNKNOWN, Dependencies
from pth2trt.pipeline.store.digests import Digests
from support.watched import import_net

NET = """
import glob, os, sys, tempfile
from safetensors import safe_open

sys.path.append(os.path.abspath("../common"))
import installed_layers, shared_layers
from blocks import deep

with open("settings.txt") as settings, open("log.txt", "a") as log, tempfile.NamedTemporaryFile() as scratch:
    log.write(settings.read() + open(scratch.name).read())
safe_open("".join(["head", ".safe", "tensors"]), "np")
has_override = os.path.exists("override.txt")
parts = glob.glob("parts/*")
VALUE = deep.WIDTH
"""
FILES = {
    "model/net.py": NET,
    "model/blocks/__init__.py": "",
    "model/blocks/deep.py": "WIDTH = 1",
    "model/unused.py": "",
    "model/settings.txt": "a",
    "model/parts/0": "",
    "common/shared_layers.py": "",
    "site-packages/installed_layers/__init__.py": "",
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def sources_of(folder, anchors=None):
    return Dependencies(folder, folder / "build", anchors or {}, Digests())


def observe(folder, anchors=None):
    child = Worker(Role("the export"), folder, Supervision())
    try:
        value, observed = child.call(import_net, folder, seconds=120)
    finally:
        child.close()
    return value, sources_of(folder, anchors).record(observed)


@pytest.fixture(scope="module")
def first_checkout(tmp_path_factory):
    root = tmp_path_factory.mktemp("first")
    write(root, FILES)
    save_file({"w": np.zeros(1)}, root / "model/head.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root / "site-packages")
        return root, observe(root / "model")[1]


@pytest.mark.parametrize(
    ("edited", "noticed"),
    [
        ("model/unused.py", []),
        ("model/log.txt", []),
        ("model/new_file.txt", []),
        ("model/blocks/deep.py", ["blocks/deep.py"]),
        ("model/settings.txt", ["settings.txt"]),
        ("model/head.safetensors", ["head.safetensors"]),
        ("model/override.txt", ["override.txt"]),
        ("model/parts/1", ["parts/"]),
        ("common/shared_layers.py", ["../common/shared_layers.py"]),
        ("site-packages/installed_layers/__init__.py", ["package installed_layers"]),
        ("model/installed_layers.py", ["package installed_layers"]),
    ],
)
def test_an_edit_in_a_moved_checkout(first_checkout, tmp_path, monkeypatch, edited, noticed):
    root, recorded = first_checkout
    moved = shutil.copytree(root, tmp_path / "deeper/second", copy_function=shutil.copyfile)
    monkeypatch.syspath_prepend(moved / "site-packages")
    write(moved, {edited: "# changed"})
    assert list(sources_of(moved / "model").changed(recorded)) == noticed


def test_an_edit_that_keeps_size_and_time_is_both_noticed_and_run(tmp_path):
    write(tmp_path, {"net.py": "VALUE = 1"})
    os.utime(tmp_path / "net.py", (1e9, 1e9))
    os.system(f"{sys.executable} -m compileall -q {tmp_path}")
    digests = Digests()
    before = digests.file(tmp_path / "net.py")
    write(tmp_path, {"net.py": "VALUE = 2"})
    os.utime(tmp_path / "net.py", (1e9, 1e9))
    assert digests.file(tmp_path / "net.py") != before
    assert observe(tmp_path)[0] == 2


def test_a_file_at_an_absolute_path_is_named_by_its_key(tmp_path):
    table = tmp_path / "store/table.txt"
    write(tmp_path, {"a/net.py": f"VALUE = open({str(table)!r}).read()", "store/table.txt": "1"})
    anchors = {"model.kwargs.table": table}
    _, recorded = observe(tmp_path / "a", anchors)
    assert set(recorded) == {"net.py", "<model.kwargs.table>"}
    moved = shutil.copytree(tmp_path / "a", tmp_path / "b/c")
    assert not list(sources_of(moved, anchors).changed(recorded))


def test_code_whose_reads_cannot_be_seen_is_not_cached(tmp_path):
    write(tmp_path, {"net.py": "import subprocess\nVALUE = subprocess.check_output(['cat', 'width'])", "width": "3"})
    assert observe(tmp_path)[1]["code that starts another program"] == UNKNOWN


def test_a_file_edited_during_the_export_does_not_pass_for_current(tmp_path):
    script = "import os\nVALUE = open('width').read()\nos.truncate('width', 0)"
    write(tmp_path, {"net.py": script, "width": "3"})
    _, recorded = observe(tmp_path)
    assert list(sources_of(tmp_path).changed(recorded)) == ["width"]
