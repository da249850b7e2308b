"""What the model reads with no call of `open` on the name that it was given: links, native code, the environment."""

import json
import shutil
from contextlib import closing

import pytest

from pth2trt.pipeline.runner.worker import Role, Supervision, Worker
from pth2trt.pipeline.store.dependencies import UNKNOWN, Dependencies
from pth2trt.pipeline.store.digests import Digests
from support.watched import import_net


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def sources_of(folder):
    return Dependencies(folder, folder / "build", {}, Digests())


def observe(folder, code, settings=(), preload=()):
    write(folder, {"net.py": code + "\nVALUE = 0\n"})
    with closing(Worker(Role("the export", preload), folder, Supervision())) as child:
        return sources_of(folder).record(child.call(import_net, folder, settings, seconds=120)[1])


def changes(folder, recorded):
    return list(sources_of(folder).changed(recorded))


@pytest.mark.parametrize(
    ("link", "code"),
    [
        ("latest.txt", "Path('latest.txt').resolve().read_text()"),
        ("latest.txt", "open(os.path.realpath('latest.txt'))"),
        ("latest.txt", "open(os.readlink('latest.txt'))"),
        ("latest.txt", "Path('latest.txt').readlink().parent.name"),
        ("latest.txt", "Path('chain.txt').resolve().read_text()"),
        ("latest.txt", "import loader; loader.load('latest.txt')"),
        ("latest", "(Path('latest').resolve() / 'width.txt').read_text()"),
        ("latest", "os.chdir('latest'); open('width.txt')"),
        ("latest", "open('latest/../notes.txt')"),
        ("latest", "sys.path.append(os.path.realpath('latest')); import layers"),
    ],
)
def test_a_swapped_link(tmp_path, monkeypatch, link, code):
    first = tmp_path / "first"
    write(first, {f"{v}/{name}": f"'{v}'" for v in "ab" for name in ("run/width.txt", "run/layers.py", "notes.txt")})
    write(tmp_path, {"site-packages/loader.py": "import os\ndef load(path): open(os.path.realpath(path))"})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    target = "run/width.txt" if link.endswith(".txt") else "run"
    (first / link).symlink_to(f"a/{target}")
    (first / "chain.txt").symlink_to("latest.txt")
    recorded = observe(first, f"import os, sys\nfrom pathlib import Path\n{code}")

    moved = shutil.copytree(first, tmp_path / "deeper/second", symlinks=True)
    assert not changes(moved, recorded)
    (moved / link).unlink()
    (moved / link).symlink_to(f"b/{target}")
    assert f"link {link}" in changes(moved, recorded)


NATIVE = """
import numpy, onnxruntime, tokenizers, torch, torchvision
from torch.jit import load

def named(stem):
    return f"files/{stem}.x"

load(named("script"))
torch.export.load(named("program"))
torch.package.PackageImporter(named("package"))
torch.from_file(named("floats"), size=1)
torch.UntypedStorage.from_file(named("storage"), False, 4)
numpy.fromfile(named("array"))
onnxruntime.InferenceSession(named("graph"))
torchvision.io.read_file(named("bytes"))
tokenizers.Tokenizer.from_file(named("tokenizer"))
UNREAD = "files/unread.x"
"""


@pytest.mark.filterwarnings("ignore")
def test_files_that_native_code_opens_under_computed_names(tmp_path):
    import onnx
    import tokenizers
    import torch

    files = tmp_path / "files"
    write(files, {f"{stem}.x": "12345678" for stem in ("floats", "storage", "array", "bytes", "unread")})
    torch.jit.script(torch.nn.ReLU()).save(files / "script.x")
    with (files / "program.x").open("wb") as stream:
        torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), stream)
    with torch.package.PackageExporter(files / "package.x") as package:
        package.save_text("a", "b", "c")
    text = '<ir_version: 9, opset_import: ["": 18]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    (files / "graph.x").write_bytes(onnx.parser.parse_model(text).SerializeToString())
    tokenizers.Tokenizer(tokenizers.models.BPE()).save(str(files / "tokenizer.x"))

    recorded = observe(tmp_path, NATIVE, preload=("capture.loading",))
    read = {f"files/{path.name}" for path in files.iterdir()} - {"files/unread.x"}
    assert {name for name in recorded if name.startswith("files/")} == read
    assert UNKNOWN not in recorded.values()


