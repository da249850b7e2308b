"""What `init --example` reads off real calls."""

from pathlib import Path

import pytest

from pth2trt.pipeline.config.profile import Dim
from pth2trt.pipeline.data import batches
from support.recording import initialised, shapes
from support.repos import refusal

HEAD = """
import dataclasses, types, torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 4), nn.Embedding(24, 4)
        self.fc, self.conv = nn.Linear(4, 4), nn.Conv2d(3, 4, 4, 4)
    def forward(self, {parameters}):
        {body}

@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    scale: float

def ids(*shape): return torch.randint(0, 50, shape)
def rand(*shape): return torch.rand(shape)

def run(net):
    {example}
"""


@pytest.fixture
def record(repo, monkeypatch):
    monkeypatch.chdir(repo.folder)

    def run(parameters, body, example, **options):
        repo.write("net.py", HEAD.format(parameters=parameters, body=body, example=example))
        configs, warnings = initialised("net.py:Net", example="net.py:run", **options)
        return configs if options else configs["model"], warnings.partition("load one in the factory")[2]

    return run


def test_nesting_constants_and_the_calls_as_data(record):
    config, warnings = record(
        "feats, meta, mode='sum', unused=None",
        "return self.fc(feats[0] + feats[1]) * meta['gain'] + meta['shift'] + (mode == 'max')",
        "[net([rand(n, 4), rand(n, 4)], {'gain': rand(), 'shift': 2}, mode='max') for n in (2, 5)]",
    )
    assert shapes(config) == {"feats.0": ("batch", 4), "feats.1": ("batch", 4), "meta.gain": ()}
    assert config.model.call == {"meta.shift": 2, "mode": "max"} and not warnings
    assert [len(batch["feats.0"]) for batch in batches(config)] == [2, 5]


def test_an_argument_of_the_users_own_class(record):
    config, _ = record("batch", "return self.fc(batch.x) * batch.scale", "net(Batch(rand(2, 4), 0.5))")
    assert config.model.types == {"batch": "net.py:Batch"} and config.model.call == {"batch.scale": 0.5}
    assert shapes(config) == {"batch.x": ("batch", 4)}


@pytest.mark.parametrize(("more", "types"), [("pair", {}), ("(pair[0],)", {"pair": "builtins:tuple"})])
def test_a_tuple_is_stated_only_where_a_list_will_not_do(record, more, types):
    config, _ = record("pair", f"return torch.cat(pair + {more})", "net((rand(2, 4), rand(2, 4)))")
    assert config.model.types == types


def test_sizes_that_vary_together_and_those_that_only_seem_to(record):
    config, _ = record(
        "image, coarse, other",
        "return self.conv(image) + coarse + other.sum(1)[:, None, None, None]",
        "[net(rand(b, 3, h, w), rand(b, 4, h // 4, w // 4), rand(b, 8 * b))"
        " for b, h, w in ((1, 32, 64), (2, 64, 96), (3, 48, 32))]",
    )
    assert shapes(config) == {
        "image": ("batch", 3, "height*4", "width*4"),
        "coarse": ("batch", 4, "height", "width"),
        "other": ("batch", "length"),
    }
    assert config.profile.dims["height"] == Dim(8, 8, 16, 4)


def test_a_text_goes_as_far_as_the_table_of_positions(record):
    config, _ = record("x", "return self.words(x) + self.places(torch.arange(x.shape[1]))", "net(ids(2, 9))")
    assert config.profile.dims == {"batch": Dim(1, 2, 8), "length": Dim(1, 9, 24)}
    assert config.profile.inputs[0].range == (0, 49)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("keep", "[[1, 1, 1], [1, 0, 0]]", "mask"),
        ("ignored", "[[False, False, False], [False, True, True]]", "padding"),
        ("src_mask", "[[False, False, False], [False, False, True]]", "padding"),
        ("pad_mask", "[[1, 1, 1], [0, 1, 1]]", "mask"),
        ("mask", "[[1, 0, 1], [0, 1, 0]]", "values"),
        ("flags", "[[1, 0, 1], [0, 1, 0]]", None),
    ],
)
def test_masks_are_told_by_their_values(record, name, values, kind):
    config, _ = record(
        f"x, {name}", f"return self.words(x) * {name}[..., None]", f"net(ids(2, 3), torch.tensor({values}))"
    )
    assert config.profile.inputs[1].kind == kind and shapes(config)[name] == ("batch", "length")


