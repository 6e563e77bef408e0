"""Runs on a copy of the sources, so that the checkout may be edited meanwhile."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="mutation-") as scratch:
        for package in ("swiftstore", "faultfs", "stateful", "ci", "tests"):
            shutil.copytree(ROOT / package, Path(scratch, package))
        Path(scratch, "setup.cfg").write_text("[mutmut]\nsource_paths=swiftstore\n")
        command = [sys.executable, "-m", "ci.mutation.cli", str(Path.cwd()), *sys.argv[1:]]
        return subprocess.run(command, cwd=scratch, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
