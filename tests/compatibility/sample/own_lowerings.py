"""A model that needs the manual's lowering, and a lowering for each other field that the manual lists."""

import copy

import numpy as np
import torch
from onnxscript import opset18 as op

from pth2trt import Lowering

aten = torch.ops.aten


@torch.library.custom_op("acme::soft_clamp", mutates_args=())
def soft_clamp(x: torch.Tensor, limit: float) -> torch.Tensor:
    return torch.from_numpy(np.tanh(x.numpy() / limit) * limit)


soft_clamp.register_fake(lambda x, limit: torch.empty_like(x))


def untraceable(x):
    return torch.from_numpy(np.exp(x.numpy()))


class Custom(torch.nn.Module):
    def forward(self, x):
        return soft_clamp(x, 0.5), untraceable(x), torch.cosh(x), torch.sinh(x), torch.tan(x)


class Plain(torch.nn.Module):
    """Built-in lowerings take these operators, which also export without them."""

    def forward(self, x):
        return torch.tan(x), x[:, :1].squeeze(), torch.cdist(x, x + 1)


def replace_sinh(program):
    for node in program.graph.find_nodes(op="call_function", target=aten.sinh.default):
        with program.graph.inserting_before(node):
            exp = program.graph.call_function(aten.exp.default, node.args)
            cosh = program.graph.call_function(aten.cosh.default, node.args)
        exp.meta, cosh.meta = dict(node.meta), dict(node.meta)
        node.target, node.args = aten.sub.Tensor, (exp, cosh)
    program.graph_module.recompile()
    return copy.copy(program)  # The same object would mean that it declines.


def exp(x):
    return x.exp()


def cosh(x):
    return (x.exp() + (-x).exp()) / 2


def tan_symbolic(g, x):
    return g.op("Div", g.op("Sin", x), g.op("Cos", x))


DECLINES = Lowering(
    "declines",
    "Leaves each call to the next lowering.",
    calls={torch.cosh: lambda x: NotImplemented},
    decompositions={torch.ops.acme.soft_clamp.default: lambda x, limit: NotImplemented},
)
PATCHES = Lowering("by-patch", "Exp in PyTorch.", patches={"own_lowerings:untraceable": lambda original: exp})
CALLS = Lowering("by-call", "Cosh from Exp.", calls={torch.cosh: cosh})
REWRITE = Lowering("by-rewrite", "Sinh from Cosh.", rewrite=replace_sinh)
TRANSLATIONS = Lowering(
    "by-translation", "Tan from Sin and Cos.", translations={aten.tan.default: lambda x: op.Div(op.Sin(x), op.Cos(x))}
)
SYMBOLICS = Lowering("by-symbolic", "Tan from Sin and Cos.", symbolics={"aten::tan": tan_symbolic})
