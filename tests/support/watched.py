"""Runs in a child, in place of an export: imports `net` while watched."""

import importlib
import sys

from pth2trt.pipeline.store.dependency_watch import watch


def import_net(folder, settings=()):
    watching = watch(folder)
    watching.spell(settings)
    sys.path.insert(0, str(folder))
    value = importlib.import_module("net").VALUE
    return value, watching.observed()
