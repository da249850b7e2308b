"""Converts corpus files in one process, which saves the imports.

usage: run_cases.py [--until export|fix|build] [--keep DIR] [-v] CASE.py...
"""

import argparse
import shutil
import sys
import time
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from pth2trt.pipeline.errors import Pth2trtError
from support.convert import convert, exported, load_case


def run(case, options):
    arguments = load_case(case.resolve())
    result = exported(*arguments) if options.until == "export" else convert(*arguments, build=options.until == "build")
    if options.keep:
        shutil.copytree(result.exported_path.parent, options.keep / case.stem, dirs_exist_ok=True)
    kernels = f", {result.build.kernels} kernels" if result.build else ""
    warnings = "".join(f"\n  warning: {warning}" for warning in result.export.warnings)
    return f"ok ({result.export.exporter}{kernels}) {result.export.check.summary}{warnings}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--until", choices=["export", "fix", "build"], default="build")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("-v", action="store_true")
    options, failed = parser.parse_args(), 0
    for case in options.cases:
        started = time.process_time()
        try:
            outcome = run(case, options)
        except Pth2trtError as error:
            failed, outcome = failed + 1, f"REFUSED {traceback.format_exc() if options.v else error}"
        except Exception:
            failed, outcome = failed + 1, f"CRASH {traceback.format_exc()}"
        print(f"{case.stem} [{time.process_time() - started:.1f} s] {outcome}", flush=True)
    sys.exit(bool(failed))
