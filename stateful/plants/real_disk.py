"""Bugs between the public calls and the engine, and between the engine and the system calls."""

from stateful.plants.edits import Edit, bug

_SYNC = "sync_descriptor(self._fd, self.path, data_only=True)"

PLANTS = {
    "real-sync-does-nothing": bug(
        "The sync of a real file makes no system call.",
        Edit("disk.real:RealFile.sync", _SYNC, "pass"),
    ),
    "sync-skipped-unless-written": bug(
        "The sync of a real file is skipped after growth alone.",
        Edit("disk.real:RealFile.write", "return written", "self.dirty = True\nreturn written"),
        Edit("disk.real:RealFile.sync", _SYNC, f'if vars(self).pop("dirty", False):\n    {_SYNC}'),
    ),
    "real-directory-not-synced": bug(
        "The sync of a real directory makes no system call.",
        Edit("disk.real:RealDisk.sync_directory", "_sync_directory(self.path)", "pass"),
    ),
    "new-directory-not-synced": bug(
        "A directory that is made for a store or a backup is not synced into its parent.",
        Edit(
            "disk.real:_make_durably",
            "os.mkdir(path, mode) _sync_directory(parent)",
            "os.mkdir(path, mode)",
        ),
    ),
    "short-read-taken-as-end": bug(
        "A read of a real file that gives only a part is taken for the file's end.",
        Edit("disk.real:RealFile.read", "while 0 < len(data) < length:", "while False:"),
    ),
    "store-sync-does-nothing": bug(
        "`Store.sync` writes the log, and does not sync it.",
        Edit("api.store:Store.sync", "Engine.sync", "Engine.run_interval"),
    ),
    "directory-sync-error-ignored": bug(
        "An error of a real directory's sync is passed over.",
        Edit(
            "disk.real:_sync_directory",
            "sync_descriptor(fd, path, data_only=False)",
            "with suppress(OSError):\n    sync_descriptor(fd, path, data_only=False)",
        ),
    ),
    "refused-commit-kept-open": bug(
        "A commit that a full disk refuses is not rolled back, so its messages stay held.",
        Edit(
            "api.handles:Transaction._finish",
            "self._manager.submit(Engine.rollback, self._work)",
            "pass",
        ),
    ),
    "sync-skipped-unless-renamed": bug(
        "A real directory is synced only if this process has changed its names.",
        *(
            Edit(f"disk.real:RealDisk.{name}", old, f"self.is_changed = {when}\n{old}")
            for name, old, when in (
                ("open", "file = RealFile(", "create or vars(self).get('is_changed')"),
                ("directory", "with suppress(", "True"),
                ("rename", "os.replace(", "True"),
                ("remove", "self._lock.forget(", "True"),
            )
        ),
        Edit(
            "disk.real:RealDisk.sync_directory",
            "_sync_directory(self.path)",
            "if vars(self).pop('is_changed', False):\n    _sync_directory(self.path)",
        ),
    ),
}
