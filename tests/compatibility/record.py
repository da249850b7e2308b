"""Writes released/ by running these tests on the released code. Run it after adding a case.

usage: record.py [PYTEST OPTION...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import release

HERE = Path(__file__).parent

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, **release.unpack(folder), "PTH2TRT_RECORD_RELEASE": "1"}
        # test_output_folder.py records nothing: it runs the release itself.
        options = ["--ignore", HERE / "test_output_folder.py", *sys.argv[1:]]
        sys.exit(subprocess.call([sys.executable, "-m", "pytest", HERE, *options], env=env))
