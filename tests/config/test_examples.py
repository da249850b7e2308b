import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pth2trt.pipeline.config import load_config

CONFIGS = Path(__file__).parents[2] / "configs"
WITH_OWN_TEST = {"yolo11n_video"}


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", sorted({path.stem for path in CONFIGS.glob("*.yaml")} - WITH_OWN_TEST))
def test_every_example_converts_from_a_fresh_copy(tmp_path, name):
    folder = shutil.copytree(CONFIGS, tmp_path / "configs", ignore=shutil.ignore_patterns("build", "__pycache__"))
    command = [Path(sys.executable).with_name("pth2trt"), "run", folder / f"{name}.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    out = folder / "build" / name
    checks = json.loads((out / f"{name}.manifest.json").read_text())["checks"]
    assert {"export", "fix", "profile"} <= {check["name"] for check in checks if check["status"] == "passed"}
    for precision in load_config(folder / f"{name}.yaml").precision:
        assert (out / f"{name}.{precision}.engine").stat().st_size > 10_000
