import numpy as np
import pytest
import torch
from torchvision import ops

from pth2trt.pipeline.errors import ConversionError
from support.graphs import fixed
from support.unordered import run_unordered


def nms_graph(batch=1, classes=1, limit=2**62, floor="", options="", then="y = Identity (kept)"):
    return f"""g (float[{batch},n,4] boxes, float[{batch},{classes},n] scores) => (int64[?,3] y)
        <int64[1] limit = {{{limit}}}, float[1] iou = {{0.5}}, float[1] floor = {{0.2}},
         int64[1] a = {{0}}, int64[1] b = {{7}}> {{
        kept = NonMaxSuppression {options} (boxes, scores, limit, iou {floor})
        {then}
    }}"""


def torchvision_nms(feed):
    kept = ops.nms(torch.tensor(feed["boxes"][0]), torch.tensor(feed["scores"][0, 0]), 0.5)
    return torch.nn.functional.pad(kept[:, None], (2, 0)).numpy()


def crowd(count, spread, seed=0):
    """Whole-number boxes, so that overlaps of exactly one half occur; and only 20 different scores."""
    generator = np.random.default_rng(seed)
    corners = generator.integers(0, spread, (1, count, 2))
    boxes = np.concatenate([corners, corners + generator.integers(0, 9, corners.shape)], 2)
    return {"boxes": boxes.astype(np.float32), "scores": generator.integers(0, 20, (1, 1, count)).astype(np.float32)}


def chain(count):
    """Each box suppresses only the next, which is the slowest case to decide."""
    left = np.arange(count, dtype=np.float32)[:, None]
    return {"boxes": (left * [1, 0, 1, 0] + [0, 0, 4, 4]).astype(np.float32)[None], "scores": -left.reshape(1, 1, -1)}


@pytest.mark.parametrize("most", [600, pytest.param(4100, marks=pytest.mark.slow)])
def test_nms_is_torchvisions_in_ties_too(most):
    result = fixed(nms_graph(), {"n": (0, 9, most)}, probes=0, build=True)
    for feed in (crowd(0, 5), crowd(1, 5), crowd(300, 6), crowd(600, 40), crowd(most, 25, seed=1), chain(301)):
        np.testing.assert_array_equal(result.run(feed)[0], torchvision_nms(feed))
        np.testing.assert_array_equal(run_unordered(result.model, feed)[0], torchvision_nms(feed))


@pytest.mark.parametrize(
    "options",
    [
        {"batch": 2, "classes": 3, "limit": 4, "floor": ", floor"},
        {"classes": 2, "options": "<center_point_box = 1>"},
        {"limit": 1},
        {"limit": 270},
    ],
)
def test_nms_options(options):
    ranges = {"boxes": (0, 1)}
    assert fixed(nms_graph(**options), {"n": (1, 9, 700)}, ranges=ranges, probes=2).fired["non-max-suppression"] == 1


def test_a_slice_of_the_result_is_the_limit():
    result = fixed(nms_graph(then="y = Slice (kept, a, b, a)"), {"n": (1, 9, 600)}, feeds=[chain(301), crowd(600, 40)])
    assert result.ops["CumSum"] == fixed(nms_graph(limit=7), {"n": (1, 9, 600)}, probes=0).ops["CumSum"]


def test_classic_nms_is_kept_only_where_it_sees_every_box():
    assert fixed(nms_graph(), {"n": (1, 9, 2000)}, probes=0, target="tensorrt").ops["NonMaxSuppression"] == 1
    assert fixed(nms_graph(limit=9), {"n": (1, 9, 5001)}, probes=0, target="tensorrt").ops["NonMaxSuppression"] == 0


def roi_graph(ratio, aligned, bins=(2, 3), mode="avg"):
    return f"""g (float[2,3,h,11] x, float[n,4] boxes, int64[n] images) => (float[n,3,{bins[0]},{bins[1]}] y) {{
        y = RoiAlign <output_height = {bins[0]}, output_width = {bins[1]}, sampling_ratio = {ratio}, mode = "{mode}",
            spatial_scale = 0.5, coordinate_transformation_mode = "{"" if aligned else "output_"}half_pixel">
            (x, boxes, images)
    }}"""


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [0, 1, 2, 3])
def test_roi_align_of_boxes_that_are_inverted_or_outside(ratio, aligned):
    def expected(feed):
        x, boxes, images = map(torch.tensor, feed.values())
        # Adaptive sampling takes no samples in an inverted box, on which torchvision's CPU kernel can crash.
        empty = (boxes[:, 2:] <= boxes[:, :2]).any(1, keepdim=True) & (aligned and ratio == 0)
        rois = torch.cat([images[:, None], torch.where(empty, 0, boxes)], 1)
        return [ops.roi_align(x, rois, (2, 3), 0.5, ratio, aligned)]

    dims, ranges = {"n": (0, 6, 40), "h": (1, 7, 14)}, {"boxes": (-8, 36)}
    result = fixed(roi_graph(ratio, aligned), dims, ranges=ranges, expected=expected, build=aligned and ratio % 2 == 0)
    assert result.ops["Loop"] == (ratio in (0, 3))


def test_roi_align_stays_for_classic_tensorrt_and_max_mode_is_refused():
    dims = {"n": (1, 2, 3), "h": (7, 7, 7)}
    assert fixed(roi_graph(2, True), dims, target="tensorrt").ops["RoiAlign"] == 1
    with pytest.raises(ConversionError, match="max mode"):
        fixed(roi_graph(2, True, mode="max"), dims)
