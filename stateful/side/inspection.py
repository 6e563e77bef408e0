"""Holds `check` and `inspect` to what opening the same files shows."""

from collections import Counter

import swiftstore
from faultfs import SimDisk
from stateful.observation import Holdings
from stateful.scratch import require_equal, require_refused
from swiftstore import PAGE_BYTES, PAGE_FILE, ArgumentError


def examine(disk: SimDisk, opened: Holdings | None) -> None:
    """`opened` is what the store served from a copy of these files, or None if it refused them."""

    def require(what: str, found: object, expected: object) -> None:
        require_equal(what, found, expected, "sound-files")

    before, report = disk.snapshot().digest(), swiftstore.check(disk, lambda done, total: None)
    require("The verdict of check", report.sound, opened is not None)
    if opened:
        counts = {name: len(messages) for name, messages in opened.queues.items()}
        require(
            "What check counts", (report.last_commit, report.queues), (opened.last_commit, counts)
        )
    pages = disk.snapshot().files().get(PAGE_FILE, b"")
    with swiftstore.inspect(disk) as inspection:
        states = Counter(header.state for header in inspection.headers())
        require("The number of current headers", bool(states["current"]) or not opened, True)
        ranges, stop = inspection.page_map(), inspection.log_stop()
        require("The end of the log", stop.kind == "torn", report.dropped is not None)
        if opened:
            numbers = [n for each in ranges for n in range(each.first, each.first + each.count)]
            require("The page map", numbers, list(range(len(pages) // PAGE_BYTES)))
            for each in ranges:
                page, start = inspection.page(each.first), each.first * PAGE_BYTES
                intact = True if each.kind in ("catalog", "messages") else None
                expected = each, intact, pages[start : start + PAGE_BYTES]
                require("A page's view", (page.owner, page.intact, page.data), expected)
        require_refused(ArgumentError, "A page before the first", lambda: inspection.page(-1))
    require("The files after check and inspect", disk.snapshot().digest(), before)
