"""Writes slice assignments as ONNX the way PyTorch's two exporters do, far faster than exporting them."""

import numpy as np
import onnx
from onnx import helper

END = np.iinfo(np.int64).max


class Program:
    """`y` starts as `z`, or full of `fill`, and takes assignments."""

    def __init__(self, shape, dims, spelling, fill=None, dtype=np.float32):
        self.shape, self.dims, self.spelling, self.dtype = shape, dims, spelling, dtype
        self.nodes, self.constants, self.steps, self.rank = [], {}, [], len(shape)
        self.start = lambda feed: feed["z"].copy() if fill is None else np.full_like(feed["z"], fill)
        self.y = "z" if fill is None else self.op("Expand", np.array(fill, dtype), self.op("Shape", "z"))

    @classmethod
    def cost_volume(cls, disparities, width, spelling):
        """y[:, d, :, d:] = (x[..., d:] * z[..., :-d]).mean(1)"""
        self = cls(["n", 4, 3, "w"], {"n": (1, 2, 2), "w": width}, spelling)
        sizes = self.op("Shape", "x", end=1), [disparities], self.op("Shape", "x", start=2)
        self.y = self.op("ConstantOfShape", self.op("Concat", *sizes, axis=0))
        self.start = lambda feed: np.zeros((len(feed["x"]), disparities, *feed["x"].shape[2:]), np.float32)
        for d in range(disparities):
            pair = self._take("x", 3, slice(d, None)), self._take("z", 3, slice(-d or None))
            value = self.op("ReduceMean", self.op("Mul", *pair), [1], keepdims=0)
            index = (slice(None), d, slice(None), slice(d, None))
            self._write(index, value)
            self.steps.append((index, lambda f, _, d=d: (f["x"][..., d:] * f["z"][..., : -d or None]).mean(1)))
        return self

    def assign(self, index, add=False):
        """y[index] = x[index], or += with `add`."""
        value = self._read("x", index)
        self._write(index, self.op("Add", self._read(self.y, index), value) if add else value)
        self.steps.append((index, lambda feed, y: y[index] + feed["x"][index] if add else feed["x"][index]))

    def expected(self, feed):
        y = self.start(feed)
        for index, value in self.steps:
            y[index] = value(feed, y)
        return [y]

    def model(self):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        inputs = [helper.make_tensor_value_info(name, element, self.shape) for name in "xz"]
        nodes = [*self.nodes, helper.make_node("Identity", [self.y], ["y"])]
        constants = [onnx.numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        graph = helper.make_graph(nodes, "g", inputs, [helper.make_tensor_value_info("y", element, None)], constants)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])

    def op(self, operator, *inputs, **attributes):
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(value)
        return name

    def _take(self, x, axis, item):
        if isinstance(item, int):
            return self.op("Gather", x, item, axis=axis)
        return self.op(
            "Slice", x, [item.start or 0], [END if item.stop is None else item.stop], [axis], [item.step or 1]
        )

    def _read(self, x, index):
        for axis in reversed(range(len(index))):
            x = self._take(x, axis, index[axis])
        return x

    def _positions(self, x, axis, item):
        return self._take(self.op("Range", 0, self.op("Gather", self.op("Shape", x), axis), 1), 0, item)

    def _write(self, index, value):
        nested = self.spelling == "dynamo"
        self.y = self._nested(self.y, self.rank, 0, index, value) if nested else self._at_once(index, value)

    def _nested(self, base, rank, axis, index, value):
        """slice_scatter and select_scatter, one axis inside another."""
        if not index:
            return value
        item, dropped = index[0], isinstance(index[0], int)
        value = self._nested(self._take(base, axis, item), rank - dropped, axis + 1 - dropped, index[1:], value)
        if dropped:
            value = self.op("Unsqueeze", value, [axis])
            return self.op("ScatterElements", base, self.op("Expand", item, self.op("Shape", value)), value, axis=axis)
        perm = [{0: axis, axis: 0}.get(other, other) for other in range(rank)]
        swap = (lambda x: self.op("Transpose", x, perm=perm)) if axis else (lambda x: x)
        indices = self.op("Unsqueeze", self._positions(base, axis, item), [-1])
        return swap(self.op("ScatterND", swap(base), indices, swap(value), reduction="none"))

    def _at_once(self, index, value):
        """index_put, with a grid of coordinates."""
        columns = []
        for axis, item in enumerate(index):
            positions = [item] if isinstance(item, int) else self._positions(self.y, axis, item)
            columns.append(self.op("Unsqueeze", positions, np.arange(1, len(index) - axis)))
        total = columns[0]
        for column in columns[1:]:
            total = self.op("Add", total, column)
        grid = self.op("Shape", total)
        indices = [self.op("Unsqueeze", self.op("Expand", column, grid), [-1]) for column in columns]
        value = self.op("Reshape", value, grid, allowzero=1)
        return self.op("ScatterND", self.y, self.op("Concat", *indices, axis=-1), value)
