"""Runs the tests of machines on the newest Hypothesis, in place of the pinned one."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, "hypothesis"]
        subprocess.run(pip, check=True)
        environment = os.environ | {"PYTHONPATH": folder}
        tests = [sys.executable, "-m", "pytest", "tests/faultfs/machine"]
        return subprocess.run(tests, cwd=ROOT, env=environment, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
