"""Make one commit with git's default core.fsync.
The check only reads the repository, so a lock file left behind does not count against it."""

import os
import subprocess

ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
for role in ("AUTHOR", "COMMITTER"):
    ENV[f"GIT_{role}_NAME"] = "Test"
    ENV[f"GIT_{role}_EMAIL"] = "test@example.com"
    ENV[f"GIT_{role}_DATE"] = "2020-01-01T00:00:00Z"


def git(root, *args):
    argv = ["git", "-c", "maintenance.auto=false", *args]
    return subprocess.run(argv, cwd=root, env=ENV, check=True, capture_output=True).stdout


def setup(root):
    git(root, "init", "--template=", "--initial-branch=main")
    (root / "notes.txt").write_bytes(b"first\n")
    git(root, "add", "notes.txt")
    git(root, "commit", "-m", "first")
    (root / "notes.txt").write_bytes(b"second\n")


def workload(root, ack):
    git(root, "commit", "-a", "-m", "second")
    ack("committed")


def check(root, acked):
    git(root, "--git-dir=.git", "fsck", "--full")
    notes = git(root, "--git-dir=.git", "show", "HEAD:notes.txt")
    assert notes in ([b"second\n"] if acked else [b"first\n", b"second\n"])
