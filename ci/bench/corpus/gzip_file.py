"""Compress a file with gzip, which then removes it. One of the two must hold the text."""

import gzip
import subprocess

TEXT = b"".join(b"line %d\n" % (n * n) for n in range(5000))


def setup(root):
    (root / "notes").write_bytes(TEXT)


def workload(root, ack):
    subprocess.run(["gzip", "notes"], cwd=root, check=True)


def check(root, acked):
    plain, packed = root / "notes", root / "notes.gz"
    assert (plain.read_bytes() if plain.exists() else gzip.decompress(packed.read_bytes())) == TEXT
