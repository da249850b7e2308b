"""What the two GPU benchmarks share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
PTH2TRT = [sys.executable, "-m", "pth2trt.cli"]


def describe_machine():
    """Ends the benchmark where no engine can run."""
    found = json.loads(subprocess.run([*PTH2TRT, "doctor", "--json"], stdout=subprocess.PIPE).stdout)
    machine, abilities = found["machine"], found["abilities"]
    if abilities["run engines"].startswith("no"):
        sys.exit(f"can this machine run engines? {abilities['run engines']}")
    return {
        "gpu": machine["gpu"]["name"],
        "runtime": abilities["build"].removeprefix("with "),
        "torch": machine["packages"]["torch"],
        "cores": os.cpu_count(),
    }


def run_pth2trt(config, precision, out, limit, threads=1):
    """`wrong` is an engine that failed its own check, and `refused` a model that never got that far."""
    command = [*PTH2TRT, "run", config, "--precision", precision, "--out", out, "--require-gpu", "--json"]
    environment, started = {**os.environ, "OMP_NUM_THREADS": str(threads)}, time.monotonic()
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=limit, env=environment)
    except subprocess.TimeoutExpired as error:
        progress = (error.stderr or b"").decode(errors="replace").splitlines()
        return {"status": "timed out", "summary": progress[-1] if progress else "", "seconds": round(limit)}
    (model,) = json.loads(done.stdout)["models"]
    check = next((check for check in model["checks"] if check["name"] == "engine"), None)
    if check and check["status"] != "not_run":
        status, summary = "passed" if check["status"] == "passed" else "wrong", check["summary"]
    else:
        status, summary = "refused", model["errors"][0]["message"]
    return {"status": status, "summary": summary[:300], "seconds": round(time.monotonic() - started)}