def test_lengths(record):
    config, _ = record(
        "x, counts",
        "return self.fc(x).sum(1) / counts[:, None]",
        "[net(rand(2, n, 4), torch.tensor([n, 2])) for n in (5, 9)]",
    )
    assert config.profile.inputs[1].length_of == "length"


def test_a_number_that_varies_becomes_an_input_where_a_tensor_will_do(record):
    example = "[net(rand(2, 4), t) for t in (3, 2, 1, 1)]"
    config, warnings = record("x, t", "return self.fc(x) * t", example)
    assert shapes(config)["t"] == () and config.profile.inputs[1].range == (1, 3) and not warnings


def test_calls_that_differ_in_a_constant_take_the_commonest(record):
    example = "[net(rand(2, 4), t) for t in (3, 2, 1, 1)]"
    config, warnings = record("x, t", "return self.fc(x) * t.bit_length()", example)
    assert config.model.call == {"t": 1} and "2 of 4 calls differ from the others in `t`" in warnings


def test_outputs_that_come_back_are_state(record):
    config, _ = record(
        "x, h=None",
        "h = self.fc(x) + (0 if h is None else h); return h.sum(1), h",
        "h = None\n    for _ in range(3): _, h = net(rand(2, 4), h)",
    )
    assert config.state == {"h": "next_h"} and shapes(config)["h"] == ("batch", 4)
    assert [list(batch) for batch in batches(config, ["h"])] == [["x", "h"]] * 3


def test_what_starts_as_the_caller_says_is_no_state(record):
    config, warnings = record(
        "x, h", "return h + self.fc(x)", "h = rand(2, 4)\n    for _ in range(3): h = net(rand(2, 4), h)"
    )
    assert config.state is None and "first value is the caller's" in warnings


def test_each_module_gets_a_config(record):
    configs, _ = record("x", "return self.fc(self.words(x))", "net(ids(2, 3))", modules=["words", "fc"])
    assert {stem: config.model.module for stem, config in configs.items()} == {"words": "words", "fc": "fc"}


@pytest.mark.parametrize(
    ("parameters", "body", "example", "options", "said"),
    [
        ("x", "return x", "pass", {}, "never calls `Net`"),
        ("x", "return self.fc(x)", "net(rand(1, 4))", {"modules": ["conv"]}, "never calls `conv`"),
        ("x", "return self.fc(x)", "net(rand(1, 4))", {"modules": ["word"]}, "did you mean `words`"),
        ("x", "return self.fc(x)", "net(rand(1, 5))", {}, "net.py:10: the example raised RuntimeError"),
        ("x, act", "return act(x)", "net(rand(1, 4), torch.relu)", {}, "`act` is a builtin_function_or_method"),
        ("x, kept", "kept.append(x + 1); return x * 2", "net(rand(1, 4), [])", {}, "changes its argument `kept.0`"),
        ("x", "return x * self.gain", "net.gain = 2; net(rand(1, 4))", {}, "cannot be made again"),
        ("x", "return x", "pass", {"shapes": ["1x4"]}, "--shape cannot go with --example"),
    ],
)
def test_a_bad_example_writes_nothing(record, parameters, body, example, options, said):
    assert said in refusal(record, parameters, body, example, **options)
    assert not list(Path().glob("*.yaml")) and not list(Path().glob("*.calls"))
