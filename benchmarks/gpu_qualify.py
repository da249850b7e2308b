"""Qualifies this machine's GPU: checks every engine of gpu_cases.py side by side, then times some, one at a time.

It needs no network, and pth2trt need not be installed. Exits with 1 unless every engine is right, and 3 with no GPU.
"""

import argparse
import fnmatch
import importlib.util
import json
import os
import shutil
import signal
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import gpu_results as results
from gpu_cases import BENCHMARKS, EXPORTERS, OPEN_QUESTIONS, PROJECT, TIMED_MODELS, engine_cases, test_files
from gpu_processes import Process, Task, run_all, wait_until

PTH2TRT = [sys.executable, "-m", "pth2trt.cli"]
GPU_BYTES_FOR_A_CASE = 3 << 30
TIMING_SHARE = 0.22
"""Of the whole limit, kept for the timing."""
LOADING_SHARE = 0.55
"""Of what is left then, for loading the engines: TensorRT-RTX compiles them."""
ROUNDS = 5


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="such as 'models/*' or 'open'; by default all but 'examples/*'")
    add("--list", action="store_true", help="print the names of the cases, in order")
    add("--jobs", type=int, help="cases at once; by default one for each core, with 3 GiB of the GPU's memory each")
    add("--limit", type=float, default=580, help="seconds for the whole (%(default)s)")
    add("--case-limit", type=float, default=180, help="seconds for a case (%(default)s); twice that for a large one")
    add("--results", type=Path, help="by default results.json in the run's folder")
    add("--out", type=Path, default=PROJECT / "build/gpu", help="each run makes a folder there (build/gpu)")
    add("--stand-in", action="store_true", help="exercise this command with no GPU; the results mean nothing")
    options = parser.parse_args()
    options.patterns = [name for word in options.patterns for name in (OPEN_QUESTIONS if word == "open" else [word])]
    names = [*(case.name for case in engine_cases()), *map(name_of_tests, test_files())]
    # The examples are real-size models with every check at its default, and each takes minutes.
    options.patterns = options.patterns or [name for name in names if not name.startswith("examples/")]
    if unmatched := [pattern for pattern in options.patterns if not fnmatch.filter(names, pattern)]:
        parser.error(f"no case matches {unmatched[0]}; --list prints their names")
    if min(options.limit, options.case_limit, 1 if options.jobs is None else options.jobs) <= 0:
        parser.error("--jobs and the limits must be above 0")
    options.names = [name for name in names if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)]
    return options


def name_of_tests(file):
    return file.relative_to(PROJECT).as_posix()


def prepare_environment(stand_in, out):
    """For every process of the run. Each has a working folder of its own, so no path may be relative."""
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = [PROJECT / "src", *([PROJECT / "tests/support/simulated_site"] if stand_in else []), *given]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders))
    os.environ |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    for name in ("NVIDIA_TF32_OVERRIDE", "GITHUB_ACTIONS"):
        os.environ.pop(name, None)
    # In an image that ships no bytecode, each process would spend half a minute compiling PyTorch's source.
    if (torch := importlib.util.find_spec("torch")) and not os.path.exists(torch.cached):
        os.environ |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(out / "bytecode")}


def describe_machine(folder):
    """Ends the run where no engine can run."""
    (doctor,) = run_all([Task("doctor", [*PTH2TRT, "doctor", "--json"], 120, folder / "doctor")], 1, float("inf"))
    try:
        found = json.loads(doctor.printed("stdout"))
        machine, abilities = found["machine"], found["abilities"]
    except (ValueError, KeyError):
        give_up(f"`pth2trt doctor` does not run with {sys.executable}: {doctor.last_line()}")
    if abilities["run engines"].startswith("no"):
        reasons = [abilities["run engines"].removeprefix("no").lstrip(": "), *(e["message"] for e in found["errors"])]
        give_up(f"this machine cannot run engines: {'; '.join(filter(None, reasons))}")
    return {
        "gpu": machine["gpu"]["name"],
        "capability": machine["gpu"]["capability"],
        "memory_bytes": machine["gpu"]["memory_bytes"],
        "cuda": machine["gpu"]["cuda"],
        "runtime": abilities["build"].removeprefix("with "),
        "torch": machine["packages"].get("torch"),
        "cores": len(os.sched_getaffinity(0)),
    }


def give_up(reason):
    print(f"error: {reason}", file=sys.stderr)
    sys.exit(3)


