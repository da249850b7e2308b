"""What programs read: the JSON and JUnit reports, the manifest, the generated files and the Python API's result."""

import json
from xml.etree import ElementTree

import pytest

import pth2trt

pytestmark = pytest.mark.slow

NOT_PROMISED = ("settings", "stages")
"""The manifest's keys that the manual says not to rely on."""


def key_types(value, path=""):
    """The type of each key, at any depth. A null could be anything, so only its key counts."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}", "present"
            yield from key_types(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            label = f"{inner['name']} {inner['precision']}" if path.endswith(".checks") else ""
            yield from key_types(inner, f"{path}[{label}]")
    elif value is not None:
        yield path, "number" if type(value) in (int, float) else type(value).__name__


def xml_attributes(path):
    return {f"<{e.tag} {name}>": "present" for e in ElementTree.parse(path).iter() for name in e.attrib}


@pytest.fixture(scope="module")
def converted(new_sample):
    sample = new_sample()
    sample.run("run", "model.yaml")
    return sample


def test_the_report_of_a_run(converted, assert_as_released):
    report = json.loads(converted.run("run", "model.yaml", "--json", "--junit", "junit.xml").stdout)
    (model,) = report["models"]
    values = {
        "format, command, exit_code": (report["format"], report["command"], report["exit_code"]),
        **{f"the stage {stage['stage']}": stage["action"] for stage in model["stages"]},
    }
    assert_as_released("report", values | dict(key_types(report)) | xml_attributes(converted.path / "junit.xml"))


def test_the_report_of_a_failure(sample, assert_as_released):
    sample.edit("model.yaml", "opset: 19", "opsets: 19")
    report = json.loads(sample.run("run", "model.yaml", "--json", "--junit", "junit.xml", exits=2).stdout)
    assert_as_released("report_of_failure", dict(key_types(report)) | xml_attributes(sample.path / "junit.xml"))


def test_the_manifest(converted, assert_as_released):
    manifest = {key: value for key, value in converted.manifest.items() if key not in NOT_PROMISED}
    values = {key: json.dumps(manifest[key]) for key in ("format", "name", "inputs", "dims", "outputs", "structure")}
    files = dict.fromkeys(sorted(converted.files()), "a file")
    # Which files the model's libraries read depends on the machine.
    manifest["sources"] = {"net.py": manifest["sources"]["net.py"]}
    assert_as_released("manifest", values | files | dict(key_types(manifest)))


def test_the_json_of_the_tools(converted, assert_as_released):
    package = ("package", "model.yaml", "--triton", "--fp16", "--to", "repository")
    reports = {
        command[0]: json.loads(converted.run(*command, "--json").stdout)
        for command in (("explain", "fold-pad"), package, ("doctor",))
    }
    # Which packages are installed depends on the machine.
    reports["doctor"]["machine"]["packages"] = {"pth2trt": reports["doctor"]["machine"]["packages"]["pth2trt"]}
    assert_as_released("reports_of_tools", dict(key_types(reports)))


def test_the_generated_interfaces(converted, assert_as_released):
    """A user's program is compiled against model.hpp, and a Triton client is written to config.pbtxt."""
    facts = {}
    for kind, interface in (("cpp", "model.hpp"), ("triton", "model/config.pbtxt")):
        report = json.loads(converted.run("package", "model.yaml", f"--{kind}", "--precision", "int8", "--json").stdout)
        facts |= {f"{kind}/{file}": "a file" for file in report["files"] if not file.startswith("references/")}
        for line in (converted.out / kind / interface).read_text().splitlines():
            code = line.partition("//" if kind == "cpp" else "#")[0].strip()
            if code and "TensorRT-RTX" not in code:  # That line has the machine's release of it.
                facts[f"{interface}: {code}"] = "a line"
    assert_as_released("packages", facts)


def test_the_python_api_takes_each_option(converted, tmp_path):
    copy, lines = converted.copy(tmp_path / "copy"), []
    out = copy.out.rename(tmp_path / "elsewhere")
    options = {"out": out, "precision": "half", "force": True, "require_gpu": False, "progress": lines.append}
    result = pth2trt.build(out, **options)
    assert (result.name, result.folder, result.engines) == ("model", out, {"fp16": out / "model.fp16.engine"})
    assert ("profile", "fp16", "passed") in [(check.name, check.precision, check.status) for check in result.checks]
    assert ("build.fp16", "made") in [(step.stage, step.action) for step in result.steps]
    assert result.manifest["format"] == 1 and any("build" in line for line in lines)
