"""Results by name, kept in a JSON file with a line for each, so that a change reads well in a diff."""

import json
from pathlib import Path


def load(path: Path) -> dict:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def store(results: dict, path: Path) -> None:
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(results.items()))
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
