"""Puts the stand-in for the GPU into any Python process that has this folder on its PYTHONPATH.

Each module is patched as it is imported, so that a process which runs no engine pays nothing.
"""

import hashlib
import importlib.machinery
import os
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


def _keep_graphs(build):
    """The real builder does the work. This only notes which graph each engine came from."""
    serialized_engine = build.serialized_engine

    def and_keep_its_graph(parsed, *arguments):
        from pth2trt.pipeline.graph.onnx_files import copy_graph

        plan = serialized_engine(parsed, *arguments)
        if plan is not None and (folder := os.environ.get("SIMULATED_GPU_GRAPHS")):
            copy_graph(parsed.graph, Path(folder, f"{hashlib.sha256(plan).hexdigest()}.onnx"))
        return plan

    build.serialized_engine = and_keep_its_graph


_PATCHES = {
    "pth2trt.pipeline.engine.gpu": _find_a_gpu,
    "pth2trt.pipeline.engine.plan": _run_engines,
    "pth2trt.pipeline.build": _keep_graphs,
}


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
