"""Each built-in stand-in against loops that share no code with it, one argument at a time."""

import itertools
import math

import pytest
import torch

from pth2trt.pipeline.capture.extensions.kernel import NoStandIn
from pth2trt.pipeline.capture.extensions.known import (
    dcn_v2,
    flash_attn,
    flownet2,
    mamba,
    mmcv,
    spatial_correlation_sampler,
    xformers,
)

SCRATCH = torch.empty(0)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def every(*sizes):
    return itertools.product(*map(range, sizes))


def assert_same(got, expected):
    assert expected.abs().max() > 0
    torch.testing.assert_close(got, expected, rtol=1e-6, atol=1e-6)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def sample(image, y, x):
    """Bilinear, as a sum over every pixel of [..., height, width]."""
    rows, columns = (
        (1 - (torch.arange(n) - at).abs()).clamp(min=0) for n, at in zip(image.shape[-2:], (y, x), strict=True)
    )
    return (image * rows[:, None] * columns).sum((-2, -1))


def window_count(size, kernel, stride, padding, dilation):
    return len(range(-padding, size + padding - dilation * (kernel - 1), stride))


def deformable_case(kernel=(2, 3), stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1, offset_groups=1):
    image, weight, bias = randn(2, 4, 5, 6), randn(6, 4 // groups, *kernel), randn(6)
    out = list(map(window_count, (5, 6), kernel, stride, padding, dilation))
    offset, mask = 2 * randn(2, offset_groups, *kernel, 2, *out), randn(2, offset_groups, *kernel, *out)
    dense = torch.zeros(6, 4, *kernel, dtype=torch.float64)
    for filter_ in range(6):
        first = filter_ // (6 // groups) * (4 // groups)
        dense[filter_, first : first + 4 // groups] = weight[filter_]
    plain, masked = (torch.zeros(2, 6, *out, dtype=torch.float64) for _ in range(2))
    for n, g, i, j, y, x in every(2, offset_groups, *kernel, *out):
        channels = slice(g * 4 // offset_groups, (g + 1) * 4 // offset_groups)
        row = y * stride[0] - padding[0] + i * dilation[0] + offset[n, g, i, j, 0, y, x]
        column = x * stride[1] - padding[1] + j * dilation[1] + offset[n, g, i, j, 1, y, x]
        term = dense[:, channels, i, j] @ sample(image[n, channels], row, column)
        plain[n, :, y, x] += term
        masked[n, :, y, x] += term * mask[n, g, i, j, y, x]
    return image, weight, bias, offset.flatten(1, 4), mask.flatten(1, 3), plain, masked


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"stride": (2, 1)},
        {"padding": (0, 2)},
        {"dilation": (3, 2)},
        {"groups": 2},
        {"offset_groups": 2},
        {"groups": 2, "offset_groups": 4, "stride": (2, 3), "padding": (1, 0)},
    ],
    ids=str,
)
def test_deformable_convolution(change):
    given = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1, "offset_groups": 1} | change
    image, weight, bias, offset, mask, plain, masked = deformable_case(**given)
    pairs = [(2, 3), given["stride"], given["padding"], given["dilation"]]
    height_first, width_first = [n for pair in pairs for n in pair], [n for pair in pairs for n in pair[::-1]]
    groups, output = (given["groups"], given["offset_groups"]), torch.empty_like(plain)
    mmcv.deform_conv_forward(image, weight, offset, output, SCRATCH, SCRATCH, *width_first, *groups, 2)
    assert_same(output, plain)
    for with_bias in (False, True):
        tensors = (image, weight, bias, SCRATCH, offset, mask, output, SCRATCH)
        mmcv.modulated_deform_conv_forward(*tensors, *height_first, *groups, with_bias)
        assert_same(output, masked + with_bias * bias[:, None, None])
    if given["groups"] == 1:
        got = dcn_v2.dcn_v2_forward(image, weight, bias, offset, mask, *height_first, given["offset_groups"])
        assert_same(got, masked + bias[:, None, None])


def test_deformable_groups_that_do_not_fit_the_offsets():
    image, weight, bias, offset, mask, *_ = deformable_case()
    with pytest.raises(ValueError, match="2 deformable groups take 24 offset channels, not 12"):
        dcn_v2.dcn_v2_forward(image, weight, bias, offset, mask, 2, 3, 1, 1, 0, 0, 1, 1, 2)


