"""Make one commit with core.fsync=all, which should leave nothing unsynced."""

import os
import subprocess

ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
SETTINGS = ["user.name=t", "user.email=t@example.com", "core.fsync=all", "maintenance.auto=false"]


def git(root, *args):
    argv = ["git", *(word for setting in SETTINGS for word in ("-c", setting)), *args]
    subprocess.run(argv, cwd=root, env=ENV, check=True, capture_output=True)


def setup(root):
    git(root, "init", "--template=")
    (root / "notes").write_text("first")
    git(root, "add", "notes")
    git(root, "commit", "-m", "first")
    (root / "notes").write_text("second")


def workload(root, ack):
    git(root, "commit", "-a", "-m", "second")


def check(root, acked):
    git(root, "--git-dir=.git", "fsck")
