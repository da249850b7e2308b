"""Dynamic batching is right only if a request gets the same answer whichever others it is joined with."""

from __future__ import annotations

import numpy as np

from ....checks.judge import OutputJudge
from ....config.verify_section import VerifySettings
from ....engine.cpu_session import CpuSession
from ....engine.judging import limits_of
from ....errors import Diagnostic, Pth2trtError
from ....graph.arrays import Feed
from .model_config import request
from .serving import Serving

_REQUESTS = 3


def refuse_rows_that_mix(serving: Serving, batch: str) -> list[Diagnostic]:
    """Runs the engine's graph on requests alone and joined. Returns a warning where it cannot be run."""
    engine, manifest = serving.engine, serving.engine.manifest
    sizes, count = manifest.profile.corner("opt"), min(_REQUESTS, manifest.profile.dims[batch].max)
    requests = [request(engine, sizes, batch, seed) for seed in range(count)]
    try:
        graph = engine.file(manifest.file_of("precision", engine.precision))
        session, names = CpuSession(graph), [spec.name for spec in engine.outputs]
        alone = [session.run(sizes, feed, names) for feed in requests]
        together = session.run(sizes, _joined(requests), names)
    except Pth2trtError as error:
        reason = error.diagnostics[0].message
        return [Diagnostic(f"whether the rows of a batch affect each other was not checked: {reason}")]

    advice = "write `dynamic_batching: false`, or change the model"
    for name in names:
        if any(outputs[name].shape[1:] != together[name].shape[1:] for outputs in alone):
            reason = f"the shape of {name!r} depends on which requests are joined"
            raise serving.refusal("dynamic_batching", reason, advice)
    verify = VerifySettings.model_validate(manifest.settings.get("verify", {}))
    judge = OutputJudge.for_graph(graph, limits_of(engine.precision, engine.settings), verify)
    judge.add(f"{batch}={count}", _joined(requests), together, _joined(alone))
    if errors := judge.verdict().errors:
        reason = f"the rows of a batch affect each other. Against each row alone, {errors[0].message}"
        raise serving.refusal("dynamic_batching", reason, advice)
    return []


def _joined(rows: list[Feed]) -> Feed:
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
