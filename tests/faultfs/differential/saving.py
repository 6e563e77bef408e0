"""Small bugs and their fixed twin, as a scenario and as a command. $WAY says how to save."""

import os
import sys

VALUES = [b"00", b"11", b"22"]

WAYS = {
    "overwrite": "write sync",
    "overwrite-unsynced": "write",
    "overwrite-emptied": "empty write sync",
    "overwrite-uncounted": "write-once sync",
    "replace": "draft write sync rename sync-directory",
}


def save(disk, value, way):
    """`disk` is a `SimDisk`, or `Files`."""
    steps = WAYS[way].split()
    file = disk.open("draft" if "draft" in steps else "value", create=True)
    if "empty" in steps:
        file.truncate(0)
    done = file.write(0, value)
    while "write" in steps and done < len(value):
        done += file.write(done, value[done:])
    if "sync" in steps:
        file.sync()
    file.close()
    if "rename" in steps:
        disk.rename("draft", "value")
    if "sync-directory" in steps:
        disk.sync_directory()


class Files:
    """Real files, with the methods of a `SimDisk` and of its one open file."""

    def __init__(self, root):
        self._root = root

    def names(self):
        return os.listdir(self._root)

    def open(self, name, create=False):
        self._file = os.open(f"{self._root}/{name}", os.O_RDWR | os.O_CREAT * create, 0o644)
        return self

    def read(self, offset, length):
        return os.pread(self._file, length, offset)

    def write(self, offset, data):
        return os.pwrite(self._file, data, offset)

    def truncate(self, size):
        os.ftruncate(self._file, size)

    def sync(self):
        os.fsync(self._file)

    def close(self):
        os.close(self._file)

    def rename(self, old, new):
        os.rename(f"{self._root}/{old}", f"{self._root}/{new}")

    def sync_directory(self):
        self._file = os.open(self._root, os.O_RDONLY)
        self.sync()
        self.close()


def setup(root):
    (root / "value").write_bytes(VALUES[0])


def workload(root, ack):
    for value in VALUES[1:]:
        save(Files(root), value, os.environ["WAY"])
        ack("saved")


def check(root, acked):
    assert (root / "value").read_bytes() in VALUES[len(acked) : len(acked) + 2]


if __name__ == "__main__":
    workload(".", lambda line: os.write(sys.stdout.fileno(), f"{line}\n".encode()))
