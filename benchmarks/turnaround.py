"""How long `pth2trt run` takes, cold and unchanged, as a ratio to a plain export-build-compare script.

usage: turnaround.py [--quick | --int8] [MODEL.py...]      (by default those in full_size/; the corpus's serve too)

Each time is given as wall seconds, then CPU seconds of all processes. Where the plain script fails, it has done only
part of the work, so that model is shown but left out of the means.
"""

import argparse
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PLAIN = [sys.executable, HERE / "turnaround_plain.py"]
PROGRAM = [Path(sys.executable).with_name("pth2trt")]


class Timing(NamedTuple):
    wall: float
    cpu: float
    succeeded: bool

    def __str__(self):
        return f"{self.wall:6.2f} {self.cpu:6.2f} {'' if self.succeeded else 'failed':6}"


def timed(*command):
    def clocks():
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = clocks()
    done = subprocess.run(command, capture_output=True)
    return Timing(*(now - then for now, then in zip(clocks(), before, strict=True)), done.returncode == 0)


def median_of(count, *command):
    return sorted(timed(*command) for _ in range(count))[count // 2]


def measure(model, folder, options):
    shutil.copy(model, folder / "net.py")
    peer = [folder, "int8"] if options.int8 else [folder]
    subprocess.run([*PLAIN, "prepare", *peer], check=True, capture_output=True)
    run = *PROGRAM, "run", folder / "model.yaml", *(["--quick"] if options.quick else [])
    plain, cold = timed(*PLAIN, "convert", *peer), timed(*run)
    return plain, cold, median_of(3, *run) if cold.succeeded else cold


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--int8", action="store_true")
    options, complete = parser.parse_args(), []
    print(f"{'':16}{'plain script':21}{'cold run':21}unchanged run")
    for model in options.models or sorted(HERE.glob("full_size/*.py")):
        with tempfile.TemporaryDirectory() as folder:
            timings = measure(model, Path(folder), options)
        print(f"{model.stem:15}", *timings, flush=True)
        if all(timing.succeeded for timing in timings):
            complete.append(timings)
    for title, column in (("cold", 1), ("unchanged", 2)) if complete else ():
        wall, cpu = (
            statistics.geometric_mean(row[column][clock] / row[0][clock] for row in complete) for clock in (0, 1)
        )
        print(f"{title} run / plain script, geometric mean of {len(complete)}: {wall:.3f} wall, {cpu:.3f} CPU")
    print("--help:", median_of(5, *PROGRAM, "--help"))


if __name__ == "__main__":
    main()
