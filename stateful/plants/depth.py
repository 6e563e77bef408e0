"""Bugs that need an old or large store, two faults together, or a look at the raw log."""

from stateful.plants.edits import Edit, bug

PLANTS = {
    "generation-tag-wraps": bug(
        "The log's tag keeps 8 bits of the generation, so very old records are replayed.",
        Edit("formats.record:generation_tag", "^ generation", "^ (generation & 0xFF)"),
    ),
    "run-over-1mib": bug(
        "A large message is written as one run, longer than the start-up scan reads.",
        Edit("engine.pages:PageFile._allocate", "min(wanted, MAX_RUN_BLOCKS)", "wanted"),
    ),
    "cache-miss-unchecked": bug(
        "A cache miss trusts the start-up scan, and skips the checksum.",
        Edit(
            "engine.cache:Cache.load",
            "self._pages.file.read_extent(segment.extent)",
            'b"".join(self._pages.file.device.read(r.offset, r.size) for r in segment.extent)',
        ),
    ),
    "reserve-forgets-pending": bug(
        "The room promised to all pending commits but the last is counted as spare.",
        Edit("engine.pipeline:Pipeline.spare_bytes", "self._tickets", "list(self._tickets)[-1:]"),
    ),
    "restore-over-cut-restore": bug(
        "A restore does not first finish one that was decided and then cut.",
        Edit("tools.restore:restore_disk", "settle_names(target)", "pass"),
    ),
    "root-copies-taken-as-alike": bug(
        "The root's runs are split in halves, although its copies can be scattered differently.",
        Edit(
            "formats.header:decode_header",
            "runs[:first_count], runs[first_count:]",
            "runs[: len(runs) // 2], runs[len(runs) // 2 :]",
        ),
    ),
    "reader-skips-the-log": bug(
        "The reader of raw files does not lay the log's records over the checkpoint.",
        Edit("reader.raw:StoreReader._apply", "lay_over(self._lanes, record)", "pass"),
    ),
    "reserve-forgets-rollbacks": bug(
        "The room that is kept for the catalog leaves out the delivery counts.",
        Edit("engine.catalog:Catalog.most_bytes", "+ 2 * message_count", ""),
    ),
    "unsynced-header-trusted": bug(
        "Recovery takes a header that it can read for one that was synced.",
        Edit(
            "recovery.headers:Headers.is_confirmed",
            "self.log is None or self.log.generation == header.generation",
            "True",
        ),
    ),
}
