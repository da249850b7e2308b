import numpy as np
import pytest

from pth2trt.pipeline.checks.criteria import Criteria
from pth2trt.pipeline.checks.judge import OutputJudge
from pth2trt.pipeline.config.verify_section import VerifySettings
from pth2trt.pipeline.errors import InputError
from pth2trt.pipeline.graph.shapes.declared import read_declared
from pth2trt.pipeline.precision.int8.placement import placement_faults
from support.precisions import normal, save_graph

LOGITS = normal(4, 1000, scale=1) - 8
DETECTOR = """g (float[50,4] b, float[50] s, int64[50] l) => (float[9,4] boxes, float[9] scores, int64[9] labels,
    float[50] all) { scores, order = TopK(s, k) boxes = Gather(b, order) labels = Gather(l, order) all = Relu(s) }"""
DETECTIONS = {"boxes": normal(20, 4, scale=100), "scores": np.linspace(1, 0.5, 20), "labels": np.arange(20) % 3}


def verdict(precision, got, want, **tolerance):
    judge = OutputJudge(Criteria(precision, VerifySettings(tolerance={precision: tolerance}), {}, ""))
    judge.add("n=4", {"x": np.zeros((4, 1))}, {"y": got}, {"y": want})
    return judge.verdict()


def noisy(size):
    return LOGITS + normal(4, 1000, seed=1, scale=size)


def test_garbage_with_a_good_raw_cosine_fails():
    garbage = normal(4, 1000, seed=1, scale=1) - 8
    assert np.vdot(garbage, LOGITS) / np.linalg.norm(garbage) / np.linalg.norm(LOGITS) > 0.98
    result = verdict("int8", garbage, LOGITS)
    assert "centred cosine" in result.errors[0].message
    assert result.figures["top1"] == 0


def test_a_wrong_gain_fails_though_its_cosine_is_one():
    assert "relative error 1 " in verdict("int8", LOGITS * 2, LOGITS).errors[0].message


@pytest.mark.parametrize(("noise", "warnings", "errors"), [(0.01, 0, 0), (0.2, 1, 0), (0.8, 0, 1)])
def test_fp16_warns_and_then_fails(noise, warnings, errors):
    result = verdict("fp16", noisy(noise), LOGITS)
    assert (len(result.warnings), len(result.errors)) == (warnings, errors)


def test_one_bad_sample_fails_among_good_ones():
    got = np.vstack([LOGITS[:3], noisy(0.8)[3:]])
    assert "at n=4" in verdict("fp16", got, LOGITS).errors[0].message


def test_tolerances_are_set_by_precision_and_output():
    assert not verdict("fp16", noisy(0.8), LOGITS, error=0.2).errors
    assert verdict("fp16", noisy(0.8), LOGITS, error=0.2, outputs={"y": {"error": 0.05}}).errors
    assert verdict("fp16", noisy(0.8), LOGITS, error=0.2, top1=1).errors


def test_only_a_new_nan_or_infinity_fails():
    broken = LOGITS.copy()
    broken[0, 0] = -np.inf
    assert "1 NaN or infinite" in verdict("int8", broken, LOGITS).errors[0].message
    assert not verdict("fp16", broken, broken).errors


def test_masked_logits_do_not_hide_the_error_of_the_rest():
    hidden = np.arange(1000) > 500
    assert verdict("fp16", np.where(hidden, -1e9, noisy(0.8)), np.where(hidden, -1e9, LOGITS)).errors