def test_deformable_attention():
    shapes, starts = [(3, 4), (2, 1)], [3, 0]  # not in order, and with a gap
    value, weights = randn(2, 15, 3, 2), randn(2, 4, 3, 2, 2)
    locations = torch.rand(2, 4, 3, 2, 2, 2, dtype=torch.float64) * 2 - 0.5
    expected = torch.zeros(2, 4, 3, 2, dtype=torch.float64)
    for n, query, head, level, point in every(*weights.shape):
        (height, width), (x, y) = shapes[level], locations[n, query, head, level, point]
        image = value[n, starts[level] :][: height * width, head].T.reshape(2, height, width)
        found = sample(image, y * height - 0.5, x * width - 0.5)
        expected[n, query, head] += found * weights[n, query, head, level, point]
    got = mmcv.ms_deform_attn_forward(value, torch.tensor(shapes), torch.tensor(starts), locations, weights, 64)
    assert_same(got, expected.flatten(2))


def pixel(image, y, x):
    inside = 0 <= y < image.shape[2] and 0 <= x < image.shape[3]
    return image[:, :, y, x] if inside else torch.zeros_like(image[:, :, 0, 0])


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"kernel_size": (2, 3)},
        {"stride": (2, 3)},
        {"padding": (1, 2)},
        {"dilation_patch": (2, 3)},
        {"kernel_size": (2, 2), "dilation": (3, 2), "padding": (2, 0), "stride": (1, 2)},
        {"patch_size": (2, 4), "dilation_patch": (2, 3)},
    ],
    ids=str,
)
def test_correlation(change):
    ones = dict.fromkeys(("kernel_size", "stride", "dilation", "dilation_patch"), (1, 1))
    given = {**ones, "patch_size": (3, 5), "padding": (0, 0), **change}
    order = ("kernel_size", "patch_size", "padding", "dilation", "dilation_patch", "stride")
    kernel, patch, padding, dilation, step, stride = (given[name] for name in order)
    first, second = randn(2, 3, 5, 6), randn(2, 3, 5, 6)
    out = list(map(window_count, (5, 6), kernel, stride, padding, dilation))
    expected = torch.zeros(2, *patch, *out, dtype=torch.float64)
    for u, v, row, column, i, j in every(*patch, *out, *kernel):
        y, x = row * stride[0] - padding[0] + i * dilation[0], column * stride[1] - padding[1] + j * dilation[1]
        dy, dx = u * step[0] - step[0] * (patch[0] - 1) // 2, v * step[1] - step[1] * (patch[1] - 1) // 2
        expected[:, u, v, row, column] += (pixel(first, y, x) * pixel(second, y + dy, x + dx)).sum(1)
    assert_same(spatial_correlation_sampler.SpatialCorrelationSampler(**given)(first, second), expected)
    output = torch.empty_like(expected)
    mmcv.correlation_forward(first, second, output, *(number for name in order for number in given[name]))
    assert_same(output, expected)