class Qualification:
    """Every case is in the results from the start, as not reached, so that they are whole at any moment."""

    def __init__(self, options):
        self.options, self.started = options, time.monotonic()
        self.folder = options.out.resolve() / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        self.path = options.results or self.folder / "results.json"
        machine = describe_machine(self.folder)
        self.on_stand_in = machine["gpu"] == results.STAND_IN
        self.jobs = options.jobs or max(1, min(machine["cores"], machine["memory_bytes"] // GPU_BYTES_FOR_A_CASE))
        self.cases = [case for case in engine_cases() if case.name in options.names]
        self.tests = [file for file in test_files() if name_of_tests(file) in options.names]
        not_reached = results.result("not run", results.NOT_REACHED)
        self.run = {
            "machine": machine,
            "stand_in": self.on_stand_in,
            "date": time.strftime("%Y-%m-%d"),
            "jobs": self.jobs,
            "engines": {case.name: not_reached for case in self.cases},
            "tests": {name_of_tests(file): not_reached for file in self.tests},
            "latency": {},
        }
        for name, model in TIMED_MODELS.items():
            if precisions := [p for p in model.precisions if f"timed/{name}:{p}" in options.names]:
                runners = {runner: {"failure": results.NOT_REACHED} for runner in (*precisions, *EXPORTERS, "PyTorch")}
                # The stand-in's clock counts calls, and a CPU takes seconds over a batch.
                self.run["latency"][name] = {"batch": 1 if self.on_stand_in else model.batch, "runners": runners}
        self.engine_folders = {name: {} for name in self.run["latency"]}
        """Of each timed model, by runner."""
        self.exports = {}
        """By model, the output folder of a case that passed. Its other precisions start from a copy."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.save()

    def save(self):
        self.run |= {"targets": results.judge_targets(self.run), "seconds": round(time.monotonic() - self.started)}
        results.save(self.run, self.path)

    def tell(self, name, status, summary):
        self.save()
        print(f"{self.run['seconds']:>4} s  {name:<52}{status:<11}{summary}", flush=True)

    def folder_of(self, name):
        return self.folder / name.replace(":", ".").replace(" ", "-")

    def check_engines(self):
        """And build the stock ones, while the cores are shared anyway."""
        first = [case for case in self.cases if case.name in OPEN_QUESTIONS or case.name.startswith("timed/")]
        tasks = [
            *map(self.engine_task, first),
            *(self.stock_task(name, exporter) for name in self.run["latency"] for exporter in EXPORTERS),
            *self.test_tasks(),
            *(self.engine_task(case) for case in self.cases if case not in first),
        ]
        takers = {task.name: take for task, take in tasks}
        deadline = self.started + self.options.limit * (1 - TIMING_SHARE if self.run["latency"] else 1)
        with closing(run_all([task for task, _ in tasks], self.jobs, deadline)) as ended:
            for process in ended:
                takers[process.task.name](process)
        for name, found in self.run["engines"].items():
            if found["status"] == "passed" and not name.startswith("timed/"):
                shutil.rmtree(self.folder_of(name))

    def engine_task(self, case):
        folder, config = self.folder_of(case.name), case.config
        if isinstance(config, dict):
            folder.mkdir(parents=True)
            config = folder / "model.yaml"
            config.write_text(json.dumps(case.config, indent=1))
        stem = case.name.partition(":")[0]
        group, _, model = stem.partition("/")
        # An open question may need the time to find and mend a fault.
        is_large = group in ("timed", "examples") or case.name in OPEN_QUESTIONS
        flags = ["--precision", case.precision, "--out", folder / "out", "--require-gpu", "--json"]
        limit = self.options.case_limit * (2 if is_large else 1)

        def reuse_export():
            # A pass with TF32 would stand for one without it, since the cache does not know of that variable.
            if stem in self.exports and not case.environment:
                shutil.copytree(self.exports[stem], folder / "out")

        def take(process):
            found = self.run["engines"][case.name] = results.engine_result(process) | times_of(process)
            if group == "timed" and found["status"] in ("passed", "mended"):
                self.engine_folders[model][case.precision] = str(folder / "out")
            elif group == "timed":
                self.run["latency"][model]["runners"][case.precision] = {"failure": found["status"]}
            elif found["status"] == "passed" and not case.environment:
                self.exports[stem] = folder / "out"
            self.tell(case.name, found["status"], found["summary"])

        command = [*PTH2TRT, "run", config, *flags]
        return Task(case.name, command, limit, folder, case.environment, reuse_export), take

    def stock_task(self, model, exporter):
        name = f"timed/{model}:{exporter}"

        def take(process):
            found = self.run["latency"][model]["runners"][exporter]
            found |= results.step_result(process) | times_of(process)
            if process.exit_code == 0:
                self.engine_folders[model][exporter] = str(process.task.folder)
            self.tell(name, *(("no engine", found["failure"]) if process.exit_code != 0 else ("built", "")))

        return Task(name, step("build_stock", model, exporter), self.options.case_limit, self.folder_of(name)), take

    def test_tasks(self):
        def take(process):
            found = self.run["tests"][process.task.name] = results.tests_result(process) | times_of(process)
            self.tell(process.task.name, found["status"], found["summary"])

        for file in self.tests:
            name, folder = name_of_tests(file), self.folder_of(name_of_tests(file))
            if self.on_stand_in:
                self.run["tests"][name] = results.result("not run", f"{results.NEEDS}a real GPU")
                continue
            flags = ["-q", "-m", "gpu", "--require-gpu", "-p", "no:cacheprovider", "--basetemp", folder / "temporary"]
            yield Task(name, [sys.executable, "-m", "pytest", file, *flags], self.options.case_limit, folder), take

    def time_models(self):
        """As many load at once as there are jobs. Then each has the GPU to itself."""
        waiting, deadline = (
            [name for name, made in self.engine_folders.items() if made],
            self.started + self.options.limit,
        )
        while waiting and time.monotonic() < deadline:
            share = min(1, self.jobs / len(waiting))
            self.time_in_turns(waiting[: self.jobs], time.monotonic() + (deadline - time.monotonic()) * share)
            waiting = waiting[self.jobs :]

    def time_in_turns(self, names, deadline):
        def is_loading(process):
            return not process.has_ended() and not (process.task.folder / "ready").exists()

        limit = min((deadline - time.monotonic()) * LOADING_SHARE, self.options.case_limit)
        with ExitStack() as stack:
            processes = {}
            for name in names:
                arguments = (
                    self.engine_folders[name],
                    self.run["latency"][name]["batch"],
                    1 if self.on_stand_in else ROUNDS,
                )
                task = Task(name, step("time_model", name, *arguments), limit, self.folder_of(f"timed/{name}:timing"))
                processes[name] = Process(task)
                stack.callback(processes[name].end)
            wait_until(lambda: not any(map(is_loading, processes.values())), time.monotonic() + limit)
            for process in filter(is_loading, processes.values()):
                process.timed_out = True
                process.end()
            for position, (name, process) in enumerate(processes.items()):
                if not process.has_ended():
                    # One that hangs leaves the others most of their time.
                    turn = (deadline - time.monotonic()) * min(1, 3 / (len(names) - position))
                    process.task.limit = max(0, min(turn, self.options.case_limit))
                    process.send_line()
                    process.timed_out = not wait_until(process.has_ended, time.monotonic() + process.task.limit)
                    process.end()
                self.take_timing(name, process)

    def take_timing(self, name, process):
        found, timing = results.step_result(process), self.run["latency"][name]
        timing |= times_of(process)
        for runner in (*self.engine_folders[name], "PyTorch"):
            earlier = {key: value for key, value in timing["runners"][runner].items() if key != "failure"}
            timing["runners"][runner] = earlier | found.get(runner, found)
        if "failure" in found:
            return self.tell(f"timing {name}", "failed", found["failure"])
        times = [f"{runner} {figures['ms']:.3f} ms" for runner, figures in found.items() if "ms" in figures]
        self.tell(f"timing {name}", "timed", ", ".join(times))
        for runner, folder in self.engine_folders[name].items():
            if results.is_sound(runner, found[runner]):
                shutil.rmtree(folder)

    def conclude(self):
        self.save()
        machine, shortfalls = self.run["machine"], list(results.shortfalls(self.run))
        lines = ["", f"{machine['runtime']} on {machine['gpu']}, in {self.run['seconds']} s"]
        lines += [
            f"{kind}: {results.counts(self.run[kind].values())}" for kind in ("engines", "tests") if self.run[kind]
        ]
        for target, verdicts in self.run["targets"].items():
            lines.append(f"{results.TARGETS[target]}: {results.target_summary(verdicts)}")
        lines += [*(f"  {shortfall}" for shortfall in shortfalls[:20]), f"results: {self.path}"]
        if self.on_stand_in:
            lines.append("This was the stand-in: it says nothing of any GPU's kernels or speed.")
        else:
            lines.append(f"To put them in the docs: python benchmarks/gpu_page.py --record {self.path}")
        print(*lines, sep="\n")
        return 1 if shortfalls else 0


def step(name, *arguments):
    return [sys.executable, BENCHMARKS / "gpu_latency.py", name, json.dumps(arguments)]


def times_of(process):
    return {"seconds": round(process.seconds, 1), "cpu_seconds": round(process.cpu_seconds, 1)}


def main():
    options = parse_options()
    if options.list:
        return print(*options.names, sep="\n")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # so that the cases are ended too
    prepare_environment(options.stand_in, options.out.resolve())
    qualification = Qualification(options)
    qualification.check_engines()
    qualification.time_models()
    return qualification.conclude()


if __name__ == "__main__":
    sys.exit(main())
