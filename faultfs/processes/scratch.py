"""Scratch directories: in memory where there is room, and removed whatever was made in them."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MEMORY = Path("/dev/shm")
_SPARE_BYTES = 2 << 30

_prefix = "faultfs-"


def _home() -> Path | None:
    """Where scratch goes. `None` is the usual temporary directory, which `TMPDIR` can name."""
    if "TMPDIR" in os.environ or not os.access(_MEMORY, os.W_OK):
        return None
    status = os.statvfs(_MEMORY)
    may_execute = not status.f_flag & getattr(os, "ST_NOEXEC", 0)
    return _MEMORY if may_execute and status.f_bavail * status.f_frsize > _SPARE_BYTES else None


@contextmanager
def scratch(inside: Path | None = None) -> Iterator[Path]:
    """A new directory, named by its real path. Others may pass through it but not list it."""
    # Nested names stay short, since the path of a socket has a limit of about 100 bytes.
    prefix = "" if inside and _prefix in str(inside) else _prefix
    path = Path(tempfile.mkdtemp(prefix=prefix, dir=inside or _home())).resolve()
    try:
        path.chmod(0o711)  # a server that root starts may change to a user of its own
        yield path
    finally:
        try:
            remove(path)
        except KeyboardInterrupt:
            remove(path)
            raise


def mark_run() -> None:
    """Give the scratch directories of this process and its forks a name that no other run has."""
    global _prefix
    _prefix = f"faultfs-{os.urandom(4).hex()}"


def remove_marked() -> None:
    """Remove what processes that were killed have left since `mark_run`."""
    assert _prefix != "faultfs-", "other runs' directories would match"
    for folder in {_MEMORY, Path(tempfile.gettempdir())}:
        for path in folder.glob(f"{_prefix}*"):
            remove(path)


def make_root(folder: Path) -> Path:
    """Make a directory for the user's code in `folder`, which only its owner can enter."""
    root = folder / "root"
    root.mkdir(0o700)
    temporary_of(root).mkdir()
    temporary_of(root).chmod(0o1733)  # for the same servers as in `scratch`
    return root


def temporary_of(root: Path) -> Path:
    """The `TMPDIR` of calls in `root`, if it exists. Files can be renamed from it into the root."""
    return root.with_name(f"{root.name}.tmp")


def remove(path: Path | str) -> None:
    """Remove whatever is at `path`, read-only directories too. Links are never followed."""
    try:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
    except FileNotFoundError:
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        folders = [Path(path)]
        for folder in folders:
            folder.chmod(0o700)
            folders += (Path(e) for e in os.scandir(folder) if e.is_dir(follow_symlinks=False))
        shutil.rmtree(path)