@pytest.mark.parametrize(
    ("pad", "reach", "stride", "step"), [(2, 2, 1, 1), (3, 3, 1, 2), (1, 2, 1, 1), (3, 1, 2, 1), (2, 2, 3, 2)]
)
def test_flownet_correlation(pad, reach, stride, step):
    first, second, output = randn(2, 3, 5, 6), randn(2, 3, 5, 6), randn(0)
    flownet2.forward(first, second, SCRATCH, SCRATCH, output, pad, 1, reach, stride, step, 1)
    shifts = [count * step for count in range(-(reach // step), reach // step + 1)]
    rows, columns = (range(reach - pad, size + pad - reach, stride) for size in (5, 6))
    places = itertools.product(shifts, shifts, rows, columns)
    means = [(pixel(first, y, x) * pixel(second, y + dy, x + dx)).mean(1) for dy, dx, y, x in places]
    assert_same(output, torch.stack(means, 1).view(2, -1, len(rows), len(columns)))


def attended(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None):
    """One sequence: [length, heads, depth]."""
    result = torch.zeros(*q.shape[:2], v.shape[2], dtype=q.dtype)
    for i, head in every(*q.shape[:2]):
        at, shared, scores = i + len(k) - len(q), head // (q.shape[1] // k.shape[1]), {}
        for j in range(len(k)):
            if (causal and j > at) or 0 <= window_size[0] < at - j or 0 <= window_size[1] < j - at:
                continue
            score = float(q[i, head] @ k[j, shared]) * (softmax_scale or q.shape[2] ** -0.5)
            score = softcap * math.tanh(score / softcap) if softcap else score
            scores[j] = math.exp(score - (0 if alibi_slopes is None else alibi_slopes[head] * abs(at - j)))
        for j, score in scores.items():
            result[i, head] += v[j, shared] * score / sum(scores.values())
    return result


SLOPES = torch.tensor([0.5, 0.25, 1.0, 0.125], dtype=torch.float64)
FLASH_ARGUMENTS = [
    *({}, {"softmax_scale": 0.9}, {"causal": True}, {"softcap": 0.7}, {"alibi_slopes": SLOPES}),
    *({"window_size": window} for window in ((1, 2), (0, -1), (-1, 1))),
    {"causal": True, "window_size": (1, 2), "softcap": 0.7},
    {"causal": True, "alibi_slopes": SLOPES, "softcap": 0.7},
]


@pytest.mark.parametrize("given", FLASH_ARGUMENTS, ids=lambda given: " ".join(given))
def test_flash_attention(given):
    lengths = [(3, 5), (5, 3), (4, 4)]
    qs, kvs = [randn(2, n, 4, 3) for n, _ in lengths], [randn(2, n, 2, 2, 3) for _, n in lengths]
    expected = [
        torch.stack([attended(q[n], *kv[n].unbind(1), **given) for n in range(2)])
        for q, kv in zip(qs, kvs, strict=True)
    ]
    for q, kv, wanted in zip(qs, kvs, expected, strict=True):
        assert_same(got := flash_attn.flash_attn_kvpacked_func(q, kv, **given), wanted)
        assert got.is_contiguous()
    q, kv, wanted = (torch.cat([x[0] for x in each]) for each in (qs, kvs, expected))
    bounds = [torch.tensor(each, dtype=torch.int32) for each in ([0, 3, 3, 8, 12], [0, 5, 5, 8, 12])]
    assert_same(flash_attn.flash_attn_varlen_kvpacked_func(q, kv, *bounds, 5, 5, **given), wanted)
    qkv = randn(12, 3, 4, 3)
    wanted = torch.cat([attended(*part.unbind(1), **given) for part in qkv.split([3, 5, 4])])
    assert_same(flash_attn.flash_attn_varlen_qkvpacked_func(qkv, bounds[0], 5, **given), wanted)
    assert_same(flash_attn.flash_attn_qkvpacked_func(qkv[None, :3], **given)[0], wanted[:3])


def test_flash_attention_reads_no_key_past_the_last_sequence():
    x, bounds = randn(7, 4, 3), torch.tensor([0, 2, 5])
    expected = torch.cat([attended(part, part, part) for part in (x[:2], x[2:5])])
    assert_same(flash_attn.flash_attn_varlen_func(x, x, x, bounds, bounds, 3, 3)[:5], expected)


def test_flash_attention_with_slopes_for_each_row():
    q, slopes = randn(2, 3, 4, 3), torch.stack([SLOPES, SLOPES.flip(0)])
    expected = torch.stack([attended(q[n], q[n], q[n], alibi_slopes=slopes[n]) for n in range(2)])
    assert_same(flash_attn.flash_attn_func(q, q, q, alibi_slopes=slopes), expected)


@pytest.mark.parametrize("heads", [(), (2,), (2, 3)], ids=str)
@pytest.mark.parametrize("bias", ["none", "tensor", "causal", "causal from the end"])
def test_xformers_attention(heads, bias):
    q, k, v = randn(2, 3, *heads, 4), randn(2, 5, *heads, 4), randn(2, 5, *heads, 6)
    hidden = torch.full((3, 5), -math.inf, dtype=torch.float64)
    given, added = {
        "none": (None, 0),
        "tensor": (randn(2, *heads, 3, 5),) * 2,
        "causal": (xformers.LowerTriangularMask(), hidden.triu(1)),
        "causal from the end": (xformers.LowerTriangularFromBottomRightMask(), hidden.triu(3)),
    }[bias]
    for scale in (None, 0.9):
        weights = (torch.einsum("bq...d,bk...d->b...qk", q, k) * (scale or 0.5) + added).softmax(-1)
        expected = torch.einsum("b...qk,bk...d->bq...d", weights, v)
        assert_same(xformers.memory_efficient_attention(q, k, v, given, scale=scale), expected)


def scanned(u, delta, a, b, c, D=None, z=None, delta_bias=None, delta_softplus=False):
    def at(x, n, channel, t):
        return (
            x[channel] if x.dim() == 2 else x[n, :, t] if x.dim() == 3 else x[n, channel * x.shape[1] // len(a), :, t]
        )

    y, states = torch.zeros_like(u), torch.zeros(len(u), *a.shape, dtype=u.dtype)
    for n, channel, t in every(*u.shape):
        step = delta[n, channel, t] + (0 if delta_bias is None else delta_bias[channel])
        step = math.log1p(math.exp(step)) if delta_softplus else step
        states[n, channel] *= (step * a[channel]).exp()
        states[n, channel] += step * at(b, n, channel, t) * u[n, channel, t]
        y[n, channel, t] = states[n, channel] @ at(c, n, channel, t) + (
            0 if D is None else D[channel] * u[n, channel, t]
        )
    return y if z is None else y * z / (1 + (-z).exp()), states


@pytest.mark.parametrize("layout", [(4, 3), (2, 3, 5), (2, 1, 3, 5), (2, 2, 3, 5)], ids=str)
@pytest.mark.parametrize("extra", ["", "D", "z", "delta_bias", "delta_softplus"])
def test_selective_scan(layout, extra):
    tensors = (randn(2, 4, 5), randn(2, 4, 5), -randn(4, 3).abs(), randn(*layout), randn(*layout))
    values = {"D": randn(4), "z": randn(2, 4, 5), "delta_bias": randn(4), "delta_softplus": True}
    given = {name: value if name == extra else None for name, value in values.items()}
    y, state = scanned(*tensors, **given)
    assert_same(mamba.selective_scan_fn(*tensors, **given), y)
    assert_same(mamba.selective_scan_fn(*tensors, **given, return_last_state=True)[1], state)
    ungated, saved, *gated = mamba.fwd(*tensors, *given.values())
    assert_same(gated[0] if gated else ungated, y)
    assert_same(saved[:, :, -1, 1::2], state)


def test_the_fused_path_of_mamba():
    xz, taps, bias, a, d, delta_bias = randn(2, 8, 5), randn(4, 1, 3), randn(4), -randn(4, 3).abs(), randn(4), randn(4)
    to_x, to_delta, to_out, out_bias = randn(2 + 3 + 3, 4), randn(4, 2), randn(6, 4), randn(6)
    x = torch.zeros(2, 4, 5, dtype=torch.float64) + bias[:, None]
    for t, back in every(5, 3):
        x[:, :, t] += taps[:, 0, 2 - back] * xz[:, :4, t - back] * (t >= back)
    x = x * x.sigmoid()
    y, _ = scanned(x, to_delta @ to_x[:2] @ x, a, to_x[2:5] @ x, to_x[5:] @ x, d, xz[:, 4:], delta_bias, True)
    got = mamba.mamba_inner_fn(xz, taps, bias, to_x, to_delta, to_out, out_bias, a, D=d, delta_bias=delta_bias)
    assert_same(got, (to_out @ y).mT + out_bias)


X, BOUNDS = torch.ones(1, 2, 2, 2), torch.tensor([0, 2])
PACKED = (X[0], X[0], X[0], BOUNDS, BOUNDS, 2, 2)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: flash_attn.flash_attn_func(X, X, X, 0.1), "dropout_p"),
        (lambda: flash_attn.flash_attn_func(X, X, X, return_attn_probs=True), "return_attn_probs"),
        (lambda: flash_attn.flash_attn_varlen_func(*PACKED, block_table=X), "block_table"),
        (lambda: flash_attn.flash_attn_varlen_func(*PACKED, alibi_slopes=X[0, 0]), "alibi_slopes"),
        (lambda: xformers.memory_efficient_attention(X, X, X, p=0.1), "dropout"),
        (lambda: xformers.memory_efficient_attention(X, X, X, X.bool()), "attn_bias"),
        (lambda: xformers.memory_efficient_attention(X, X, X, X[0]), "another rank"),
        (lambda: flownet2.forward(X, X, X, X, X, 3, 3, 1, 1, 1, 1), "kernel_size"),
        (lambda: mamba.selective_scan_fn(X[0], X[0], X[0, 0].cfloat(), X, X), "complex"),
        (lambda: mamba.mamba_inner_fn(*[X] * 8, b_rms_weight=X), "RMS"),
        (lambda: mamba.mamba_inner_fn(*[X] * 8, B_proj_bias=X), "B_proj_bias"),
    ],
)
def test_an_argument_that_is_not_honoured_is_refused(call, named):
    with pytest.raises(NoStandIn, match=named):
        call()
