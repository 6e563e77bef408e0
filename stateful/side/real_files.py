"""A store in a real directory, for what only the kernel shows: locks, links and odd files."""

import errno
import fcntl
import os
import shutil
import stat
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, chdir
from dataclasses import asdict
from functools import partial
from pathlib import Path
from unittest.mock import patch

import swiftstore
from faultfs import Violation
from stateful.scratch import require_equal, require_refused
from stateful.side.real_corners import (
    descriptors_of,
    meet_rare_answers,
    use_descriptor_zero,
    use_the_lock,
)
from stateful.systems import failing_call, on_system
from swiftstore import (
    LOG_FILE,
    PAGE_FILE,
    DamageError,
    DiskFullError,
    ForkedError,
    LockedError,
    NoStoreError,
    RealDisk,
    Settings,
    StorageError,
    Store,
)

_BODY = b"acknowledged"
_CONFIG = '<swiftlet name="sys$store"><transaction-log checkpoint-size="32768"/></swiftlet>'
_PAST_THE_FILE = bytes(300_000)


def use_real_files(folder: Path, settings: Settings) -> None:
    path = folder / "store"
    open_at: Callable[..., Store] = partial(swiftstore.open, **asdict(settings))
    path.mkdir()
    (path / f"{PAGE_FILE}.new").write_bytes(b"left by a creation that was cut short")
    (config := folder / "routerconfig.xml").write_text(_CONFIG)
    with swiftstore.open(path, config=config, initial_page_size=32) as store:
        store.queue("a").put(_BODY)
        _second_openers(path, open_at)
        _fork(store, path, open_at)
        _full_disk(store, path / PAGE_FILE)
        # A daemon may give up the rights with which it opened the store.
        with failing_call(os, "stat", errno.EACCES):
            store.sync()
    use_the_lock(folder / "locked")
    use_descriptor_zero(folder / "daemon")
    meet_rare_answers(folder / "new" / "parents" / "rare")
    _outlived_by_a_child(path, open_at)
    _paths_that_change(path, open_at)
    _wrong_places(folder, open_at)
    _taken_away(path, open_at)
    _read_only(path, open_at)
    with open_at(path) as store:
        require_equal(
            "The real store", [m.body for m in store.queue("a").browse()], [_BODY], "durable"
        )
    left_open = [p.name for p in folder.rglob("*") if p.exists() and descriptors_of(p.stat())]
    require_equal("What is still open", left_open, [], "honest")


def live_on_real_files(folder: Path, settings: Settings, bodies: list[bytes]) -> None:
    """What a kill leaves of the log, and then a backup of the pages, must give each body back."""
    live, killed, backups, restored = (folder / name for name in ("a", "b", "c", "d"))
    with swiftstore.open(live, **asdict(settings)) as store:
        for body in bodies:
            store.queue("a").put(body)
        shutil.copytree(live, killed)
        names = [store.backup(backups, keep=1) for _ in range(2)]
        require_equal("The real backups", os.listdir(backups), names[1:], "whole-copies")
        _second_openers(live, partial(swiftstore.open, **asdict(settings)))
    shared = [
        p.name for top in (live, backups) for p in (top, *top.rglob("*")) if p.stat().st_mode & 0o77
    ]
    require_equal("What other users may read", shared, [], "honest")
    _grow_a_file(folder)
    swiftstore.restore(backups, restored)
    for path in (killed, restored):
        with swiftstore.open(path, **asdict(settings)) as store:
            is_whole = [message.body for message in store.queue("a").browse()] == bodies
        require_equal("Whether a real store has every body", is_whole, True, "durable")


def _grow_a_file(folder: Path) -> None:
    file, usage = RealDisk(folder).open("growing", create=True), shutil.disk_usage(folder)
    file.write(0, b"kept" * 2500)
    with patch.object(shutil, "disk_usage", lambda path: usage._replace(free=20_000)):
        file.allocate(30_000)
    found = file.read(1, 8000), file.read(9_996, 50_000)
    file.close()
    expected = (b"kept" * 2500)[1:8001], b"kept" + bytes(20_000)
    require_equal("Whether a file that has grown reads right", found == expected, True, "durable")


def _fork(store: Store, path: Path, open_at: Callable[..., Store]) -> None:
    """A child may not use the store, and does not end the parent's lock."""
    if not (child := os.fork()):
        status = 1
        try:
            require_refused(ForkedError, "A put in a child", lambda: store.queue("a").put(b""))
            store.close()
            status = 0
        finally:
            os._exit(status)
    require_equal("A child's use of the store", os.waitpid(child, 0)[1], 0, "honest")
    _second_openers(path, open_at)


def _outlived_by_a_child(path: Path, open_at: Callable[..., Store]) -> None:
    """A process that has forked dies with the store open. Its child does not keep it locked."""
    (has_begun, begin), (may_end, end) = os.pipe(), os.pipe()
    if not (parent := os.fork()):
        try:
            store = open_at(path)
            if not os.fork():
                os.close(begin)
                os.close(end)
                os.read(may_end, 1)
            os._exit(store is None)
        finally:
            os._exit(1)
    try:
        os.close(begin)
        os.waitpid(parent, 0)
        os.read(has_begun, 1)
        open_at(path).close()
    except LockedError as error:
        raise Violation("opens", "The child of a killed process keeps its store shut.") from error
    finally:
        for fd in (has_begun, may_end, end):
            os.close(fd)


