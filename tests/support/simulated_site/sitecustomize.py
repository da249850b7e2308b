"""Puts the stand-in for the GPU into any Python process that has this folder on its PYTHONPATH.

Each module is patched as it is imported, so that a process which runs no engine pays nothing.
"""

import importlib.machinery
import sys
from pathlib import Path
from types import SimpleNamespace


def _find_a_gpu(gpu):
    gpu._ask_driver = lambda: gpu.Gpu("simulated", "8.9", 1 << 30, "13.0")


def _run_engines(plan):
    open_engine = plan.open_engine

    def on_the_stand_in(*arguments, **keywords):
        if "simulated" not in vars(plan):
            sys.path.append(str(Path(__file__).parents[2]))
            from support.simulated_gpu import simulate

            simulate(SimpleNamespace(setattr=setattr))
            plan.simulated = True
        return open_engine(*arguments, **keywords)

    plan.open_engine = on_the_stand_in


_PATCHES = {"pth2trt.pipeline.engine.gpu": _find_a_gpu, "pth2trt.pipeline.engine.plan": _run_engines}


class _Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in _PATCHES:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            _PATCHES[name](module)

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, _Finder)
