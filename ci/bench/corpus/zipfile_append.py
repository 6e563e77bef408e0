"""Append to a zip archive with the standard library. The old member must stay readable."""

from zipfile import ZipFile


def setup(root):
    with ZipFile(root / "a.zip", "w") as archive:
        archive.writestr("old", b"old" * 3000)


def workload(root, ack):
    with ZipFile(root / "a.zip", "a") as archive:
        archive.writestr("new", b"new" * 3000)


def check(root, acked):
    with ZipFile(root / "a.zip") as archive:
        assert archive.read("old") == b"old" * 3000
