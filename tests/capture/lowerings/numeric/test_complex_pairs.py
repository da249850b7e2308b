import pytest
import torch
from torch.nn import functional

from pth2trt.pipeline.capture.lowering import Unsupported
from pth2trt.pipeline.capture.lowerings.numeric.pairs.rewrite import as_real_pairs
from support.lowered import Function, assert_close

aten = torch.ops.aten


def written_through_views(z, w, x):
    out = torch.zeros(3, 4, dtype=torch.cfloat)
    out[:2, 1:] = z[:2, :3] * w[1:, 1:]
    out[2] += x[0]
    out.real.mul_(2)
    return out


KINDS = {
    "arithmetic": lambda z, w, x: (
        *(z + w, z - x, x - z, 2 - z, z + 1j, x + 2j, (1 + 2j) - x, torch.add(x, z, alpha=2j), -z, z + x[0, 0]),
        *(z * w, z * x[0], 1j * x, z * (2 - 1j), z / w, x / z, z / x, 1 / z, x / 2j, z / 3, torch.arange(4) * 1j),
        *(z**2, z**0.7, z**-1, z**w, 2**z, (1 + 1j) ** x, z == w, z != z, z.isfinite()),
    ),
    "functions": lambda z, w, x: (
        *(z.abs(), z.angle(), z.conj() * w, z.sgn(), z.exp(), z.log(), z.log10(), z.sqrt(), z.rsqrt(), z.log1p()),
        *(z.sin(), z.cos(), z.tan(), z.sinh(), z.cosh(), z.tanh(), z.sigmoid(), torch.polar(x.abs(), z.real)),
    ),
    "products": lambda z, w, x: (
        *(z @ w.mH, z[0] @ w.T, torch.vdot(z[0], w[0]), torch.einsum("ab,cb,cd->ad", z, w, z), z[0].outer(x[0])),
        *(functional.linear(z, w, w[:, 0]), functional.conv1d(z[None], w[:2, :3, None], w[0, :2])),
        torch.addmm(z[:, :3], z, w.T, beta=0.5),
    ),
    "layout": lambda z, w, x: (
        *(z.T.reshape(2, 6), z[None].expand(2, -1, -1)[..., ::2], z.flip(0).roll(1, 1), torch.cat([z, x], -1)),
        *(*z.chunk(2, -1), torch.stack([z, w], -1), z[torch.tensor([2, 0])], functional.pad(z, (1, 0), value=2)),
        *(torch.where(x > 0, z, x), torch.where(x > 0, z, 0), z.masked_fill(x > 0, 1j), z.tril(), z.diagonal()),
        *(
            torch.fft.fftshift(z),
            z.view(torch.float32),
            x.view(torch.cfloat),
            torch.view_as_real(z.T).transpose(0, 1).view(-1),
        ),
    ),
    "reductions": lambda z, w, x: (z.sum(-1), z.mean(), z.cumsum(0), z.var(1), z.std(), z.norm(), z.norm(dim=1)),
    "types": lambda z, w, x: (
        *(x.to(torch.cfloat) * z, z.to(torch.cdouble) * w, x.type_as(z), torch.ones_like(z), z.new_zeros(2)),
        *(torch.full((2,), 1 + 2j), torch.zeros_like(z, dtype=torch.float32), z * torch.tensor([1j, 2, 3, 4])),
    ),
    "systems": lambda z, w, x: (
        *(torch.linalg.inv(z[:, :3] + 3 * torch.eye(3)), torch.linalg.solve(z[:, :3] + 3 * torch.eye(3), w)),
        *(z.prod(), z.prod(1, keepdim=True), z.cumprod(1)),
    ),
    "writes": written_through_views,
    "saved transforms": lambda z, w, x: (torch.fft.ifft2(z), torch.fft.hfft(x), torch.fft.irfft(torch.fft.rfft(x) * 2)),
}


def rewritten(function, *inputs, **members):
    return as_real_pairs(torch.export.export(Function(function, **members), inputs, strict=False))


@pytest.mark.parametrize("kind", KINDS)
def test_only_real_arithmetic_is_left(kind):
    def function(pairs, x, w):
        return KINDS[kind](torch.view_as_complex(pairs), w, x)

    inputs, w = (torch.randn(3, 4, 2), torch.randn(3, 4)), torch.nn.Parameter(torch.randn(3, 4, dtype=torch.cfloat))
    program = rewritten(function, *inputs, w=w)
    for node in program.graph.nodes:
        if node.op == "call_function" and torch.is_tensor(node.meta.get("val")) and node.meta["val"].is_complex():
            assert node.target == aten.view_as_complex.default
            assert all(user.op == "output" for user in node.users)
    with torch.no_grad():
        assert_close(program.module()(*inputs), function(*inputs, w))


def test_a_real_program_is_not_touched():
    program = torch.export.export(Function(lambda x: x.abs().conj()), (torch.ones(2),), strict=False)
    assert as_real_pairs(program) is program


def test_an_operator_with_no_real_form_is_refused_by_name():
    with pytest.raises(Unsupported, match="linalg_eig of complex values") as refusal:
        rewritten(lambda x: torch.linalg.eig(x)[0].abs(), torch.randn(3, 3))
    assert "eig" in refusal.value.node.name
