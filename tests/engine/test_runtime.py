"""`pth2trt.load`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pth2trt
from pth2trt.pipeline.config.profile import Dim, Profile, TensorSpec
from pth2trt.pipeline.engine import arguments
from support.engines import FIRST_FEW, PAIR, PAIR_DIMS, POSITIVES, RELU, make_case

PROFILE = Profile(
    (TensorSpec("image", ("batch", 3, "height")), TensorSpec("mask", ("batch", "height/8"), "int64")),
    {"batch": Dim(1, 2, 4), "height": Dim(32, 64, 128, 32)},
)
STRUCTURE = {
    "dict": {"difference": {"tensor": "difference"}, "more": {"tuple": [{"tensor": "channel"}, {"constant": 7}]}}
}


@pytest.mark.parametrize(
    ("image", "mask", "reason"),
    [
        ((2, 3), (2, 8), r"'image' has shape \[2, 3\]: the engine takes \[batch, 3, height\]"),
        ((2, 4, 64), (2, 8), r"the engine takes \[batch, 3, height\]"),
        ((5, 3, 64), (5, 8), "batch is 5, and the engine takes 1 to 4"),
        ((2, 3, 40), (2, 5), "height is 40, and the engine takes 32 to 128 in steps of 32"),
        ((2, 3, 64), (3, 8), r"'mask' has shape \[3, 8\]: batch is 3 here, and 2 before"),
        ((2, 3, 64), (2, 9), "height/8 is 8, not 9"),
    ],
)
def test_a_size_outside_the_profile_is_explained(image, mask, reason):
    assert arguments.sizes_of(PROFILE, {"image": (4, 3, 96), "mask": (4, 12)}) == {"batch": 4, "height": 96}
    with pytest.raises(pth2trt.InputError, match=reason):
        arguments.sizes_of(PROFILE, {"image": image, "mask": mask})


@pytest.mark.parametrize(
    ("positional", "named", "reason"),
    [
        ([1], {}, "'mask' is missing: the engine takes image, mask"),
        ([1, 2, 3], {}, "3 inputs were given"),
        ([1, 2], {"mask": 2}, "given twice"),
        ([1], {"masks": 2}, "no input 'masks'"),
    ],
)
def test_inputs_go_in_order_or_by_name(positional, named, reason):
    assert arguments.by_name(PROFILE, [1], {"mask": 2}) == {"image": 1, "mask": 2}
    with pytest.raises(pth2trt.InputError, match=reason):
        arguments.by_name(PROFILE, positional, named)


def test_a_width_is_converted_and_a_kind_is_not():
    image, mask = PROFILE.inputs
    arguments.check_kind(image, "float64")
    arguments.check_kind(mask, "int32")
    for spec, dtype in [(image, "uint8"), (mask, "float32"), (image, "complex64")]:
        with pytest.raises(pth2trt.InputError, match=f"has type {dtype}"):
            arguments.check_kind(spec, dtype)


def test_loading_says_what_is_missing(tmp_path, no_gpu):
    with pytest.raises(pth2trt.InputError, match="not an output folder"):
        pth2trt.load(tmp_path)
    folder = make_case(tmp_path, RELU, n=(1, 2, 4)).output_folder()
    with pytest.raises(pth2trt.InputError, match="holds no fp16 engine"):
        pth2trt.load(folder, "fp16")
    with pytest.raises(pth2trt.MachineError, match="no GPU"):
        pth2trt.load(str(folder))


@pytest.fixture
def pair(tmp_path, device):
    case = make_case(tmp_path, PAIR, **PAIR_DIMS)
    with pth2trt.load(case.output_folder(STRUCTURE, profiles=[{"n": {"min": 1, "opt": 1, "max": 1}}])) as engine:
        yield engine


def images(n, h, seed=0):
    return np.random.default_rng(seed).normal(size=(2, n, 3, h, 8)).astype("float32")


def test_it_returns_the_models_structure_and_each_result_stays(pair):
    calls = [images(n, h) for n, h in [(2, 8), (4, 16), (1, 4), (2, 8)]]
    for (left, right), result in [(call, pair(call[0], right=call[1])) for call in calls]:
        np.testing.assert_array_equal(result["difference"], left - right)
        np.testing.assert_array_equal(result["more"][0], (left - right).argmax(1))
        assert result["more"][1] == 7


def test_views_and_other_widths_are_taken(pair):
    left, right = images(2, 8)
    result = pair(left.swapaxes(2, 3), right.astype("float64")[::-1])
    np.testing.assert_array_equal(result["difference"], left.swapaxes(2, 3) - right[::-1])


def test_a_refused_call_leaves_the_engine_usable(pair):
    with pytest.raises(pth2trt.InputError, match="steps of 4"):
        pair(*images(2, 6))
    assert pair(*images(2, 8))["difference"].shape == (2, 3, 8, 8)


def test_threads_do_not_see_each_others_results(pair):
    def agrees(seed):
        left, right = images(1 + seed % 4, 8, seed)
        return np.array_equal(pair(left, right)["difference"], left - right)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(40)))


def test_tensors_come_back_on_their_device(pair, device):
    torch = pytest.importorskip("torch")
    for place in ["cpu", "cuda"] if device == "gpu" else ["cpu"]:
        with torch.cuda.stream(torch.cuda.Stream() if place == "cuda" else None):
            left = torch.randn(2, 3, 8, 8, device=place, requires_grad=True).transpose(2, 3)
            right = torch.randn(385, device=place)[1:].view(2, 3, 8, 8)
            result = pair(left, right)
            assert result["difference"].device == left.device
            assert torch.equal(result["difference"], left - right)
            assert torch.equal(result["more"][0], (left - right).argmax(1))


def test_an_outputs_size_may_depend_on_the_data(tmp_path, device):
    engine = pth2trt.load(make_case(tmp_path, POSITIVES, n=(4, 50, 800)).output_folder())
    for shift in (2, 700, 0, 5):
        values = shift - np.arange(800, dtype="float32")[None]
        assert engine(values).tolist() == values[:, :shift].tolist()
        if device == "gpu":
            tensor = pytest.importorskip("torch").tensor(values, device="cuda")
            assert engine(tensor).tolist() == values[:, :shift].tolist()


@pytest.mark.usefixtures("device")
def test_an_inputs_values_may_be_sizes(tmp_path):
    engine = pth2trt.load(make_case(tmp_path, FIRST_FEW, ranges={"k": (1, 3)}, n=(4, 5, 8)).output_folder())
    assert [engine(np.arange(5.0), k=[k]).tolist() for k in (3, 1)] == [[0, 1, 2], [0]]
    engine.close()
    with pytest.raises(pth2trt.InputError, match="closed"):
        engine(np.arange(5.0), k=[1])
