"""The release's verdict on each graph. `mutations.py` runs it with the release's code and test support on the path.

usage: mutations_release.py FOLDER < {CASE.py: [GRAPH.onnx, ...]}
"""

import json
import shutil
import sys
from pathlib import Path

from pth2trt.pipeline.export import check_export

folder, verdicts = Path(sys.argv[1]), {}
for case, graphs in json.load(sys.stdin).items():
    references = folder / f"{Path(case).parent.name}.{Path(case).stem}.npz"
    if not references.exists():
        from support.convert import exported, load_case

        shutil.copy(exported(*load_case(case)).references, references)
    verdicts |= {graph: check_export(Path(graph), references).status == "failed" for graph in graphs}
(folder / "verdicts.json").write_text(json.dumps(verdicts))
