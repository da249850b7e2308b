"""The `export` check of whichever pth2trt is imported. `mutations.py` also runs it as a program, on the release.

usage: mutations_checks.py REFERENCES_FOLDER < {CASE.py: [GRAPH.onnx, ...]}
"""

import json
import shutil
import sys
from pathlib import Path

from pth2trt.pipeline.export import check_export


def export_case(case):
    from support.convert import exported, load_case

    return exported(*load_case(case))


def caught(graph, references):
    return check_export(Path(graph), references).status == "failed"


if __name__ == "__main__":
    folder, verdicts = Path(sys.argv[1]), {}
    for case, graphs in json.load(sys.stdin).items():
        references = folder / f"{Path(case).parent.name}.{Path(case).stem}.npz"
        if not references.exists():
            shutil.copy(export_case(case).references, references)
        verdicts |= {graph: caught(graph, references) for graph in graphs}
    (folder / "verdicts.json").write_text(json.dumps(verdicts))
