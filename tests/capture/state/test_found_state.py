"""`state: auto`: what a model keeps becomes pairs, and a stream through the graph equals one through the model."""

import collections
import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

from pth2trt.pipeline.errors import ConversionError
from support.convert import convert, exported
from support.streams import assert_same_stream

ROWS, DIMS = {"x": ["n", 3]}, {"n": (1, 2, 6)}
LAST = None
slow = pytest.mark.slow


@dataclasses.dataclass
class Track:
    position: torch.Tensor
    age: int


class Net(nn.Module):
    def __init__(self, step):
        super().__init__()
        torch.manual_seed(0)
        self.step, self.layer = step, nn.Linear(3, 3)
        self.last, self.calls, self.is_first, self.level = None, 0, True, 0.5
        self.frames, self.items, self.named = collections.deque(maxlen=3), [], {}
        self.pair, self.ring = (torch.zeros(3), torch.ones(3)), [torch.zeros(3) for _ in range(3)]
        self.start = nn.Parameter(torch.randn(1, 3))
        self.register_buffer("mean", torch.arange(3.0))
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("window", torch.zeros(4, 3))

    def forward(self, x):
        return self.step(self, x)


def zeros_at_first(self, x):
    if self.last is None:
        self.last = torch.zeros_like(x)
    self.last = torch.tanh(self.layer(x) + self.last)
    return self.last


def previous_frame(self, x):
    last = x if self.last is None else self.last
    self.last = x
    return self.layer(x - last)


def template(self, x):
    if not hasattr(self, "template"):
        self.template = self.layer(x)
    return x * self.template


def learned_start(self, x):
    self.last = torch.tanh(self.layer(x) + (self.start if self.last is None else self.last))
    return self.last


def buffer_in_place(self, x):
    self.mean.mul_(0.9).add_(x.mean(0))
    return x - self.mean


def buffer_rebound(self, x):
    self.mean = self.mean * 0.5 + x
    return self.mean


def through_data(self, x):
    self.mean.data.lerp_(x.mean(0), 0.1)
    return x - self.mean


def assigned_to_data(self, x):
    self.mean.data = self.mean * 0.5 + x.mean(0)
    return x - self.mean


def counter(self, x):
    self.calls += 1
    return x / self.calls


def counted_in_a_buffer(self, x):
    self.count += 1
    return x * 2 if self.count > 3 else x


def key_frames(self, x):
    if self.calls % 4 == 0:
        self.last = self.layer(x)
    self.calls += 1
    return x + self.last


def flag(self, x):
    self.mean = x.mean(0) if self.is_first else (self.mean + x.mean(0)) / 2
    self.is_first = False
    return x - self.mean


def python_float(self, x):
    self.level = 0.5 * self.level + x.abs().mean().item()
    return x / self.level


def last_frames(self, x):
    self.frames.append(x)
    return torch.stack(list(self.frames)).mean(0)


def trimmed_list(self, x):
    self.items.append(x)
    self.items = self.items[-2:]
    return x - self.items[0]


def in_a_dict(self, x):
    self.named["sum"] = self.named.get("sum", 0) + x
    return self.named["sum"]


def in_a_tuple(self, x):
    self.pair[0].add_(x.mean(0))
    return x * self.pair[1] + self.pair[0]


def in_a_new_object(self, x):
    self.last = Track(x, 1) if self.last is None else Track(self.last.position + x, self.last.age + 1)
    return self.last.position / self.last.age


def in_a_global(self, x):
    global LAST
    LAST = x if LAST is None else LAST * 0.5 + x
    return LAST


def ring_of_rows(self, x):
    self.window[self.calls] = x.mean(0)
    self.calls = (self.calls + 1) % 4
    return x + self.window.cumsum(0).sum(0)


def ring_in_a_list(self, x):
    self.ring[self.calls] = x.mean(0)
    self.calls = (self.calls + 1) % 3
    return x + self.ring[0] + 2 * self.ring[1] + 3 * self.ring[2]


def growing_window(self, x):
    self.last = x[:, None] if self.last is None else torch.cat([self.last, x[:, None]], 1)[:, -5:]
    return self.last.mean(1)


def forgets_at_a_cut(self, x):
    y = x if self.last is None else x * self.last.sin()
    self.last = None if x.abs().max() > 3000 else y
    return y


