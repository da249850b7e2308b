"""The released code, out of git's history."""

import subprocess
from pathlib import Path

COMMIT = "776cafa3bba398a0652c45f9bc6832e0a3e32748"
PROJECT = Path(__file__).resolve().parents[2]


def is_in_history():
    try:
        return subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=PROJECT, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def unpack(folder, *further):
    """Returns the environment variables with which this interpreter runs the release."""
    paths = ["src", "pipeline", "cli.py", "docs", *further]
    archive = subprocess.check_output(["git", "archive", COMMIT, *paths], cwd=PROJECT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return {"PYTHONPATH": str(Path(folder, "src"))}
