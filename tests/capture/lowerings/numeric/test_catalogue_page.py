import json
import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[4]


def test_the_page_shows_the_stored_results():
    page = ROOT / "docs/operators.md"
    results = [json.loads((ROOT / f"benchmarks/{name}.json").read_text()) for name in ("operators", "operators_sweep")]
    render = runpy.run_path(str(ROOT / "benchmarks/operators_page.py"))["render"]
    assert page.read_text() == render(*results, re.search(r"PyTorch (\S+)'s", page.read_text())[1])