@pytest.mark.parametrize(
    ("step", "inputs"),
    [
        (zeros_at_first, ["last"]),
        (previous_frame, ["last", "state_phase"]),
        (buffer_in_place, ["mean"]),
        (counter, ["calls"]),
        (last_frames, ["frames.0", "frames.1", "frames.2", "state_phase"]),
        (growing_window, ["last", "last_length"]),
        pytest.param(template, ["template", "state_phase"], marks=slow),
        pytest.param(learned_start, ["last", "state_phase"], marks=slow),
        pytest.param(buffer_rebound, ["mean", "state_phase"], marks=slow),
        pytest.param(through_data, ["mean"], marks=slow),
        pytest.param(assigned_to_data, ["mean"], marks=slow),
        pytest.param(counted_in_a_buffer, ["count"], marks=slow),
        pytest.param(key_frames, ["last", "calls"], marks=slow),
        pytest.param(flag, ["mean", "state_phase"], marks=slow),
        pytest.param(python_float, ["level"], marks=slow),
        pytest.param(trimmed_list, ["items.0", "items.1", "state_phase"], marks=slow),
        pytest.param(in_a_dict, ["named.sum"], marks=slow),
        pytest.param(in_a_tuple, ["pair.0", "pair.1"], marks=slow),
        pytest.param(in_a_new_object, ["last.position", "last.age"], marks=slow),
        pytest.param(in_a_global, ["LAST"], marks=slow),
        pytest.param(ring_of_rows, ["window", "calls"], marks=slow),
        pytest.param(ring_in_a_list, ["ring.0", "ring.1", "ring.2", "state_phase"], marks=slow),
        pytest.param(forgets_at_a_cut, ["last", "state_phase"], marks=slow),
    ],
)
def test_a_stream_through_the_graph_equals_one_through_the_model(step, inputs):
    global LAST
    result = convert(Net(step), ROWS, DIMS, state="auto")
    assert sorted(pair.input for pair in result.export.state) == sorted(inputs)
    assert_same_stream(result, [{"n": 4}] * 9, scales=(1, 1, 1, 1e4) if step is forgets_at_a_cut else (1,))
    LAST = None


def grows(self, x):
    self.last = x if self.last is None else torch.cat([self.last, x])  # keeps
    return x - self.last.mean()


def appends(self, x):
    self.items.append(x.mean())  # keeps
    return x - sum(self.items)


def keeps_some_rows(self, x):
    y = x if self.last is None else x + self.last.sum()
    self.last = x[x > 0]  # keeps
    return y


def in_numpy(self, x):
    self.last = x.numpy().copy() if self.last is None else self.last + x.numpy()  # keeps
    return torch.from_numpy(self.last)


def shares_memory(self, x):
    self.last = self.mean[:] if self.last is None else self.last
    self.mean.add_(x.mean(0))  # keeps
    return x + self.last


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (grows, r"\(last\): it still grows after"),
        (appends, r"\(items\): it still takes new forms"),
        (keeps_some_rows, "its size depends on the inputs' values"),
        (in_numpy, "it holds a ndarray"),
        (shares_memory, "with a copy of it"),
    ],
)
def test_what_cannot_be_carried_is_refused_at_its_line(step, reason):
    with pytest.raises(ConversionError, match=reason) as caught:
        exported(Net(step), ROWS, DIMS, state="auto")
    assert caught.value.diagnostics[0].where.text.endswith("# keeps")


def test_without_the_key_the_refusal_gives_it():
    with pytest.raises(ConversionError, match="keeps state between calls") as caught:
        exported(Net(previous_frame), ROWS, DIMS)
    assert "`state: auto`" in caught.value.diagnostics[0].help


def test_caches_logs_and_results_for_a_viewer_are_not_carried():
    def step(self, x):
        if self.last is None or self.last.shape[0] != x.shape[0]:
            self.last = torch.arange(x.shape[0])[:, None]
        self.items.append(x)
        self.shown = x * 2
        self.mean = self.mean + x.mean(0)
        return x + self.last + self.mean

    net = Net(step)
    result = exported(net, ROWS, DIMS, state="auto")
    assert [(pair.input, pair.output, pair.first) for pair in result.export.state] == [("mean", "next_mean", None)]
    assert (net.last, net.items) == (None, []) and np.array_equal(net.mean, [0, 1, 2])
    assert_same_stream(result, [{"n": 4}, {"n": 1}, {"n": 6}])


def test_a_model_with_no_state_is_told_so():
    result = exported(nn.Linear(3, 3), ROWS, DIMS, state="auto")
    assert not result.export.state and "the engine has no state" in result.export.warnings[0].message