def test_integer_outputs_are_held_to_agreement():
    classes = np.arange(400).reshape(4, 100)
    assert not verdict("fp16", np.where(classes == 7, 0, classes), classes).errors
    assert verdict("fp16", classes // 2 * 2, classes).errors


def test_a_plain_output_must_keep_its_shape_and_order():
    assert "has shape" in verdict("fp16", LOGITS[:, 1:], LOGITS).errors[0].message
    assert verdict("fp16", LOGITS[::-1], LOGITS).errors


def detections_verdict(folder, precision, got):
    save_graph(folder / "g.onnx", DETECTOR, {"k": np.array([9])})
    judge = OutputJudge.for_graph(folder / "g.onnx", precision, VerifySettings())
    assert "all" not in judge.criteria.selected
    judge.add("", {"x": np.zeros((1, 3))}, got, DETECTIONS)
    return judge.verdict()


def test_detections_are_a_set_below_fp32(tmp_path):
    shuffled = {name: values[:0:-1] for name, values in DETECTIONS.items()}
    result = detections_verdict(tmp_path, "fp16", shuffled)
    assert (result.errors, result.figures["agreement"], result.figures["error"]) == ((), 0.95, 0)
    assert detections_verdict(tmp_path, "fp32", shuffled).errors


@pytest.mark.parametrize(
    "got",
    [
        {name: values[:10] for name, values in DETECTIONS.items()},
        {name: values[:0] for name, values in DETECTIONS.items()},
        {name: values[[0] * 20] for name, values in DETECTIONS.items()},
        {**DETECTIONS, "labels": np.roll(DETECTIONS["labels"], 1)},
        {**DETECTIONS, "boxes": DETECTIONS["boxes"] + 30},
    ],
)
def test_lost_repeated_moved_or_relabelled_detections_fail(tmp_path, got):
    assert detections_verdict(tmp_path, "fp16", got).errors


PAIR = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"
CONV = f"{PAIR} w = DequantizeLinear<axis=0>(k, each) c = Conv(d, w)"


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (f"{CONV} y = Add(c, d)", None),
        (f"{CONV} y = Add(c, x)", "skip connection"),
        (f"{CONV.replace('z)', 'seven)')} y = Relu(c)", "zero point"),
        (f"{CONV.replace('z)', 'unsigned)')} y = Relu(c)", "signed int8"),
        (f"{CONV.replace(' s,', ' infinite,')} y = Relu(c)", "finite"),
        (f"{CONV.replace('axis=0', 'axis=1')} y = Relu(c)", "output channels"),
        (f"{CONV.replace('Conv(d', 'Conv(x')} y = Relu(c)", "only one quantised input"),
        (f"{CONV} p = QuantizeLinear(c, s, z) e = DequantizeLinear(p, s, z) y = Relu(e)", "bias or activation"),
        (f"{CONV} p = QuantizeLinear(x, s, z) e = DequantizeLinear(p, s, z) y = Add(c, e)", "pair already"),
        (f"{PAIR} y = Softmax(d)", "Softmax"),
        (f"{PAIR} i = ConvInteger(q, k) y = Cast<to=1>(i)", "integer operator"),
    ],
)
def test_placement_faults_are_named_at_their_line(tmp_path, body, fault):
    constants = {"s": 0.1, "infinite": np.inf, "z": np.int8(0), "seven": np.int8(7), "unsigned": np.uint8(0)}
    constants |= {"k": np.ones((16, 16, 1, 1), np.int8), "each": np.ones(16, np.float32)}
    save_graph(tmp_path / "g.onnx", f"g (float[1,16,4,4] x) => (float[1,16,4,4] y) {{ {body} }}", constants)
    faults = placement_faults(read_declared(tmp_path / "g.onnx").graph)
    assert (fault in faults[0].message and faults[0].where) if fault else not faults


def test_a_tolerance_for_an_unknown_output_is_refused(tmp_path):
    save_graph(tmp_path / "g.onnx", DETECTOR, {"k": np.array([9])})
    settings = VerifySettings(tolerance={"fp16": {"outputs": {"box": {"error": 1}}}})
    with pytest.raises(InputError, match="the outputs are boxes"):
        OutputJudge.for_graph(tmp_path / "g.onnx", "fp16", settings)


def test_values_written_back_through_a_mask_keep_their_order(tmp_path):
    text = """g (float[9] x) => (float[9] picked, float[9] y) { m = Greater(x, zero) i = Cast<to=7>(m)
        picked = Gather(x, i) y = Where(m, picked, x) }"""
    save_graph(tmp_path / "g.onnx", text, {"zero": 0.0})
    assert set(OutputJudge.for_graph(tmp_path / "g.onnx", "fp16", VerifySettings()).criteria.selected) == {"picked"}
