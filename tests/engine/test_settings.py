"""Each builder setting reaches TensorRT, or is refused by name."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

from pth2trt.pipeline.config.build_section import BuildSettings
from pth2trt.pipeline.engine import trt
from pth2trt.pipeline.engine.builder_config import create_config
from pth2trt.pipeline.engine.network import parse
from pth2trt.pipeline.engine.timing_cache import shared_timings
from pth2trt.pipeline.errors import ConversionError, InputError, MachineError
from support.engines import PRODUCTS, make_case

pytestmark = pytest.mark.usefixtures("on_rtx")


@pytest.fixture
def case(tmp_path):
    return make_case(tmp_path, PRODUCTS, probes=0, n=(2, 4, 16, 2))


def config_of(case, **settings):
    parsed = parse(trt.load_backend(trt.RTX), case.graph)
    return parsed, create_config(parsed, case.profile, BuildSettings(**settings))


@pytest.mark.parametrize(
    ("key", "flag"),
    [("tf32", "TF32"), ("sparsity", "SPARSE_WEIGHTS"), ("refit", "REFIT"), ("weight_streaming", "WEIGHT_STREAMING")],
)
def test_a_flag_is_off_until_it_is_asked_for(case, key, flag):
    for wanted in (False, True):
        parsed, config = config_of(case, **({key: True} if wanted else {}))
        assert config.get_flag(getattr(parsed.backend.api.BuilderFlag, flag)) == wanted


def test_numbers_reach_the_builder(case):
    parsed, config = config_of(case, workspace_megabytes=1.5, optimization_level=0, compute_capabilities=[12.0, 8.6])
    assert config.get_memory_pool_limit(parsed.backend.api.MemoryPoolType.WORKSPACE) == 3 << 19
    assert config.builder_optimization_level == 0
    assert [config.get_compute_capability(index).name for index in range(2)] == ["SM86", "SM120"]


def test_an_engine_says_which_gpus_it_was_built_for(case):
    runtime = case.build(compute_capabilities=[8.9], sparsity=True, weight_streaming=True, tf32=True).runtime
    assert runtime.summary.endswith("compute capability 8.9") and runtime.tag.endswith("-sm89")


def test_too_small_a_workspace_is_explained(case):
    with pytest.raises(ConversionError, match="within workspace limit"):
        case.build(workspace_megabytes=1e-6)


def test_further_profiles_are_built_and_not_counted_as_kernels(case):
    profiles = [{"n": {"min": 2, "opt": 2, "max": 2}}, {"n": {"min": 8, "opt": 16, "max": 16}}]
    assert config_of(case, profiles=profiles)[1].num_optimization_profiles == 3
    assert case.build(profiles=profiles).kernels == case.build().kernels


@pytest.mark.parametrize(
    ("name", "bounds"), [("m", (2, 2, 2)), ("n", (2, 4, 18)), ("n", (2, 3, 4)), ("n", (4, 2, 8))], ids=str
)
def test_a_profile_outside_the_declared_sizes_is_refused(case, name, bounds):
    with pytest.raises(InputError, match=rf"build\.profiles\[0\]\.{name}"):
        case.build(profiles=[{name: dict(zip(("min", "opt", "max"), bounds, strict=True))}])


def test_all_that_rtx_would_ignore_is_refused_together(case):
    settings = {
        "timing_cache": "timings",
        "hardware_compatibility": "ampere_plus",
        "version_compatible": True,
        "dla_core": 0,
        "compute_capabilities": [9.0],
    }
    with pytest.raises(InputError) as raised:
        case.build(**settings)
    assert [error.message.split()[0] for error in raised.value.diagnostics] == [f"build.{key}" for key in settings]
    assert not case.engine.exists()


@pytest.mark.parametrize("settings", [{"refit": True}, {"compute_capabilities": ["current"]}], ids=str)
def test_what_needs_a_gpu_says_so(case, no_gpu, settings):
    with pytest.raises(MachineError, match=f"build.{next(iter(settings))} needs a GPU"):
        case.build(**settings)


@pytest.mark.parametrize("settings", [{"optimization_level": 6}, {"compute_capabilities": ["sm89"]}], ids=str)
def test_a_value_that_means_nothing_is_a_config_error(settings):
    with pytest.raises(ValidationError):
        BuildSettings(**settings)


def test_a_plugin_library_is_loaded_from_beside_the_config(case, tmp_path, program):
    with pytest.raises(InputError, match=r"build\.plugins: libmine\.so does not load"):
        case.build(plugins=["libmine.so"])
    source = f'#include <stdio.h>\n__attribute__((constructor)) void f(void) {{ fopen("{tmp_path}/loaded", "w"); }}'
    command = [program("cc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libmine.so"]
    subprocess.run(command, input=source, text=True, check=True)
    case.build(plugins=["libmine.so"])
    assert (tmp_path / "loaded").exists()


class Timings(set):
    """Timings as a set of bytes. TensorRT-RTX keeps none, and what is tested here is the sharing of the file."""

    def combine(self, other, ignore_mismatch):
        self |= other

    def serialize(self):
        return bytes(sorted(self))


class TimedBuild:
    timings = None
    create_timing_cache = Timings

    def set_timing_cache(self, timings, ignore_mismatch):
        self.timings = timings

    def get_timing_cache(self):
        self.timings = self.timings or Timings()
        return self.timings


def test_builds_at_the_same_time_keep_each_others_timings(tmp_path):
    file = tmp_path / "cache/timings"

    def build(kernel):
        config = TimedBuild()
        with shared_timings(config, file):
            config.get_timing_cache().add(kernel)
            if kernel == 99:
                raise KeyboardInterrupt

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(build, range(24)))
    with pytest.raises(KeyboardInterrupt):
        build(99)
    assert file.read_bytes() == bytes(range(24))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("content", [b"my notes", b"p", None], ids=["a file", "a short file", "a folder"])
def test_what_is_no_timing_cache_is_refused_and_left_alone(case, tmp_path, content):
    file = tmp_path / "mine"
    file.write_bytes(content) if content else file.mkdir()
    with pytest.raises(InputError, match="mine is not a timing cache"), shared_timings(config_of(case)[1], file):
        pass
    assert [*tmp_path.glob("mine*")] == [file] and (file.is_dir() or file.read_bytes() == content)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_empty_file_and_then_tensorrts_own_cache_are_taken(case, tmp_path):
    file = tmp_path / "timings"
    file.touch()
    for _ in range(2):
        with shared_timings(config_of(case)[1], file):
            pass
    assert file.stat().st_size > 100