def test_with_an_unknown_native_library_every_file_that_is_named_counts(tmp_path):
    names = ("tables/spelt.dat", "configured.dat", "asked_1.dat")
    write(tmp_path, dict.fromkeys((*names, "train.log", "unnamed.dat"), ""))
    code = "import os\nos.path.join('tables', 'spelt.dat'), 'train.log', os.path.isfile(f'asked_{1}.dat')\n"
    settings = {"kwargs": {"table": "configured.dat"}}
    assert set(observe(tmp_path, code, settings)) == {"net.py"}
    assert set(observe(tmp_path, code + "import regex", settings)) == {"net.py", "package regex", *names}


def test_code_that_calls_c_is_not_cached(tmp_path):
    assert observe(tmp_path, "import ctypes\nctypes.CDLL(None).getpid()")["code that calls C through ctypes"] == UNKNOWN


READS_ENVIRONMENT = """
import argparse, os, tempfile
from os import getenv
import installed_net, library

os.environ["INDEXED"], os.environ.get("GOT"), getenv("GETENV"), "TESTED" in os.environ, os.environb.get(b"BYTES")
os.environ.setdefault("DEFAULTED", "1")
os.path.expandvars("$EXPANDED/weights"), getenv("_".join(["COM", "PUTED"]))
os.environ["ASSIGNED"] = "1"
os.environ["ASSIGNED"]
library.look_up("DELEGATED"), library.interpolate("settings.yaml"), installed_net.Net()
tempfile.gettempdir(), os.path.expanduser("~"), argparse.ArgumentParser().add_argument("--to", metavar="PATH")
"""
LIBRARY = """
import os, re
os.getenv("LIBRARY_VERBOSITY"), os.getenv("PATH"), dict(os.environ)
look_up = lambda name: os.getenv(name)
interpolate = lambda path: os.getenv(re.search(r"env:(\\w+)", open(path).read())[1])
"""
INSTALLED_NET = """
import os
class Net:
    def __init__(self): os.getenv("NET_WIDTH"), os.getenv("TERM")
    def forward(self): ...
"""
VARIABLES = [
    "INDEXED",
    "GOT",
    "GETENV",
    "TESTED",
    "BYTES",
    "DEFAULTED",
    "EXPANDED",
    "COM_PUTED",
    "DELEGATED",
    "INTERPOLATED",
    "NET_WIDTH",
]
SECRET = "hf_a-token-that-must-not-leak"


@pytest.fixture(scope="module")
def read_environment(tmp_path_factory):
    root = tmp_path_factory.mktemp("environment")
    write(root, {"site-packages/library.py": LIBRARY, "site-packages/installed_net.py": INSTALLED_NET})
    write(root, {"model/settings.yaml": "width: ${oc.env:INTERPOLATED,3}"})
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root / "site-packages")
        patch.setenv("INDEXED", SECRET)
        recorded = observe(root / "model", READS_ENVIRONMENT)
    return root, {name: digest for name, digest in recorded.items() if not name.startswith("package")}


def test_the_variables_of_the_models_code_count_and_no_others(read_environment):
    _, recorded = read_environment
    assert set(recorded) == {"net.py", "settings.yaml", *(f"environment variable {name}" for name in VARIABLES)}
    assert SECRET not in json.dumps(recorded)


def test_a_variable_is_set_changed_emptied_or_unset(read_environment, monkeypatch):
    root, recorded = read_environment
    assert changes(root / "model", recorded) == ["environment variable INDEXED"]
    monkeypatch.setenv("INDEXED", "another")
    assert changes(root / "model", recorded) == ["environment variable INDEXED"]
    monkeypatch.setenv("INDEXED", SECRET)
    assert not changes(root / "model", recorded)
    monkeypatch.setenv("GOT", "")
    assert changes(root / "model", recorded) == ["environment variable GOT"]


def test_code_that_goes_through_the_whole_environment(tmp_path, monkeypatch):
    recorded = observe(tmp_path, "import os\n{k: v for k, v in os.environ.items() if k.startswith('NET_')}")
    assert recorded["code that goes through the whole environment"] == UNKNOWN
    monkeypatch.setenv("HOME", "/elsewhere")
    monkeypatch.setenv("NET_WIDTH", "3")
    assert changes(tmp_path, recorded) == ["environment variable NET_*"]