def _paths_that_change(path: Path, open_at: Callable[..., Store]) -> None:
    """The store stays where it was opened, and a file may be a link to another disk."""
    folder, log = path.parent, path / LOG_FILE
    (folder / "current").symlink_to(path)
    log.symlink_to(log.rename(folder / "elsewhere"))
    with chdir(folder):
        store = open_at("current")
    with store:
        (folder / "current").unlink()
        store.checkpoint()
        store.backup(folder / "backups")
        path.rename(folder / "away")
        require_refused(StorageError, "A sync after the directory was moved", store.sync)
    (folder / "away").rename(path)
    (folder / "elsewhere").replace(log)
    swiftstore.restore(
        folder / "backups", path, overwrite=True, progress=lambda *_: _second_openers(path, open_at)
    )


def _on_another_host() -> AbstractContextManager[object]:
    """NFS keeps the lock of a directory to one host, and shows others that of the page file."""
    flock = fcntl.flock

    def of_files(fd: int, operation: int) -> None:
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            flock(fd, operation)

    return patch.object(fcntl, "flock", of_files)


def _second_openers(path: Path, open_at: Callable[..., Store]) -> None:
    for call in (open_at, swiftstore.check, partial(swiftstore.salvage, target=path / "new")):
        require_refused(LockedError, "A second user of an open store", partial(call, path))
    with _on_another_host():
        require_refused(LockedError, "An open from another host", partial(open_at, path))


def _full_disk(store: Store, pages: Path) -> None:
    usage, size = shutil.disk_usage(pages), pages.stat().st_size
    put = partial(store.queue("a").put, _PAST_THE_FILE)
    with patch.object(shutil, "disk_usage", lambda path: usage._replace(free=0)):
        require_refused(DiskFullError, "A put on a full disk", put)
    with failing_call(shutil, "disk_usage", errno.EACCES), on_system("without fallocate"):
        write = os.pwrite

        def fill_up(fd: int, data: bytes, offset: int) -> int:
            if offset > size:
                raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
            return write(fd, data[:512] if offset == size else data, offset)

        with patch.object(os, "pwrite", fill_up):
            require_refused(DiskFullError, "A put beyond a quota", put)
    require_equal(
        "The size of a page file that could not grow", pages.stat().st_size, size, "honest"
    )


def _wrong_places(folder: Path, open_at: Callable[..., Store]) -> None:
    (folder / "file").touch()
    (folder / "link").symlink_to(folder / "unmounted")
    for name, make in (("pipe", os.mkfifo), ("directory", os.mkdir)):
        (folder / name).mkdir()
        make(folder / name / PAGE_FILE)
    for place in ("", *(folder / name for name in ("file", "link/store", "pipe", "directory"))):
        require_refused(StorageError, f"A store at {place!r}", partial(open_at, place))
    (folder / "empty").mkdir()
    for call in (partial(open_at, create=False), swiftstore.check):
        for name in ("missing", "empty"):
            require_refused(NoStoreError, "A store that is not there", partial(call, folder / name))
    for find in (RealDisk, RealDisk(folder).directory, RealDisk(folder).open):
        require_refused(
            FileNotFoundError, "What is not there", partial(find, str(folder / "missing"))
        )
    made = [name for name in ("unmounted", "missing") if (folder / name).exists()]
    require_equal("What a refused open has made", made, [], "honest")
    file = RealDisk(folder).open("file")
    with patch.object(os, "pwrite", lambda fd, data, offset: 0):
        require_refused(OSError, "A write that stores nothing", lambda: file.write(0, b"lost"))
    require_equal("A read past the end", (file.write(0, b"ab"), file.read(1, 9)), (2, b"b"))
    file.allocate(1)
    require_equal("A file that is allocated less than it has", file.size(), 2)
    with on_system("macOS"), failing_call(os, "fsync", errno.EIO):
        require_refused(OSError, "A full sync that fails", file.sync)
    file.close()
    with patch.object(os, "close") as close:
        file.close()
    require_equal("What a second close closes", close.call_args_list, [], "honest")
    require_refused(OSError, "A sync of a closed file", file.sync)


def _taken_away(path: Path, open_at: Callable[..., Store]) -> None:
    for name in (PAGE_FILE, LOG_FILE):
        with open_at(path) as store:
            (path / name).rename(path / "moved")
            require_refused(StorageError, f"A sync after {name} was moved", store.sync)
        require_refused(DamageError, f"An open without {name}", partial(open_at, path))
        require_equal("Whether a missing file was made", (path / name).exists(), False, "honest")
        (path / "moved").rename(path / name)


def _read_only(path: Path, open_at: Callable[..., Store]) -> None:
    """Whoever cannot write can still read the store, and keeps a writer out meanwhile."""
    open_file = os.open

    def open_to_read(name: str, flags: int, mode: int = 0o600) -> int:
        if flags & os.O_RDWR or name == str(path.resolve().parent):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return open_file(name, flags, mode)

    with ExitStack() as stack, _on_another_host():
        with (
            patch.object(os, "open", open_to_read),
            patch.object(os, "access", lambda name, mode: not mode),
        ):
            stack.enter_context(swiftstore.inspect(RealDisk(path, create=True)))
        require_refused(LockedError, "An open beside a reader", partial(open_at, path))
