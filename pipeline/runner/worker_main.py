"""The other end of `Worker`: answers calls until its parent is gone."""

from __future__ import annotations

import faulthandler
import gc
import importlib
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from io import TextIOWrapper
from typing import Any, cast

from ..progress import listening, report_limits_to
from .failures import explain_failure


def serve() -> None:
    lifeline, preload = int(sys.argv[1]), filter(None, sys.argv[2].split(","))
    del sys.argv[1:]  # research code parses its arguments on import
    _die_with_parent(lifeline)
    # The pipes move aside, so that a model that prints or asks for input cannot disturb them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # On Windows a pipe gets the locale's code page, in which printing a tick or an emoji raises.
    for stream in (sys.stdout, sys.stderr):
        cast(TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace")
    faulthandler.enable()
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1)
    sending = threading.Lock()

    def reply(kind: str, content: Any) -> None:
        message = pickle.dumps((kind, content))
        with sending:
            replies.write(message)
            replies.flush()

    # Imports make a million objects that live for ever, and collecting among them is a fifth of their time.
    gc.disable()
    for module in preload:
        with suppress(Exception):  # the call that needs it will say what is wrong
            importlib.import_module(module)
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
    gc.enable()

    report_limits_to(lambda limit: reply("limit", limit))
    with suppress(EOFError), listening(lambda activity: reply("note", activity)):
        while request := pickle.load(requests):
            try:
                function, arguments = pickle.loads(request)
                reply("result", function(*arguments))
            except BaseException as error:
                reply("error", (explain_failure(error), traceback.format_exc()))
    os._exit(0)


def _die_with_parent(lifeline: int) -> None:
    """Have the kernel kill this process group when the parent's end of the pipe closes, for whatever reason.

    A watching thread could not do it: it never runs while native code hangs holding the interpreter lock.
    """
    if sys.platform == "linux":
        import fcntl
        import select

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        watch = select.poll()
        watch.register(lifeline)
        if watch.poll(0):
            os._exit(1)
