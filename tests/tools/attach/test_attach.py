"""Engines in place of the modules of a user's own program."""

import json
import shutil

import pytest
import torch
from torch.testing import assert_close

import pth2trt
from pth2trt.pipeline.config.user_code import resolve
from support.recording import converted, initialised, on_engines
from support.repos import refusal, temporary_repo

PROGRAM = """
import dataclasses, torch
from torch import nn

@dataclasses.dataclass
class Found:
    scores: torch.Tensor
    parts: tuple

class Head(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.fc = nn.Linear(4, width)
    def score(self, batch, step, sharp=False):
        y = self.fc(batch["x"]) * step * batch["gain"]
        return Found(y.softmax(1) if sharp else y, (y[:, :1], y[:, 1:]))

class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.out = nn.Embedding(20, 4), nn.Linear(4, 20)
    def forward(self, ids, past=None, mask=None):
        x = self.words(ids)
        keys = x if past is None else torch.cat([past[0], x], 1)
        seen = keys if mask is None else keys * mask[..., None]
        return self.out(x[:, -1] + seen.sum(1).sin()), [keys]

class Program:
    def __init__(self, width=4):
        torch.manual_seed(0)
        self.head, self.decoder = Head(width), Decoder()
    def scores(self, x):
        return [self.head.score({"x": x, "gain": 2}, step, sharp=True) for step in (0.5, 3.0)]
    def generate(self, ids, mask=None, count=4):
        past, made = None, []
        for _ in range(count):
            logits, past = self.decoder(ids, past, mask)
            made.append(ids := logits.argmax(-1, keepdim=True))
            mask = None if mask is None else torch.cat([mask, torch.ones_like(ids)], 1)
        return torch.cat(made, 1)

def run(program):
    program.scores(torch.rand(3, 4))
    program.generate(torch.tensor([[0, 0, 5], [1, 2, 3]]), torch.tensor([[0, 0, 1], [1, 1, 1]]))
    program.generate(torch.tensor([[4, 9]]))
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with temporary_repo(tmp_path_factory.mktemp("program")) as repo, pytest.MonkeyPatch.context() as patch:
        patch.chdir(repo.folder)
        repo.write("program.py", PROGRAM)
        configs, _ = initialised("program.py:Program", example="program.py:run", modules=["head", "decoder"])
        assert configs["head"].model.method == "score" and configs["decoder"].profile.constraints
        make = resolve("program.py:Program", repo.folder)
        yield make, [repo.folder / folder for folder in converted(make(), "head", "decoder")]


@pytest.fixture
def programs(made):
    make, folders = made
    attached = make()
    return make(), on_engines(attached, folders, [attached.head, attached.decoder])


def test_the_result_has_the_modules_own_classes(programs):
    x = torch.rand(5, 4)
    for want, got in zip(*(program.scores(x) for program in programs), strict=True):
        assert type(got) is type(want) and type(got.parts) is tuple
        assert_close(vars(got), vars(want))


@pytest.mark.parametrize("mask", [None, torch.tensor([[1, 1, 1, 1], [0, 0, 1, 1], [0, 1, 1, 1]])])
def test_a_cache_of_the_programs_own_goes_round(programs, mask):
    ids = torch.arange(12).reshape(3, 4)
    for _ in range(2):
        assert torch.equal(*(program.generate(ids, mask, 6) for program in programs))


def test_load_keeps_the_same_cache_itself(made):
    ids, program = torch.tensor([[3, 4, 5]]), made[0]()
    engine = pth2trt.load(made[1][1], runtime="onnxruntime")
    engine(ids=ids[:, :2], mask=torch.ones(1, 2, dtype=torch.int64))
    assert_close(engine(ids=ids[:, 2:], mask=torch.ones_like(ids)), program.decoder(ids)[0])


def test_a_call_that_the_engine_was_not_made_for_is_refused(programs):
    score, x = programs[1].head.score, torch.rand(2, 4)
    assert "`sharp` is left out, and it was made for True" in refusal(score, {"x": x, "gain": 2}, 1.0)
    assert "`batch.gain` is 3, and it was made for 2" in refusal(score, {"x": x, "gain": 3}, 1.0, True)
    assert "the tensor `batch.gain`" in refusal(score, {"x": x, "gain": x}, 1.0, True)
    assert "head.score: input 'batch.x' has shape [9, 4]" in refusal(score, {"x": torch.rand(9, 4), "gain": 2}, 1, True)
    assert "past is 128, and the engine takes 0 to 127" in refusal(
        programs[1].generate, torch.zeros(1, 120, dtype=torch.int64), count=30
    )


def test_a_module_in_half_precision_gets_its_own_type_back(made):
    program = made[0]()
    pth2trt.attach(program.head.half(), made[1][0], runtime="onnxruntime")
    assert program.scores(torch.rand(2, 4).half())[0].scores.dtype == torch.float16


def test_another_model_is_refused_and_left_as_it_was(made):
    make, folders = made
    wider = make(width=5)
    said = refusal(pth2trt.attach, wider, *reversed(folders), runtime="onnxruntime")
    assert "`head` is a Head with other layers or sizes" in said and "forward" not in vars(wider.decoder)
    assert "made from a Head" in refusal(pth2trt.attach, torch.nn.Linear(4, 4), folders[0], runtime="onnxruntime")
    assert "same module" in refusal(pth2trt.attach, make(), folders[0], folders[0], runtime="onnxruntime")
    assert "at least one" in refusal(pth2trt.attach, make())


def test_other_weights_are_warned_of(made):
    program = made[0]()
    program.head.fc.weight.data *= 2
    with pytest.warns(UserWarning, match="other weights than the module, first `fc.weight`"):
        pth2trt.attach(program, made[1][0], runtime="onnxruntime")


def test_it_never_falls_back_to_the_cpu(made):
    assert "holds no engine" in refusal(pth2trt.attach, made[0](), made[1][0])


class Streaming(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(4, 4)

    def forward(self, x, hidden=None):
        hidden = self.fc(x) + (1 if hidden is None else hidden.tanh())
        return hidden * 2, hidden


def stream(model, frames):
    hidden, results = None, []
    for frame in frames:
        result, hidden = model(frame, hidden)
        results.append(result)
    return results


@pytest.mark.parametrize(
    "keys",
    [
        {"inputs": {"x": [2, 4]}, "state": "auto"},
        {"inputs": {"x": [2, 4], "hidden": [2, 4]}, "state": {"hidden": "output_1"}},
    ],
    ids=["kept by the engine", "handed back"],
)
def test_state_starts_again_when_the_caller_gives_none(tmp_path, keys):
    model, frames = Streaming(), torch.rand(3, 2, 4)
    want = stream(model, frames)
    pth2trt.fix(keys, model, out=tmp_path)
    on_engines(model, [tmp_path])
    for _ in range(2):
        assert_close(stream(model, frames), want)
    if keys["state"] == "auto":
        assert "only None or what its last call returned" in refusal(model, frames[0], frames[1])


class Sized(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x), len(x)


def test_a_result_that_no_engine_gives_and_a_folder_of_the_first_release(tmp_path):
    model, x = Sized(4, 2), torch.rand(3, 4)
    pth2trt.fix({"inputs": {"input": ["n", 4]}, "dims": {"n": [1, 4]}}, model, out=tmp_path / "new")
    assert "returns `1`, which varies and is no tensor" in refusal(on_engines, Sized(4, 2), [tmp_path / "new"])
    file = shutil.copytree(tmp_path / "new", tmp_path / "old") / "model.manifest.json"
    manifest = json.loads(file.read_text())
    del manifest["stages"]["export"]["details"]["source_module"]
    file.write_text(json.dumps(manifest))
    want = model(x)[0]
    assert_close(on_engines(model, [file.parent])(x)[0], want)
