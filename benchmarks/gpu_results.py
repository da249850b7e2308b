"""What became of each case, the targets for speed, and the file that holds them."""

import importlib.util
import json
import re
from collections import Counter

from gpu_cases import EXPORTERS, STEREO_VOLUMES

STATUSES = ("passed", "mended", "wrong", "refused", "timed out", "failed", "not run")
"""`refused` never got as far as a checked engine. `failed` is a test's failure, or a command that gave no report."""
STAND_IN = "simulated"
"""The name of the GPU in tests/support/simulated_gpu.py."""
NOT_REACHED = "the run ended first"
NEEDS = "needs "
"""Starts the summary of a case that this installation cannot run, whatever its GPU."""
ERROR_LIMITS = {"fp16": 0.05, "int8": 0.5}
"""Those of the `engine` check. A stock engine is held to that of fp16."""
TARGETS = {
    "stock": "fp16 is at most 2% slower than the stock export",
    "stereo": "fp16 is twice as fast as the stock export on the stereo volume",
    "int8": "int8 is faster than fp16",
}
_MISSING = re.compile(r"No module named '(\w+)")


def result(status, summary, **figures):
    return {"status": status, "summary": summary[:300], **figures}


def engine_result(process):
    """Of `pth2trt run --json`."""
    if process.timed_out:
        return _timed_out(process)
    try:
        (model,) = json.loads(process.printed("stdout"))["models"]
    except ValueError:
        return _failure(process, "failed", process.last_line())
    checks = {check["name"]: check for check in model["checks"]}
    engine = checks.get("engine", {"status": "not_run"})
    if engine["status"] == "passed" and not model["exit_code"]:
        figures = {key: engine["figures"][key] for key in ("error", "cures") if engine["figures"].get(key) is not None}
        figures["rules"] = [firing["rule"] for firing in model["rules"]]
        if "precision" in checks:
            figures["work_share"] = checks["precision"]["figures"].get("work_share")
        return result("mended" if figures.get("cures") else "passed", engine["summary"], **figures)
    if engine["status"] == "failed":
        return result("wrong", engine["summary"])
    # Exit code 3 is the machine's lack, such as room on a GPU that other cases share.
    return _failure(process, "not run" if model["exit_code"] == 3 else "refused", model["errors"][0]["message"])


def tests_result(process):
    """Of pytest on one file."""
    if process.timed_out:
        return _timed_out(process)
    summary = process.last_line("stdout") or process.last_line()
    if process.exit_code in (0, 5):
        skipped = f"{NEEDS}what its tests were skipped for: {summary}"
        return result("passed", summary) if "passed" in summary else result("not run", skipped)
    # Where tests ran and failed, a missing package is no excuse for them all.
    return result("failed", summary) if " failed" in summary else _failure(process, "failed", summary)


def step_result(process):
    """Of a step of gpu_latency.py: what it printed, or under `failure` why it did not."""
    if process.timed_out:
        return {"failure": _timed_out(process)["summary"]}
    if process.exit_code == 0:
        return json.loads(process.last_line("stdout"))
    raised = re.findall(r"(?m)^[\w.]*(?:Error|Exception)\b.*", process.printed("stderr"))
    told = raised[-1] if raised else f"exit code {process.exit_code}: {process.last_line()}"
    return {"failure": _failure(process, "failed", told)["summary"]}


def _timed_out(process):
    return result("timed out", f"not done in {process.task.limit:.0f} s; its last words: {process.last_line()}")


def _failure(process, status, summary):
    named = _MISSING.findall(process.printed("stdout") + process.printed("stderr"))
    if missing := [name for name in named if importlib.util.find_spec(name) is None]:
        return result("not run", f"{NEEDS}the package {missing[-1]}")
    return result(status, summary)


def is_sound(runner, figures):
    """Whether it was timed, and its outputs were right: a wrong engine's time counts for nothing."""
    return "ms" in figures and figures["error"] <= ERROR_LIMITS.get(runner, ERROR_LIMITS["fp16"])


def speedup(ours, theirs):
    """As CUDA graphs where both can be, which leaves out the time that the CPU takes to launch kernels."""
    figure = "graph_ms" if "graph_ms" in ours and "graph_ms" in theirs else "ms"
    return theirs[figure] / ours[figure]


def judge_targets(run):
    """For each target, each model that it applies to: its speed-up and whether that meets it, or why there is none."""
    verdicts = {target: {} for target in TARGETS}

    def judge(target, name, ours, peers, is_met):
        if ours not in sound or not any(peer in sound for peer in peers):
            verdicts[target][name] = {"why_not": f"no right {'peer' if ours in sound else f'{ours} engine'} was timed"}
        else:
            gain = min(speedup(sound[ours], sound[peer]) for peer in peers if peer in sound)
            verdicts[target][name] = {"speedup": round(gain, 3), "met": is_met(gain)}

    for name, timing in run["latency"].items():
        sound = {runner: figures for runner, figures in timing["runners"].items() if is_sound(runner, figures)}
        judge("stock", name, "fp16", EXPORTERS, lambda gain: 1 / gain <= 1.02)
        if name in STEREO_VOLUMES:
            judge("stereo", name, "fp16", EXPORTERS, lambda gain: gain >= 2)
        if "int8" in timing["runners"] and run["engines"][f"timed/{name}:int8"].get("work_share") == 0:
            verdicts["int8"][name] = {"why_not": "no layer of it runs in int8"}
        elif "int8" in timing["runners"]:
            judge("int8", name, "int8", ["fp16"], lambda gain: gain > 1)
    return verdicts


def target_summary(verdicts):
    judged = {name: verdict for name, verdict in verdicts.items() if "met" in verdict}
    if not judged:
        return "not judged"
    missed = [f"{name} ({verdict['speedup']:.2f}×)" for name, verdict in judged.items() if not verdict["met"]]
    summary = (
        f"MISSED by {', '.join(missed)}; met by {len(judged) - len(missed)}" if missed else f"met by {len(judged)}"
    )
    return summary + (f"; not judged for {', '.join(sorted(verdicts.keys() - judged))}" if judged != verdicts else "")


def counts(results):
    found = Counter(each["status"] for each in results)
    return ", ".join(f"{found[status]} {status}" for status in STATUSES if found[status])


def shortfalls(run):
    """Why the GPU is not qualified. A missing package, a stock export that fails and a missed target are no reasons."""
    for name, each in (run["engines"] | run["tests"]).items():
        is_excused = each["status"] == "not run" and each["summary"].startswith(NEEDS)
        if each["status"] not in ("passed", "mended") and not is_excused:
            yield f"{name}: {each['status']}: {each['summary']}"
    for name, timing in run["latency"].items():
        for runner, figures in timing["runners"].items():
            was_made = run["engines"].get(f"timed/{name}:{runner}", {}).get("status") in ("passed", "mended")
            if was_made and not is_sound(runner, figures):
                reason = figures.get("failure") or f"its error at the timed batch is {figures['error']:.2g}"
                yield f"timing {name} in {runner}: {reason}"


def save(document, path):
    """Whole or not at all, since the run may be killed at any time."""
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(json.dumps(document, indent=1) + "\n", "utf-8")
    draft.replace(path)
