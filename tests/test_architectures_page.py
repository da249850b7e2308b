import json
import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architectures.md").read_text(encoding="utf-8")
RESULTS = json.loads((ROOT / "benchmarks/architectures.json").read_text(encoding="utf-8"))


def test_the_page_shows_the_stored_results():
    # What the libraries list is read from the page, since the installed ones may be newer.
    versions = re.search(r"timm (?P<timm>\S+) .* transformers (?P<transformers>\S+), .* PyTorch (?P<torch>\S+)\.", PAGE)
    listed = int(re.search(r"of the (\d+) that the libraries list", PAGE)[1])
    render = runpy.run_path(str(ROOT / "benchmarks/architectures_page.py"))["render"]
    assert render(RESULTS, {"timm": [], "transformers": [""] * listed}, versions.groupdict()) == PAGE


def test_no_architecture_converts_wrongly():
    assert [name for name, row in RESULTS.items() if row["pth2trt"][0] == "WRONG"] == []
