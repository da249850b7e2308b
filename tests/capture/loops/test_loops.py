"""Python's loops over a dynamic size, and those that end on a value, are right at every number of passes."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from pth2trt.pipeline.errors import ConversionError
from support.convert import convert, exported

SEQUENCES, DIMS = {"x": ["batch", "length", 4]}, {"batch": (1, 2, 20), "length": (1, 5, 40)}
SIZES = ({"batch": 1, "length": 1}, {"batch": 3, "length": 2}, {"batch": 20, "length": 7}, {"batch": 2, "length": 40})
slow = pytest.mark.slow


class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.layer, self.cell = function, nn.Linear(4, 4), nn.LSTMCell(4, 4)
        self.layers, self.conv = nn.ModuleList(nn.Linear(4, 4) for _ in range(2)), nn.Conv1d(4, 4, 3, padding=1)
        self.eval()

    def forward(self, x):
        return self.function(self, x)


def by_index(self, x):
    state, steps = x.new_zeros(x.shape[0], 4), []
    for t in range(x.size(1)):
        state = torch.tanh(self.layer(state) + x[:, t])
        steps.append(state)
    return torch.stack(steps, dim=1), state


def over_unbind(self, x):
    state, steps = None, []
    for frame in x.unbind(1):
        state = self.cell(frame, state)
        steps += [state[0].unsqueeze(1)]
    return torch.cat(steps, 1)


def into_a_buffer(self, x):
    result, state = torch.zeros_like(x), 0
    for t in range(x.shape[1]):
        state = 0.5 * state + x[:, t]
        result[:, t] = state
    return result


def reads_the_buffer(self, x):
    result = x.clone()
    for t in range(1, x.shape[1]):
        result[:, t] += 0.5 * result[:, t - 1]
    return result


def backwards(self, x):
    state, steps = x[:, -1], []
    for t in reversed(range(x.shape[1])):
        state = 0.9 * state + x[:, t]
        steps.insert(0, state)
    return torch.stack(steps)


def first_pass_differs(self, x):
    for t, frame in enumerate(x.transpose(0, 1)):
        if t == 0:  # noqa: SIM108
            state = frame
        else:
            state = torch.maximum(state * 0.9, frame)
    return state


def with_the_turn(self, x):
    mean = torch.zeros_like(x[:, 0])
    for t in range(x.shape[1]):
        mean = mean + (x[:, t] - mean) / (t + 1)
    return mean


def layers_inside(self, x):
    states = [torch.zeros_like(x[:, 0]) for _ in self.layers]
    for t in range(x.shape[1]):
        y = x[:, t]
        for index, layer in enumerate(self.layers):
            y = states[index] = torch.tanh(layer(y) + states[index])
    return y


def in_chunks(self, x):
    state, parts = x[:, :1] * 0, []
    for start in range(0, x.shape[1], 3):
        chunk = x[:, start : start + 3] + state
        state = chunk.mean(1, keepdim=True)
        parts.append(chunk)
    return torch.cat(parts, 1)


def nested(self, x):
    results = []
    for sample in x:
        state = sample[0]
        for frame in sample:
            state = torch.sin(state + frame)
        results.append(state)
    return torch.stack(results)


def counting_while(self, x):
    t, state = 0, x[:, 0]
    while t < x.shape[1]:
        state = torch.cos(state) + x[:, t]
        t += 1
    return state


def branch_on_values(self, x):
    state = x[:, 0]
    for t in range(x.shape[1]):
        if x[0, t, 0] > 0.5:
            continue
        state = state * 0.5 + x[:, t]
    return state


def from_the_last_item(self, x):
    steps = [x[:, 0]]
    for t in range(1, x.shape[1]):
        steps.append(steps[-1] * 0.5 + x[:, t])
    return torch.stack(steps, 1)


def on_the_module(self, x):
    self.memory = torch.zeros_like(x[:, 0])
    for t in range(x.shape[1]):
        self.memory = self.memory * 0.5 + x[:, t]
    return self.memory


def with_each_pair(self, x):
    state = torch.zeros_like(x[:, 0])
    for frame, gate in zip(x.unbind(1), torch.sigmoid(x).unbind(1)):  # noqa: B905
        state = gate * state + frame
    return state


def summed(self, x):
    return sum(self.layer(frame).relu() for frame in x.unbind(1))


@pytest.mark.parametrize(
    "function",
    [
        by_index,
        over_unbind,
        into_a_buffer,
        reads_the_buffer,
        backwards,
        first_pass_differs,
        pytest.param(with_the_turn, marks=slow),
        pytest.param(layers_inside, marks=slow),
        in_chunks,
        nested,
        pytest.param(counting_while, marks=slow),
        branch_on_values,
        pytest.param(from_the_last_item, marks=slow),
        pytest.param(on_the_module, marks=slow),
        pytest.param(with_each_pair, marks=slow),
        pytest.param(summed, marks=slow),
    ],
)
def test_a_recurrence_becomes_a_loop(function):
    result = convert(Net(function), SEQUENCES, DIMS)
    assert any(node.op_type == "Loop" for node in result.exported.graph.node)
    result.assert_right_at(*SIZES)


def breaks(self, x):
    steps = []
    for _ in range(30):
        x = x * 0.5
        steps.append(x)
        if x.abs().max() < 0.01:
            break
    return torch.stack(steps)


def returns(self, x):
    for _ in range(30):
        if x.abs().max() < 0.01:
            return x + 1
        x = x * 0.5
    return x


def bounded_while(self, x):
    turns = 0
    while x.abs().max() > 0.01 and turns < 30:
        x, turns = x * 0.5, turns + 1
    return x + turns


def with_else(self, x):
    for _ in range(30):
        x = x * 0.5
        if x.abs().max() < 0.01:
            break
    else:
        x = -x
    return x


@pytest.mark.parametrize("function", [breaks, returns, bounded_while, with_else])
def test_a_bounded_loop_may_end_on_a_value(function):
    result = convert(Net(function), {"x": ["batch", 4]}, {"batch": (1, 2, 4)})
    assert result.ops["Loop"]
    result.assert_right_at(*({"x": np.full((3, 4), value, np.float32)} for value in (0, 0.015, 1, 1000, 1e12)))


def unbounded(self, x):
    while x.abs().max() > 0.01:  # refused
        x = x * 0.5
    return x


def indexes_a_list(self, x):
    weights = [0.1 * index for index in range(40)]
    for t in range(x.shape[1]):  # refused
        x = x * weights[t]
    return x


def selects_rows(self, x):
    parts = []
    for sample in x:  # refused
        parts.append(sample[sample[:, 0] > 0.5])
    return torch.cat(parts)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (unbounded, "nothing limits its number of passes"),
        (indexes_a_list, "Python needs a number that changes from pass to pass"),
        (selects_rows, "has a shape that depends on the pass or on values"),
    ],
)
def test_a_loop_that_no_graph_can_hold_is_refused_at_its_line(function, reason):
    with pytest.raises(ConversionError, match=reason) as caught:
        exported(Net(function), SEQUENCES, DIMS)
    assert caught.value.diagnostics[0].where.text.endswith("# refused")


def test_a_tensor_of_a_range():
    def numbered(self, x):
        places = torch.tensor(list(range(1, 2 * x.shape[1], 2))[::-1], dtype=torch.float32)
        return x * places[:, None] + torch.as_tensor(range(x.shape[0]))[:, None, None]

    convert(Net(numbered), SEQUENCES, DIMS).assert_right_at(*SIZES)


def test_the_model_is_left_as_it_was():
    code = by_index.__code__
    exported(Net(by_index), SEQUENCES, DIMS)
    assert by_index.__code__ is code


def normalised(self, x):
    return torch.stack([(sample - sample.min()) / (sample.std() + 1) for sample in x])


def attention(self, x):
    results = []
    for index in range(len(x)):
        query = self.layer(x[index])
        results.append(torch.softmax(query @ x[index].T, dim=-1) @ x[index])
    return torch.stack(results)


def one_at_a_time(self, x):
    parts = [F.max_pool1d(self.conv(x[i : i + 1].transpose(1, 2)), 1).flatten(1) for i in range(x.shape[0])]
    return torch.cat(parts)


def rows_written(self, x):
    result = torch.empty(x.shape[0], x.shape[1], 8)
    for index in range(x.shape[0]):
        result[index] = torch.cat([F.layer_norm(x[index], [4]), x[0].flip(0)], dim=1) * index
    return result


def best_rows(self, x):
    return torch.stack([sample[sample[:, 0].argmax()] + sample.cumsum(0)[-1, 1:2] for sample in x])


def each_frame(self, x):
    return torch.stack([self.layer(x[:, t]).topk(2).values for t in range(x.shape[1])], 1)


@pytest.mark.parametrize(
    "function", [normalised, attention, one_at_a_time, rows_written, best_rows, each_frame, summed]
)
def test_independent_passes_run_at_once(function):
    result = convert(Net(function), SEQUENCES, DIMS)
    assert result.fired["batch-loop"] and not result.ops["Loop"]
    result.assert_right_at(*SIZES)
