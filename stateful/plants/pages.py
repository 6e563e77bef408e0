"""Bugs in checkpoints, pages, the cache, and the making of a store."""

from stateful.plants.edits import Edit, bug

_SYNC = "self.file.device.sync()"

PLANTS = {
    "header-before-pages": bug(
        "A checkpoint writes its header before its pages are synced.",
        Edit("engine.storage:Storage._write_page_file", "self.pages.sync()", "pass"),
    ),
    "log-reset-before-header": bug(
        "A checkpoint resets the log before its header is synced.",
        Edit("engine.pages:PageFile.write_header", _SYNC, "pass"),
    ),
    "page-reused-early": bug(
        "A page is reused while the last checkpoint needs it.",
        Edit("engine.pages:PageFile._is_checkpointed", "run.block not in self._fresh", "False"),
    ),
    "page-leaked": bug(
        "The pages of an emptied segment are never freed.",
        Edit("engine.cache:Cache.discard", "self._pages.release(segment.extent)", "pass"),
    ),
    "dirty-page-dropped": bug(
        "The cache drops a dirty page without writing it.",
        Edit("engine.cache:Cache._evict", "self._write(segment)", "pass"),
    ),
    "pinned-page-dropped": bug(
        "The cache drops a page that is in use.",
        Edit("engine.cache:Cache._trim", "oldest is pinned", "False"),
    ),
    "page-not-marked-dirty": bug(
        "A page is changed but not marked dirty.",
        Edit("engine.queues:Queues._tail_with_room", "self._cache.mark_dirty(tail)", "pass"),
    ),
    "delivery-count-not-stored": bug(
        "A checkpoint leaves out the delivery counts.",
        Edit("formats.catalog:_encode_segment", "= segment.delivery_counts", "= None"),
    ),
    "crash-not-flagged": bug(
        "Messages from before a crash are not flagged as possibly delivered.",
        Edit(
            "engine.queues:Queues.end_replay", "lane.uncertain_below = lane.next_position", "pass"
        ),
    ),
    "page-checksum-ignored": bug(
        "Pages are served without a look at their checksum.",
        Edit("disk.files:run_damage", "checksum(data) == run.checksum", "True"),
    ),
    "growth-not-synced": bug(
        "Commits count on a growth of page.db that is not synced.",
        Edit("engine.pages:PageFile._sync_growth", _SYNC, "pass"),
    ),
    "no-directory-sync": bug(
        "Creating a store does not sync its directory.",
        Edit("recovery.install:adopt_new_files", "disk.sync_directory()", "pass"),
        Edit(
            "recovery.install:settle_names",
            "names = disk.names()",
            "from types import SimpleNamespace\n"
            "names = disk.names()\n"
            "disk = SimpleNamespace(rename=disk.rename, sync_directory=bool)",
        ),
    ),
    "half-created-store": bug(
        "A store whose creation was cut short is taken as valid.",
        Edit(
            "recovery.install:holds_store",
            "return PAGE_FILE in names",
            "return NEW_PAGES in names or PAGE_FILE in names",
        ),
    ),
    "missing-file-opens-empty": bug(
        "A store that has lost one file is created anew.",
        Edit("recovery.install:holds_store", "in names or LOG_FILE", "in names and LOG_FILE"),
    ),
    "header-erased-without-sync": bug(
        "Recovery replays before the erasure of a header that a failed sync left is on disk.",
        Edit(
            "engine.pages:PageFile.erase_header", "self.file.device.sync()", "self._unsynced = True"
        ),
    ),
}
