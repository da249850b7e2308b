"""`pth2trt.load` of an engine that keeps state or takes noise."""

import numpy as np
import pytest

import pth2trt
from pth2trt.pipeline.engine.session import Session
from pth2trt.pipeline.store.state import StatePair
from pth2trt.pipeline.store.structure import without
from support.engines import HISTORY, NOISY, RELU, RUNNING_SUM, WINDOW, in_order, make_case
from support.simulated_gpu import simulate

TOTAL = StatePair("total", "next_total")


@pytest.fixture(params=["onnxruntime", "simulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def load(request, monkeypatch):
    if request.param == "simulated":
        request.getfixturevalue("on_rtx")
        simulate(monkeypatch)
    runtime = "onnxruntime" if request.param == "onnxruntime" else "tensorrt"
    return lambda folder: pth2trt.load(folder, check=False, runtime=runtime)


def running_sum(folder, pair=TOTAL, structure=None, **options):
    case = make_case(folder, RUNNING_SUM, n=(1, 2, 4))
    return case.output_folder(structure or in_order("y", "next_total"), state=[pair], **options)


def test_state_is_kept_until_it_is_reset(tmp_path, load):
    engine, calls = load(running_sum(tmp_path)), np.arange(40, dtype="float32").reshape(5, 2, 4)
    assert [spec.name for spec in (*engine.inputs, *engine.outputs)] == ["x", "y"]
    for _ in range(2):
        np.testing.assert_array_equal([engine(x) for x in calls], -calls.cumsum(0))
        engine.reset()


def test_the_first_call_sets_the_batch_and_a_refused_one_changes_nothing(tmp_path, load):
    engine = load(running_sum(tmp_path))
    engine(np.ones((3, 4)))
    with pytest.raises(pth2trt.InputError, match=r"(?s)does not fit the state.*n is 2 here, and 3 before.*reset\(\)"):
        engine(np.ones((2, 4)))
    with pytest.raises(pth2trt.InputError, match=r"^input 'x' has shape \[5, 4\]: n is 5"):
        engine(np.ones((5, 4)))
    with pytest.raises(pth2trt.InputError, match="takes x; it supplies total itself, unless given by name"):
        engine(np.ones((3, 4)), np.ones((3, 4)))
    assert engine(np.ones((3, 4))).tolist() == [[-2] * 4] * 3
    engine.reset()
    assert engine(np.ones((4, 4))).tolist() == [[-1] * 4] * 4


def test_state_that_is_given_takes_the_place_of_what_was_kept(tmp_path, load):
    engine, ones = load(running_sum(tmp_path, StatePair("total", "next_total", -np.inf))), np.ones((1, 4))
    assert [engine(ones)[0, 0], engine(ones, total=ones * 10)[0, 0], engine(ones)[0, 0]] == [np.inf, -11, -12]


def test_first_values_come_from_the_state_file(tmp_path, load):
    first = {"total": np.float32([[1, 2, 3, 4]])}
    folder = running_sum(tmp_path, StatePair("total", "next_total", None), first_values=first)
    assert load(folder)(np.ones((2, 4))).tolist() == [[-2, -3, -4, -5]] * 2
    np.savez(folder / "net.state.npz", total=np.zeros((1, 4)))
    with pytest.raises(pth2trt.ConversionError, match=r"net\.state\.npz is damaged"):
        load(folder)


def test_state_that_is_the_whole_result_is_returned_and_is_the_callers_to_change(tmp_path, load):
    engine = load(running_sum(tmp_path, structure={"tensor": "next_total"}))
    engine(np.ones((1, 4)))[:] = 100
    assert engine(np.ones((1, 4))).tolist() == [[2] * 4]


def test_state_grows_from_its_smallest_size_until_it_is_full(tmp_path, load):
    case = make_case(tmp_path, HISTORY, new=(1, 2, 4), past=(0, 3, 6))
    engine = load(case.output_folder(in_order("y", "next_seen"), state=[StatePair("seen", "next_seen", 100)]))
    assert [engine(np.ones((1, count))).item() for count in (1, 4, 1, 2)] == [1, 5, 6, 8]
    with pytest.raises(pth2trt.InputError, match=r"(?s)past is 8, and the engine takes 0 to 6.*reset"):
        engine(np.ones((1, 1)))


def test_state_may_become_a_size(tmp_path, load):
    case = make_case(tmp_path, WINDOW, ranges={"start": (0, 6)})
    engine = load(case.output_folder(in_order("y", "next_start"), state=[StatePair("start", "next_start")]))
    assert [engine(np.arange(8.0)).tolist() for _ in range(3)] == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.usefixtures("device")
def test_state_stays_on_the_gpu_and_a_call_that_is_cut_short_loses_it(tmp_path, monkeypatch):
    engine, ones, copied = pth2trt.load(running_sum(tmp_path), check=False), np.ones((1, 4)), []
    engine(ones)
    for method in (Session.upload, Session.download):
        monkeypatch.setattr(Session, method.__name__, lambda s, n, *a, m=method: copied.append(n) or m(s, n, *a))
    assert (engine(ones)[0, 0], copied) == (-2, ["x", "y"])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Session, "feed_back", lambda *_: 1 / 0)
        engine(ones)
    with pytest.raises(pth2trt.InputError, match="the state is lost"):
        engine(ones)
    engine.reset()
    assert engine(ones)[0, 0] == -1


@pytest.mark.gpu
def test_calls_on_the_gpu_and_on_the_cpu_share_the_state(tmp_path):
    torch = pytest.importorskip("torch")
    engine = pth2trt.load(running_sum(tmp_path))
    results = [engine(torch.ones(2, 4, device=place)) for place in ("cuda", "cuda", "cpu", "cuda")]
    assert [(y[0, 0].item(), y.is_cuda) for y in results] == [(-1, True), (-2, True), (-3, False), (-4, True)]


def test_noise_is_drawn_unless_it_is_given(tmp_path, load):
    torch = pytest.importorskip("torch")
    kinds = {"normal": "normal", "uniform": "uniform"}
    engine = load(make_case(tmp_path, NOISY, n=(1, 2, 4)).output_folder(in_order("a", "b"), noise=kinds))
    assert [[spec.name for spec in specs] for specs in (engine.inputs, engine.noise)] == [["x"], list(kinds)]
    x = np.zeros((4, 500))
    (normal, uniform), (again, given) = engine(x), engine(x, uniform=x + 7)
    assert abs(normal.mean()) < 0.2 and abs(normal.std() - 1) < 0.2 and not np.array_equal(normal, again)
    assert 0 <= uniform.min() < 0.05 and 0.95 < uniform.max() < 1 and (given == 7).all()
    with pytest.raises(pth2trt.InputError, match="n is 3 here, and 4 before"):
        engine(x, normal=x[:3])
    torch.manual_seed(1)
    expected = torch.randn(2, 500), torch.rand(2, 500)
    torch.manual_seed(1)
    assert all(map(torch.equal, engine(torch.zeros(2, 500)), expected))


@pytest.mark.parametrize(
    ("structure", "left"),
    [
        (in_order("y", "z", "h"), in_order("y", "z")),
        ({"tuple": [in_order("y"), {"list": [in_order("h", "c")]}]}, in_order("y")),
        ({"dict": {"y": {"tensor": "y"}, "state": in_order("h", "c")}}, {"dict": {"y": {"tensor": "y"}}}),
        ({"tuple": [in_order("y", "h")]}, in_order("y")),
        ({"tuple": [{"tensor": "h"}, {"constant": None}]}, None),
    ],
)
def test_the_result_is_the_models_own_without_the_state(structure, left):
    assert without(structure, {"h", "c"}) == left


def test_onnx_runtime_needs_a_graph(tmp_path):
    folder = make_case(tmp_path, RELU, n=(1, 2, 4)).output_folder()
    with pytest.raises(pth2trt.InputError, match="holds no graph"):
        pth2trt.load(folder, runtime="onnxruntime")
    with pytest.raises(pth2trt.InputError, match="`cpu` is not a runtime"):
        pth2trt.load(folder, runtime="cpu")
