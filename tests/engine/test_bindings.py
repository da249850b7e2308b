"""Each name that pth2trt uses exists in the real bindings of each TensorRT that it supports.

Classic TensorRT's libraries are not on PyPI. Its bindings import against empty ones: names, with no behaviour.
"""

import ast
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from pth2trt import pipeline
from support.wheels import unpacked

SOURCE = Path(pipeline.__file__).parent
TOOLS = ("bench.py", "doctor.py", "layer_times.py")
RECEIVERS = {
    "*": {
        "context": "IExecutionContext",
        "loaded": "ICudaEngine",
        "network": "INetworkDefinition",
        "builder": "Builder",
    },
    "build.py": {"tensor": "ITensor"},
    "builder_config.py": {"config": "IBuilderConfig", "tensor": "ITensor"},
    "dla.py": {"config": "IBuilderConfig", "layer": "ILayer"},
    "layer_times.py": {"engine": "ICudaEngine", "inspector": "EngineInspector"},
    "network.py": {"parser": "OnnxParser", "error": "ParserError", "tensor": "ITensor", "registry": "IPluginRegistry"},
    "plan.py": {"runtime": "Runtime", "config": "IRuntimeConfig"},
    "profile_check.py": {"layer": "ILayer", "tensor": "ITensor"},
    "session.py": {"engine": "ICudaEngine"},
    "timing_cache.py": {"config": "IBuilderConfig", "timings": "ITimingCache"},
}
"""What each variable holds, by file. TensorRT ships no type stubs, so the source cannot say."""
SPELT_AS_TEXT = {
    *("DataType.FLOAT", "DataType.HALF", "DataType.BF16", "DataType.INT64", "DataType.BOOL", "DataType.UINT8"),
    *("TensorIOMode.INPUT", "TensorIOMode.OUTPUT", "ErrorCode.MODEL_DESERIALIZE_FAILED"),
    "IProfiler.report_layer_time",
    *("HardwareCompatibilityLevel.NONE", "HardwareCompatibilityLevel.AMPERE_PLUS"),
}
RTX_ONLY = (
    *("ComputeCapability", "DynamicShapesKernelSpecializationStrategy", "EngineInvalidityDiagnostics"),
    *("ICudaEngine.create_runtime_config", "IRuntimeConfig"),
    "Runtime.get_engine_validity",
)
SYMBOLS = """createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
getBuilderPluginRegistry createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getNvOnnxParserVersion
getPluginRegistry initLibNvInferPlugins"""
SURVEY = """
import json, sys
from pth2trt.pipeline.engine import trt
from pth2trt.pipeline.config.build_section import BuildSettings
from pth2trt.pipeline.engine import builder_config, session

backend = trt.load_backend(sys.argv[1])
trt.bind_polygraphy(backend)
session._make_allocator(backend.api)
# TensorRT looks these up by name as it runs, so only their documentation has them.
assert all(name in backend.api.IOutputAllocator.__doc__ for name in ("reallocate_output", "notify_shape"))
def exists(name, scope=backend.api):
    return all((scope := getattr(scope, part, None)) is not None for part in name.split("."))
settings = BuildSettings(
    hardware_compatibility="same_compute_capability", dla_core=0, compute_capabilities=[8.9], version_compatible=True
)
refused = sorted(key for key, _ in builder_config._refusals(backend, settings))
print(json.dumps({"missing": [name for name in sys.argv[2:] if not exists(name)], "refused": refused}))
"""


def dotted(node):
    if isinstance(node, ast.Attribute):
        return [*dotted(node.value), node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def used_names():
    names = set(SPELT_AS_TEXT)
    for file in [
        SOURCE / "build.py",
        SOURCE / "verify.py",
        *SOURCE.glob("engine/*.py"),
        *(SOURCE / "tools" / name for name in TOOLS),
    ]:
        receivers = RECEIVERS["*"] | RECEIVERS.get(file.name, {})
        for parts in map(dotted, ast.walk(ast.parse(file.read_text()))):
            if "api" in parts[:-1]:
                names.add(".".join(parts[parts.index("api") + 1 :]))
            elif len(parts) > 1 and parts[-2] in receivers:
                names.add(f"{receivers[parts[-2]]}.{parts[-1]}")
    return sorted(names)


def survey(backend, names, **environment):
    command = [sys.executable, "-c", SURVEY, backend, *names]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_rtx_has_every_name():
    pytest.importorskip("tensorrt_rtx")
    names = used_names()
    assert {"IExecutionContext.execute_async_v3", "ParserError.node_name", "BuilderFlag.TF32"} < set(names)
    assert survey("tensorrt-rtx", [*names, "Builder.build_it"])["missing"] == ["Builder.build_it"]


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the wheels are for x86-64 Linux")
@pytest.mark.parametrize(
    ("version", "refused"),
    [
        ("10.3.0", ["compute_capabilities", "dla_core", "hardware_compatibility"]),
        ("10.16.1.11", ["compute_capabilities", "dla_core"]),
        ("11.4.0.106", ["compute_capabilities", "dla_core"]),
    ],
)
def test_classic_tensorrt_has_every_name(pytestconfig, tmp_path, program, version, refused):
    bindings = unpacked(pytestconfig, f"tensorrt-cu12-bindings=={version}")
    empty = "".join(f"void {symbol}(void) {{}}\n" for symbol in SYMBOLS.split())
    for library in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
        file = tmp_path / f"lib{library}.so.{version.split('.')[0]}"
        subprocess.run([program("cc"), "-shared", "-fPIC", "-xc", "-", "-o", file], input=empty, text=True, check=True)
    (tmp_path / "tensorrt.py").write_text("from tensorrt_bindings import *\nfrom tensorrt_bindings import __version__")
    names = [name for name in used_names() if not name.startswith(RTX_ONLY)]
    path = os.pathsep.join([str(tmp_path), str(bindings), os.environ.get("PYTHONPATH", "")])
    found = survey("tensorrt", names, PYTHONPATH=path, LD_LIBRARY_PATH=str(tmp_path))
    assert found == {"missing": [], "refused": refused}
