"""Bugs in backup, restore, shrink, purge and salvage."""

from stateful.plants.edits import Edit, bug

PLANTS = {
    "backup-named-too-early": bug(
        "A backup gets its name before the names of its files are synced.",
        Edit("tools.generations:_build", "folder.sync_directory()", "pass"),
    ),
    "backup-name-not-synced": bug(
        "A backup is reported as done before its name is synced.",
        Edit("tools.generations:_publish", "target.sync_directory()", "pass"),
    ),
    "backup-prunes-first": bug(
        "The old backups are removed before the new one is complete.",
        Edit(
            "tools.generations:add_generation",
            "yield from _build(source, target)",
            "for old in generations(target)[::-1][keep - 1 :]:\n"
            "    target.rename(old, _INCOMPLETE)\n"
            "    _remove_incomplete(target)\n"
            "yield from _build(source, target)",
        ),
    ),
    "backup-pages-reused": bug(
        "Pages that a running backup has yet to copy are reused.",
        Edit("engine.pages:PageFile._is_held", "return run in", "return False and run in"),
    ),
    "restore-removes-first": bug(
        "A restore removes the old store before the new one is in place.",
        Edit(
            "tools.restore:restore_disk",
            "settle_names(target)",
            'settle_names(target)\ntarget.remove("transaction.log")',
        ),
    ),
    "shrink-cuts-first": bug(
        "Shrink cuts the file before a checkpoint has given up its end.",
        Edit("engine.shrink:_cut", "engine.checkpoint()", "pages.truncate()\nengine.checkpoint()"),
    ),
    "shrink-frees-moved-pages": bug(
        "Shrink frees a moved page at once, although the last checkpoint needs it.",
        Edit(
            "engine.shrink:_move",
            "storage.pages.release(old)",
            "for run in old:\n    storage.pages._free(run)",
        ),
    ),
    "purge-takes-held": bug(
        "Purge also removes the messages that an open transaction holds.",
        Edit("engine.queues:Queues.take_all", "segment.available | segment.lapsed", "segment.live"),
    ),
    "salvage-not-closed": bug(
        "A salvaged store is put in place without its last checkpoint.",
        Edit("tools.salvage:_copy", "engine.close(possibly_delivered=possibly_delivered)", "pass"),
    ),
    "salvage-keeps-leftovers": bug(
        "A salvage adds to what a killed one has left.",
        Edit("tools.salvage:_build", "aside.clear() try:", "try:"),
    ),
    "shrink-moves-emptied-segment": bug(
        "Shrink moves a segment whose messages were taken since its last step.",
        Edit("engine.shrink:_can_move", "segment.live and _reaches_past", "_reaches_past"),
    ),
    "salvage-forgets-flags": bug(
        "A salvage flags its messages as possibly delivered only if its last batch was.",
        Edit("tools.salvage:_copy", "possibly_delivered or any(", "any("),
    ),
    "salvage-skips-middle-pages": bug(
        "A salvage checks only the first and the last page of each body.",
        Edit(
            "formats.segment:salvage_segment",
            "bad.isdisjoint(pages)",
            "not bad & {pages[0], pages[-1]}",
        ),
    ),
}
