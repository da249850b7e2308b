"""Decides for `mutations.py` whether a fault can change a result. It uses none of pth2trt's probes or comparators."""

from dataclasses import dataclass

import numpy as np

from pth2trt.pipeline.graph.cpu_runner import GraphRunError, GraphRunner

CHANGE = 1e-3
"""Of the largest value of the same output, on the same input."""
LEAST_CHANGE = 1e-6


@dataclass(frozen=True)
class Call:
    label: str
    feed: dict
    outputs: dict


class Search:
    """The faultless graph on many random inputs within the declared sizes and ranges. The first is at `opt`."""

    def __init__(self, model, profile, count, seed):
        generator, runner, self.calls = np.random.default_rng(seed), _runner(model), []
        for number in range(count):
            sizes = {name: _size(dim, generator) if number else dim.opt for name, dim in profile.dims.items()}
            forms = [str(generator.choice(list(_FORMS))) if number else "uniform" for _ in profile.inputs]
            pairs = list(zip(profile.inputs, forms, strict=True))
            feed = {spec.name: _values(spec, spec.shape_at(sizes), form, generator) for spec, form in pairs}
            label = ", ".join([*(f"{n}={size}" for n, size in sizes.items()), *(f"{s.name} {f}" for s, f in pairs)])
            try:
                self.calls.append(Call(label, feed, runner.run(feed)))
            except GraphRunError:
                continue  # the model does not take this input

    def runs(self, mutant):
        """Whether it gives outputs of the right shapes on the first input. Any check would see one that does not."""
        try:
            outputs = _runner(mutant).run(self.calls[0].feed)
        except GraphRunError:
            return False
        return all(outputs[name].shape == wanted.shape for name, wanted in self.calls[0].outputs.items())

    def witnesses(self, mutant):
        """The calls whose result the fault changes."""
        runner = _runner(mutant)
        for call in self.calls:
            try:
                outputs = runner.run(call.feed)
            except GraphRunError:
                outputs = None
            if outputs is None or any(_differs(outputs[name], wanted) for name, wanted in call.outputs.items()):
                yield call


def _runner(model):
    return GraphRunner(model.SerializeToString(), threads=1)


def _differs(got, wanted):
    if got.shape != wanted.shape or wanted.dtype.kind != "f":
        return not np.array_equal(got, wanted)
    finite = np.isfinite(wanted)
    got, wanted = got[finite].astype(np.float64), wanted[finite].astype(np.float64)
    return not np.all(np.abs(got - wanted) <= max(CHANGE * np.abs(wanted).max(initial=0), LEAST_CHANGE))


def _size(dim, generator):
    return int(generator.choice([dim.min, dim.max, dim.sizes[generator.integers(len(dim.sizes))]], p=[0.1, 0.1, 0.8]))


def _narrow(generator, shape):
    return generator.random() + generator.normal(0, 10 ** generator.uniform(-4, 0), shape)


def _faint(generator, shape):
    return generator.choice([0, 0.5]) + generator.normal(0, 10 ** generator.uniform(-8, -1), shape)


def _on_a_grid(generator, shape):
    steps = generator.choice([1, 2, 4, 8, 10, 20, 100])
    return generator.integers(0, steps, shape, endpoint=True) / steps


def _skewed(generator, shape):
    return generator.beta(*10 ** generator.uniform(-1.5, 1, 2), shape)


def _in_two_runs(generator, shape):
    first, second = generator.choice([0, 0.5, 1], 2, replace=False)
    cuts = generator.uniform(-0.2, 1.2, (*shape[:-1], 1) if shape else ())
    before = (np.linspace(0, 1, shape[-1]) if shape else 0.5) < cuts
    return np.where(before, first, second)


_FORMS = {
    "uniform": lambda generator, shape: generator.random(shape),
    "narrow": _narrow,
    "faint": _faint,
    "on a grid": _on_a_grid,
    "skewed": _skewed,
    "in two runs": _in_two_runs,
}
"""Each gives places from 0 to 1 in the input's range."""


def _values(spec, shape, form, generator):
    is_float = "float" in spec.dtype
    low, high = spec.range or ((-1, 1) if is_float else (0, 1))
    values = low + (high - low) * np.clip(_FORMS[form](generator, shape), 0, 1)
    return np.asarray(values if is_float else np.rint(values), spec.dtype)
