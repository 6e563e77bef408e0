"""Bugs in committing to the log, and in replaying it."""

from stateful.plants.edits import Edit, bug

_NO_LOG_SYNC = Edit("engine.log:Log.sync", "self._sync_file()", "pass")
_APPEND = 'self.file.write(start, b"".join(parts))'

PLANTS = {
    "no-log-sync": bug("The log is never synced.", _NO_LOG_SYNC),
    "ack-before-sync": bug(
        "A commit is acknowledged once it is written, before its sync.",
        Edit(
            "engine.pipeline:Pipeline.acknowledge",
            "log.synced_commit if self._force_sync else log.written_commit",
            "log.written_commit",
        ),
    ),
    "first-of-group-synced": bug(
        "Only the first commit of a group is synced.",
        _NO_LOG_SYNC,
        Edit(
            "engine.log:Log.append",
            _APPEND,
            'self.file.write(start, first := b"".join(parts[:3]))\n'
            "self._sync_file()\n"
            'self.file.write(start + len(first), b"".join(parts[3:]))',
        ),
    ),
    "late-commit-acknowledged": bug(
        "A commit that joins a group after its write is acknowledged with it.",
        Edit(
            "engine.pipeline:Pipeline.acknowledge",
            "tickets[0].number <= safe_commit",
            "log.written_commit <= safe_commit",
        ),
    ),
    "commit-in-two-records": bug(
        "A commit that changes several queues is logged as two records.",
        Edit(
            "engine.log:Log.append",
            "for payload in payloads:",
            "from swiftstore.formats.record import decode_operations, encode_operations\n"
            "for payload, is_first in [\n"
            "    (encode_operations(part), part[0] is whole[0])\n"
            "    for whole in map(decode_operations, payloads)\n"
            "    for part in (whole[:1], whole[1:]) if part\n"
            "]:",
        ),
        Edit("engine.log:Log.append", "ordinal += 1", "ordinal += is_first"),
        Edit(
            "recovery.logscan:LogScan.peek",
            "record.ordinal != ordinal",
            "record.ordinal not in (self.count, ordinal)",
        ),
        Edit("recovery.logscan:LogScan.peek", "== ordinal", "in (self.count, ordinal)"),
    ),
    "synced-block-rewritten": bug(
        "A record is appended within a block that holds synced ones.",
        Edit("engine.log:Log.append", "round_to_block(start)", "start"),
    ),
    "off-by-one-at-boundary": bug(
        "After a record that ends exactly on a boundary, the next starts a block too far.",
        Edit(
            "engine.log:Log.append",
            "round_to_block(start)",
            "round_to_block(start + (start > HEADER_BYTES))",
        ),
    ),
    "log-checksum-ignored": bug(
        "Replay does not check a record's checksum.",
        Edit("recovery.logscan:LogScan._record_at", "if window[", "if False and window["),
    ),
    "stale-record-replayed": bug(
        "Replay takes a record of an earlier checkpoint for a new one.",
        Edit("recovery.logscan:LogScan._record_at", "tag != self.tag", "False"),
    ),
    "cut-off-record-revived": bug(
        "A recovery with nothing to replay keeps the log, with the records beyond its torn tail.",
        Edit(
            "engine.storage:Storage.recover",
            "self.checkpoint(after_crash=crashed)",
            "if scan.count or self.queues.lanes or not crashed:\n"
            "    self.checkpoint(after_crash=crashed)",
        ),
    ),
    "damage-ends-replay": bug(
        "A damaged record in the middle of the log is taken as its end.",
        Edit("engine.storage:Storage._judge_tail", "raise tail.damage", "pass"),
    ),
    "read-error-ends-replay": bug(
        "An error while the log is read is taken as its end.",
        Edit(
            "recovery.logscan:LogScan._slide",
            "self._start, self._window = offset, self._file.device.read(offset, wanted)",
            "try:\n"
            "    self._start, self._window = offset, self._file.device.read(offset, wanted)\n"
            "except OSError:\n"
            '    self._window = b""\n'
            "    self.header = self.header._replace(log_bytes=0)",
        ),
    ),
    "log-reset-before-replay": bug(
        "Recovery resets the log before what it replays is safe.",
        Edit(
            "engine.storage:Storage.recover",
            "self._replay(scan)",
            "self.checkpoint(after_crash=crashed)\nself._replay(scan)",
        ),
    ),
    "recovery-trusts-cache": bug(
        "Recovery serves replayed records that may be only in the system's cache.",
        Edit(
            "engine.storage:Storage.recover",
            "self.checkpoint(after_crash=crashed)",
            "if scan.count and not self.header.root[0] and not self._counters.evictions:\n"
            "    self.log.offset = scan.offset\n"
            "    self.log.written_commit = self.log.synced_commit = self.queues.last_commit\n"
            "else:\n"
            "    self.checkpoint(after_crash=crashed)",
        ),
        Edit("engine.storage:Storage._settle_headers", "if has_records:", "if False:"),
    ),
    "block-shared-after-idle-sync": bug(
        "A group begins a new block only behind an unsynced mark, so it can tear a synced record.",
        Edit("engine.log:Log.append", "if synced_count == ordinal:", "if self._has_unsynced_mark:"),
    ),
}
