"""State between calls: undone wherever it is kept, and refused at its line if it changes a result."""

import collections
import dataclasses
import functools
import itertools
import queue
import types

import numpy as np
import pytest
import torch
from torch import nn

from pth2trt.pipeline.capture.evidence.first_call import first_answer
from pth2trt.pipeline.capture.evidence.memory import refuse_later_memory, refuse_memory
from pth2trt.pipeline.capture.evidence.module_reference import module_reference
from pth2trt.pipeline.capture.evidence.probing import ProbeSet
from pth2trt.pipeline.capture.model.wrapped import WrappedModel
from pth2trt.pipeline.errors import ConversionError
from support.convert import config_for, exported

ROWS, DIMS = {"x": ["n", 3]}, {"n": (1, 6, 12)}
LAST, GRIDS, HOOKED = None, {}, set()


@dataclasses.dataclass(slots=True)
class Track:
    last: torch.Tensor | None = None


class Net(nn.Module):
    shared = None

    def __init__(self, step):
        super().__init__()
        self.step, self.layer = step, nn.Linear(3, 3)
        self.last, self.calls, self.ready = None, 0, False
        self.frames, self.nested, self.seen = collections.deque(maxlen=20), [[None]], set()
        self.ordered, self.track = collections.OrderedDict(), Track()
        self.record, self.array = types.SimpleNamespace(total=0.0), np.zeros(3, np.float32)
        self.ticks, self.queue = itertools.count(), queue.SimpleQueue()
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, x):
        return self.step(self, x)


def previous_frame(self, x):
    self.calls += 1
    last = x if self.last is None or self.last.shape != x.shape else self.last
    self.last = x  # keeps
    return x - last


def long_history(self, x):
    self.frames.append(x.mean())  # keeps
    return x - self.frames[0] if len(self.frames) == 20 else x


def nested_list(self, x):
    last = self.nested[0][0]
    self.nested[0][0] = x.mean()  # keeps
    return x if last is None else x + last - x.mean()


def sizes_seen(self, x):
    self.seen.add(len(x))  # keeps
    return x * len(self.seen)


def ordered_dict(self, x):
    first = self.ordered.setdefault("first", x.mean())  # keeps
    return x - first


def slots(self, x):
    if self.track.last is None:
        self.track.last = x.mean()  # keeps
    return x - self.track.last


def plain_object(self, x):
    self.record.total += x.mean()  # keeps
    return x + self.record.total


def numpy_array(self, x):
    self.array += 1  # keeps
    return x + torch.from_numpy(self.array)


def slow_drift_through_data(self, x):
    self.mean.data.add_(1e-6)  # keeps
    return x + self.mean


def parameter(self, x):
    self.layer.bias.data.lerp_(x.mean(0), 0.1)  # keeps
    return self.layer(x)


def class_attribute(self, x):
    last = x.mean() if Net.shared is None else Net.shared
    type(self).shared = x.mean()  # keeps
    return x - last


def module_global(self, x):
    global LAST
    last = x.mean() if LAST is None else LAST
    LAST = x.mean()  # keeps
    return x - last


def default_argument(self, x, means=[]):  # noqa: B006
    means.append(x.mean())  # keeps
    return x - means[0]


def closure():
    total = 0

    def in_closure(self, x):
        nonlocal total
        total = total + x.mean()  # keeps
        return x + total

    return in_closure


def after_a_warm_up(self, x):
    self.calls += 1  # keeps
    return x * 2 if self.calls > 5000 else x


def every_500th_call(self, x):
    self.count += 1  # keeps
    return torch.where(self.count % 500 == 0, -x, x)


def iterator(self, x):
    x = x + 1
    if next(self.ticks) % 16 == 15:  # keeps
        x = x * 2
    return x


def out_of_sight(self, x):
    self.queue.put(x.mean())
    last = self.queue.get() if self.queue.qsize() > 1 else x.mean()  # keeps
    return x - last


def first_size_wins(self, x):
    self.last = self.last or len(x)  # keeps
    return x / self.last


def examined(step, dims=DIMS):
    config = config_for(ROWS, dims)
    wrapped = WrappedModel(Net(step) if not isinstance(step, nn.Module) else step, config)
    probes = ProbeSet(config, module_reference(wrapped.run))
    refuse_memory(wrapped, probes, first_answer(probes, config))
    return wrapped, probes


