"""The `triton` section, and the repositories that it gives, in a real Triton."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pth2trt.pipeline.config import Config
from pth2trt.pipeline.errors import InputError
from pth2trt.pipeline.store.state import StatePair
from pth2trt.pipeline.tools.package import package
from support.engines import FIRST_FEW, HISTORY, PAIR, PAIR_DIMS, RELU, RUNNING_SUM, in_order, make_case
from support.triton_server import NotLoadedError, Triton

ROW = {"x": np.ones((1, 4), np.float32)}
TOKENS = """g (int64[n,t] ids, float[n] weight) => (float[n,t] y, float[n] z) {
    y = Cast<to=1>(ids)
    z = Neg(weight)
}"""
CENTRED = """g (float[n,4] x) => (float[n,4] y) <int64[1] rows = {0}> {
    mean = ReduceMean(x, rows)
    y = Sub(x, mean)
}"""
N = {"n": (1, 2, 4)}


@pytest.fixture(scope="module")
def triton(program, tmp_path_factory):
    return Triton.prepare(program, tmp_path_factory.mktemp("backends"))


@pytest.fixture
def models(tmp_path):
    return tmp_path / "models"


def built(parent, text, name="built", **dims):
    (parent / name).mkdir()
    return make_case(parent / name, text, **dims)


def running_sum(parent, first, name="built"):
    case = built(parent, RUNNING_SUM, name, **N)
    return case.output_folder(in_order("y", "next_total"), state=[StatePair("total", "next_total", first)])


@pytest.fixture(scope="module")
def relu(tmp_path_factory):
    return built(tmp_path_factory.mktemp("relu"), RELU, **N).output_folder()


def put(folder, models, force=False, **triton):
    config = Config.from_dict({"inputs": {"x": [1]}, "triton": triton})
    return package(folder, models, "triton", force=force, config=config)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_triton_loads_what_is_written_with_no_settings(triton, tmp_path, models):
    package(built(tmp_path, PAIR, **PAIR_DIMS).output_folder(), models, "triton")
    shaped = built(tmp_path, FIRST_FEW, "other", ranges={"k": (1, 3)}, n=(4, 5, 8))
    package(shaped.output_folder(name="few"), models, "triton")
    with triton.serving(models) as server:
        assert [tensor["shape"] for tensor in server.ask("net")["inputs"]] == [[-1, 3, -1, 8]] * 2
        assert server.ask("few/config")["input"][1]["is_shape_tensor"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("dynamic_batching {", "dynamic_batches {", "no field named"),
        ("dims: [4]\n}", "dims: [0]\n}", "dimension must be integer >= 1"),
        ("TYPE_FP32 dims: [4]", "TYPE_FP32 dims: [5]", "warmup setting expects 20 bytes"),
    ],
)
def test_triton_refuses_a_spoiled_repository(triton, relu, models, old, new, complaint):
    put(relu, models, dynamic_batching=True, warmup=True)
    config = models / "net/config.pbtxt"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(NotLoadedError, match=complaint), triton.serving(models):
        pass


def test_triton_joins_requests_on_the_instances_of_that_version(triton, relu, models):
    put(relu, models, version=3, instances=2, dynamic_batching=True, max_queue_delay_microseconds=30_000_000)
    with triton.serving(models) as server, ThreadPoolExecutor(4) as clients:
        answers = list(clients.map(lambda _: server.infer("net", ROW), range(4)))
        assert [answer["model_version"] for answer in answers] == ["3"] * 4
        assert [call.partition(" ")[2] for call in server.calls()] == ["with 4 of x:1:4"]
        assert server.ask("net/config")["instance_group"][0]["count"] == 2


def test_without_dynamic_batching_triton_has_no_batch_to_join_by(triton, relu, models):
    put(relu, models, dynamic_batching=False)
    with triton.serving(models) as server:
        assert (server.ask("net/config")["max_batch_size"], server.ask("net")["inputs"][0]["shape"]) == (0, [-1, 4])


@pytest.mark.parametrize(
    ("joins", "call"), [(True, "with 2 of ids:1:5 weight:1"), (False, "with 1 of ids:2:5 weight:2")]
)
def test_each_instance_is_warmed_up_at_opt_with_values_in_range(triton, tmp_path, models, joins, call):
    folder = built(tmp_path, TOKENS, ranges={"ids": (7, 9)}, t=(1, 5, 8), **N).output_folder()
    put(folder, models, warmup=True, instances=2, dynamic_batching=joins)
    with triton.serving(models) as server:
        assert sorted(server.calls()) == [f"net_0_0 {call}", f"net_0_1 {call}"]
        file = server.ask("net/config")["model_warmup"][0]["inputs"]["ids"]["input_data_file"]
    assert set(np.fromfile(models / "net/warmup" / file, np.int64)) <= {7, 8, 9}


def test_each_profile_is_warmed_up(tmp_path, models):
    put(built(tmp_path, RELU, **N).output_folder(profiles=[{"n": {"min": 3, "opt": 4, "max": 4}}]), models, warmup=True)
    lines = (models / "net/config.pbtxt").read_text().splitlines()
    assert [line for line in lines if line.startswith("  batch_size")] == ["  batch_size: 2", "  batch_size: 4"]


@pytest.mark.parametrize("settings", [{}, {"dynamic_batching": True, "max_queue_delay_microseconds": 100}])
def test_triton_carries_the_state_of_each_sequence(triton, tmp_path, models, settings):
    limits = {"max_candidate_sequences": 2, "max_sequence_idle_microseconds": 60_000_000}
    put(running_sum(tmp_path, first=10), models, **limits, **settings)
    with triton.serving(models) as server:

        def step(sequence, start=False):
            return server.infer("net", ROW, sequence_id=sequence, sequence_start=start)["outputs"][0]["data"][0]

        assert [step(1, True), step(1), step(2, True), step(1), step(2)] == [-11, -12, -11, -13, -12]
        config = server.ask("net/config")
    batching = config["sequence_batching"]
    assert (batching["oldest"]["max_candidate_sequences"], batching["max_sequence_idle_microseconds"]) == (
        2,
        60_000_000,
    )
    assert config["max_batch_size"] == (4 if settings else 0)


def test_clients_may_keep_the_state_themselves(tmp_path, models):
    made = put(running_sum(tmp_path, first=10), models, sequence_state=False)
    text = (models / "net/config.pbtxt").read_text()
    assert "sequence_batching" not in text and 'name: "total"' in text and 'name: "next_total"' in text
    assert not [warning for warning in made.warnings if "state" in warning.message]


def test_warm_up_is_refused_beside_sequence_state_since_triton_fails_on_it(triton, tmp_path, models):
    folder = running_sum(tmp_path, first=0)
    with pytest.raises(InputError, match="belong to no sequence"):
        put(folder, models, warmup=True)
    put(folder, models, warmup=True, sequence_state=False, dynamic_batching=False)
    config = models / "net/config.pbtxt"
    warmup = config.read_text()[config.read_text().index("model_warmup") :]
    put(folder, models)
    config.write_text(config.read_text() + warmup)
    with pytest.raises(NotLoadedError, match="State configuration is missing"), triton.serving(models):
        pass


@pytest.mark.parametrize(
    ("text", "dims", "cause"),
    [
        ("g (float[2,4] x) => (float[2,4] y) { y = Neg(x) }", {}, r"no batch dimension, since 'x' \[2, 4\]"),
        ("g (float[n,4] x) => (float[4,n] y) { y = Transpose(x) }", N, r"'y' \[4, n\] does not start with `n`"),
        ("g (float[n,n] x) => (float[n,n] y) { y = Neg(x) }", N, "on a later axis too"),
        (RELU, {"n": (2, 2, 4)}, "`n` starts at 2"),
        (RELU, {**N, "constraints": ("n <= 3",)}, "could break them"),
        (CENTRED, N, "the rows of a batch affect each other"),
    ],
)
def test_dynamic_batching_is_refused_with_the_cause(tmp_path, models, text, dims, cause):
    with pytest.raises(InputError, match=rf"`triton\.dynamic_batching` cannot work.*{cause}"):
        put(built(tmp_path, text, **dims).output_folder(), models, dynamic_batching=True)
    assert not models.exists()


def test_it_says_when_the_rows_could_not_be_checked(relu, tmp_path, models):
    folder = shutil.copytree(relu, tmp_path / "copy", ignore=shutil.ignore_patterns("*.onnx"))
    assert put(folder, models, dynamic_batching=True).warnings[-1].message.endswith("net.fp32.onnx is missing")


def test_settings_for_state_are_refused_where_triton_keeps_none(relu, tmp_path, models):
    with pytest.raises(InputError, match=r"max_candidate_sequences.*the model has no `state`"):
        put(relu, models, max_candidate_sequences=4)
    growing = built(tmp_path, HISTORY, new=(1, 2, 4), past=(0, 3, 6))
    with pytest.raises(InputError, match=r"sequence_state.*'seen' starts with the shape \[1, 0\]"):
        put(growing.output_folder(state=[StatePair("seen", "next_seen")]), models, sequence_state=True)


def test_sequences_whose_states_differ_in_size_are_not_joined(tmp_path, models):
    text = "g (float[n,4] x, float[n,past] seen) => (float[n,m] next_seen) { next_seen = Concat<axis=1>(seen, x) }"
    folder = built(tmp_path, text, past=(1, 3, 6), **N).output_folder(state=[StatePair("seen", "next_seen")])
    with pytest.raises(InputError, match="has the size `past`, which may differ between sequences"):
        put(folder, models, dynamic_batching=True)


@pytest.mark.parametrize(
    "settings", [{"version": 0}, {"instances": 0}, {"instances": True}, {"max_queue_delay_microseconds": 5}]
)
def test_a_value_that_means_nothing_is_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Config.from_dict({"inputs": {"x": [1]}, "triton": settings})


def test_a_new_version_goes_beside_the_old(triton, relu, tmp_path, models):
    package(relu, models, "triton")
    old = (models / "net/1/model.plan").read_bytes()
    newer = built(tmp_path, RELU.replace("Relu", "Neg"), **N).output_folder()
    with pytest.raises(InputError, match=r"(?s)another net/1/model\.plan.*raise `triton\.version`"):
        put(newer, models)
    put(newer, models, version=2, dynamic_batching=False)
    assert (
        "warm versions 1, 2 up"
        in put(newer, models, version=3, dynamic_batching=True, warmup=True).warnings[-1].message
    )
    assert (models / "net/1/model.plan").read_bytes() == old != (models / "net/3/model.plan").read_bytes()
    with triton.serving(models) as server:
        asked = ("net/versions/1", "net/versions/2", "net")
        assert [server.infer(path, ROW)["model_version"] for path in asked] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("text", "n", "difference"),
    [
        (RELU.replace(",4]", ",5]"), (1, 2, 4), r'has `input \{ name: "x" data_type: TYPE_FP32 dims: \[4\] \}`.*\[5\]'),
        (RELU, (1, 2, 8), "has `max_batch_size: 4`, and this engine needs `max_batch_size: 8`"),
    ],
)
def test_another_interface_takes_the_old_version_out_of_service_only_by_force(
    triton, relu, tmp_path, models, text, n, difference
):
    put(relu, models)
    before, other = contents(models), built(tmp_path, text, n=n).output_folder()
    with pytest.raises(InputError, match=f"version 2 cannot go beside version 1.*{difference}"):
        put(other, models, version=2)
    assert contents(models) == before
    assert "no longer serve version 1" in put(other, models, force=True, version=2).warnings[-1].message
    put(other, models, version=3)
    with triton.serving(models) as server:
        assert server.ask("net")["versions"] == ["2", "3"]
    assert (models / "net/1/model.plan").exists()


def test_versions_cannot_start_their_state_differently(tmp_path, models):
    put(running_sum(tmp_path, first=1), models)
    with pytest.raises(InputError, match="the state starts at other values"):
        put(running_sum(tmp_path, first=2, name="other"), models, version=2)


@pytest.mark.parametrize("settings", [{}, {"instances": 2}])
def test_an_edited_config_is_replaced_only_by_force(relu, models, settings):
    put(relu, models, **settings)
    config = models / "net/config.pbtxt"
    config.write_text(config.read_text().replace("platform", "response_cache { enable: true }\nplatform"))
    before = contents(models)
    with pytest.raises(InputError, match=r"already holds another net/config\.pbtxt"):
        put(relu, models, version=2)
    assert contents(models) == before
    put(relu, models, force=True, version=2)
    assert "response_cache" not in config.read_text() and "version_policy { all {} }" in config.read_text()


def test_the_config_counts_at_once_and_the_folder_after_a_run(repo):
    def packaged(target, to):
        files = json.loads(repo.run("package", target, "--triton", "--to", to, "--json").stdout)["files"]
        return files[0], "count: 2" in (repo.path / to / "model/config.pbtxt").read_text()

    assert packaged("model.yaml", "a") == ("model/1/model.plan", False)
    repo.configure("triton: {version: 3, dynamic_batching: true, instances: 2}")
    assert packaged("model.yaml", "a") == ("model/3/model.plan", True)
    assert packaged(repo.out, "b") == ("model/1/model.plan", False)
    assert set(repo.actions("run", "model.yaml").values()) == {"up to date"}
    assert packaged(repo.out, "c") == ("model/3/model.plan", True)
    repo.configure("triton:\n  sequence_state: true")
    assert "model.yaml:7" in repo.run("package", "model.yaml", "--triton", exits=2).stderr
