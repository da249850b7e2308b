"""Building for DLA, as far as that can be tested with none."""

import json

import pytest

from pth2trt.pipeline.config.build_section import BuildSettings
from pth2trt.pipeline.engine import dla, trt
from pth2trt.pipeline.engine.builder_config import create_config
from pth2trt.pipeline.engine.network import parse
from pth2trt.pipeline.errors import InputError
from support.command_line import Repo
from support.engines import RELU, make_case

SCALED = "g (float[2,4] x) => (float[2,4] y) <float[1,1] two = {2}> { a = Mul(x, two) y = Relu(a) }"


def test_only_a_dimension_with_several_sizes_is_refused(tmp_path):
    on_dla = BuildSettings(dla_core=0)
    dla.refuse_dynamic_sizes(make_case(tmp_path, RELU, probes=0, n=(2, 2, 2)).profile, on_dla)
    with pytest.raises(InputError, match="n is 1 to 4"):
        dla.refuse_dynamic_sizes(make_case(tmp_path, RELU, probes=0, n=(1, 2, 4)).profile, on_dla)


def test_a_network_with_no_layer_on_dla_is_counted_and_warned_of(tmp_path, on_rtx):
    case = make_case(tmp_path, SCALED, probes=0)
    parsed, log = parse(trt.load_backend(trt.RTX), case.graph), trt.Log()
    placed = dla.placement(parsed, create_config(parsed, case.profile, BuildSettings()), log)
    assert placed == dla.Placement(dla=0, gpu=2)
    assert "no layer runs on DLA: all 2 run on the GPU" in dla.unused_dla(placed, log)[0].message
    assert dla.unused_dla(dla.Placement(1, 1), log) == []


@pytest.mark.parametrize(
    ("lines", "left"),
    [
        (["[DlaLayer] {ForeignNode[conv_1...relu]}", "[GpuLayer] CONVOLUTION: conv_2 + PWN(a, b)"], ["conv_1", "relu"]),
        (["[GpuLayer] MYELIN: {ForeignNode[conv_1...b]}"], []),
        (["[DlaLayer] {ForeignNode[conv_1...b]}"], ["conv_1", "relu", "conv_2", "b"]),
    ],
)
def test_layers_that_the_builder_moved_to_the_gpu_do_not_count(on_rtx, lines, left):
    backend = trt.load_backend(trt.RTX)
    with trt.listening() as log:
        for line in lines:
            backend.logger.log(backend.api.ILogger.INFO, line)
    assert dla.left_on_dla(["conv_1", "relu", "conv_2", "b"], log) == left


def test_dynamic_sizes_are_refused_before_the_export(tmp_path):
    repo = Repo(tmp_path).write_model()
    repo.configure("build: {dla_core: 0}")
    assert "batch is 1 to 4" in repo.run("fix", "model.yaml", exits=2).stderr
    assert not list(tmp_path.rglob("*.onnx"))


def test_the_summary_gives_the_count(repo):
    manifest = repo.manifest
    manifest["stages"]["build.fp32"]["details"]["placement"] = {"dla": 7, "gpu": 2}
    repo.manifest_path.write_text(json.dumps(manifest))
    done = repo.run("build", repo.out)
    assert "7 layers on DLA and 2 on the GPU" in done.stdout + done.stderr