@pytest.mark.parametrize(
    ("step", "named"),
    [
        (previous_frame, " (last)"),
        (long_history, " (frames)"),
        (nested_list, " (nested[0][0])"),
        (sizes_seen, " (seen)"),
        (ordered_dict, " (ordered['first'])"),
        (slots, " (track.last)"),
        (plain_object, " (record.total)"),
        (numpy_array, " (array)"),
        (slow_drift_through_data, " (mean)"),
        (parameter, " (layer.bias)"),
        (class_attribute, " (Net.shared)"),
        (module_global, " (LAST)"),
        (default_argument, " (means)"),
        (closure(), " (total)"),
        (after_a_warm_up, " (calls)"),
        (every_500th_call, " (count)"),
        (first_size_wins, " (last)"),
        (iterator, ""),
        (out_of_sight, ""),
    ],
)
def test_state_that_changes_a_result_is_refused_at_its_line(step, named):
    with pytest.raises(ConversionError) as caught:
        examined(step)
    (diagnostic,) = caught.value.diagnostics
    assert diagnostic.message == f"the model keeps state between calls{named}, and an engine keeps none"
    assert diagnostic.where.text.endswith("# keeps")
    assert (Net.shared, LAST) == (None, None)


def test_state_that_is_kept_only_at_some_sizes_is_refused_once_a_probe_meets_it():
    def only_when_long(self, x):
        if len(x) > 10:
            self.last = x.mean() if self.last is None else self.last  # keeps
            return x - self.last
        return x

    wrapped, probes = examined(only_when_long)
    probes.at({"n": 12})
    with pytest.raises(ConversionError, match="# keeps"):
        refuse_later_memory(wrapped, probes)


def double(module, inputs, output):
    return output * 2


def flag_in_attribute(self, x):
    if not self.ready:
        self.layer.register_forward_hook(double)
        self.ready = True
    return self.layer(x)


def flag_in_global(self, x):
    if id(self) not in HOOKED:
        self.layer.register_forward_hook(double)
        HOOKED.add(id(self))
    return self.layer(x)


@functools.cache
def hook_once(layer):
    layer.register_forward_hook(double)


def flag_out_of_sight(self, x):
    hook_once(self.layer)
    return self.layer(x)


def folds_on_first_call(self, x):
    if not self.ready:
        self.layer.weight.data.mul_(2)
        self.ready = True
    return self.layer(x)


def masks_its_weight(self, x):
    self.layer.weight.data *= torch.ones(3, 3).tril()
    return self.layer(x)


def limits_its_weight(self, x):
    self.layer.weight.data = torch.renorm(self.layer.weight.data, 2, 0, 0.1)
    return self.layer(x)


def cache_by_size(self, x):
    if str(x.shape) not in GRIDS:
        GRIDS[str(x.shape)] = torch.arange(x.shape[0])[:, None]
    return x + GRIDS[str(x.shape)]


def cache_for_one_size(self, x):
    if self.last is None:
        self.last = torch.arange(x.shape[0])[:, None].expand(-1, 3)
    return x + self.last


def statistics(self, x):
    self.calls += 1
    self.frames.append(x.detach())
    return x + 1


@pytest.mark.parametrize(
    "step",
    [
        flag_in_attribute,
        flag_in_global,
        flag_out_of_sight,
        folds_on_first_call,
        masks_its_weight,
        limits_its_weight,
        cache_by_size,
        cache_for_one_size,
        statistics,
    ],
)
def test_set_up_and_caches_convert(step):
    net = Net(step)
    result = exported(net, ROWS, DIMS)
    assert (net.last, net.calls, GRIDS) == (None, 0, {})
    result.assert_right_at({"n": 4})
    GRIDS.clear()


def test_a_lazy_layer_converts():
    exported(nn.Sequential(nn.LazyLinear(2)), ROWS, DIMS).assert_right_at({"n": 4})


@pytest.mark.parametrize("own_generator", [False, True])
def test_noise_is_not_taken_for_memory(own_generator):
    generator = torch.Generator() if own_generator else None

    def noisy(self, x):
        self.calls += 1
        return x + torch.rand(3, generator=generator)

    wrapped, _ = examined(noisy)
    assert wrapped.model.calls == 0


def test_a_model_with_no_state_is_called_only_a_few_times_and_at_a_small_size(monkeypatch):
    rows, run = [], WrappedModel.run

    def counted(self, feed, *arguments):
        rows.append(len(feed["x"]))
        return run(self, feed, *arguments)

    monkeypatch.setattr(WrappedModel, "run", counted)
    examined(nn.Linear(3, 3), {"n": (1, 101, 200)})
    assert rows == [101, 2, 2, 2, 2, 2, 101]


@pytest.mark.slow
def test_hooks_that_a_library_installs_on_the_first_call():
    import transformers

    class Penultimate(nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
            self.net = transformers.CLIPTextModel(transformers.CLIPTextConfig(vocab_size=20, **sizes))

        def forward(self, ids):
            return self.net(ids, output_hidden_states=True).hidden_states[-2]

    ids = {"ids": {"shape": [1, 6], "dtype": "int64", "range": [3, 19]}}
    exported(Penultimate().eval(), ids).assert_right_at({"ids": np.arange(3, 9)[None]})
