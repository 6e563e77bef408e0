"""Holds what a recovery shows to the guarantees. docs/guarantees.md states them for users."""

from dataclasses import replace

from faultfs import Aftermath, Loss, SimDisk, Violation
from stateful.ledger import Ledger
from stateful.model import Contents, Version, flagged
from stateful.observation import Holdings, Observation, holds
from stateful.words import store_text
from swiftstore import BLOCK_BYTES, LOG_FILE, PAGE_FILE, DamageError, StoreReader

_MARK_BYTES = 33

DAMAGE_LIMIT = (
    "Damage at rest may cost commits if it hits log records that no sync mark vouches for, or both "
    "copies of the newest header."
)

GUARANTEES = {
    "opens": "After any crash the store opens with no manual step, on a disk that works.",
    "atomic": "A transaction is wholly there or wholly absent, across queues.",
    "prefix": "The queues hold just what the commits up to some point left, with no gap.",
    "durable": (
        f"Every acknowledged commit is still there, within the mode's promise. {DAMAGE_LIMIT}"
    ),
    "stable": "What one recovery has shown, no later crash takes back.",
    "sound-files": "The raw files hold what the model holds; each page has one owner or is free.",
    "honest": "No commit is acknowledged falsely after a disk error; damage is never served.",
    "whole-copies": "A backup or a salvage is whole or absent, and never costs an older one.",
}


def ledger_for(seen: Observation, crash: Aftermath) -> Ledger:
    """The promises that bind the store that was found."""
    ledger: Ledger = crash.noted
    if (other := ledger.rolled_back) and holds(seen.served, other):
        return replace(ledger, versions=(*ledger.versions[:-1], other))
    return next((each for each in ledger.restoring if each.store_id == seen.store_id), ledger)


def judge(seen: Observation, crash: Aftermath) -> Loss | None:
    ledger = ledger_for(seen, crash)
    version = _check_prefix(seen.served, ledger, crash)
    loss = _check_durable(seen, ledger, crash)
    _check_flags(seen.served.queues, version, ledger, crash)
    _check_files(seen)
    return loss


def judge_refusal(error: Exception, crash: Aftermath) -> None:
    """Only damage excuses a store that does not open, and the error must say where it is."""
    what = f"{type(error).__name__}: {error}"
    if crash.damage is None:
        raise Violation("opens", f"The store does not open: {what}") from error
    path = crash.damage.path
    if not (isinstance(error, DamageError) and _names(error, path, crash)):
        raise Violation("honest", f"The error does not name the damage: {what}") from error


def _names(error: DamageError, path: str, crash: Aftermath) -> bool:
    if not (isinstance(error.offset, int) and error.offset >= 0 and error.problem):
        return False
    if path not in (PAGE_FILE, LOG_FILE):
        return "/" not in path  # a file that is being put in place, and not one of a copy
    if error.file == path:
        return True
    # Where nothing shows which of two files is the stranger, the error must name both.
    with StoreReader(SimDisk(crash.files)) as reader:
        is_a_tie = path == LOG_FILE or None in reader.headers.slots
    return is_a_tie and path in error.problem


def _check_prefix(served: Holdings, ledger: Ledger, crash: Aftermath) -> Version:
    number, queues = served
    version = ledger.version(number)
    if version and holds(served, version):
        return version
    nearest = version or ledger.versions[-1]
    if crash.damage:
        guarantee, message = "honest", "Damaged bytes were served as good."
    elif _is_part_of_a_commit(flagged(queues), ledger):
        guarantee, message = "atomic", "Only a part of a transaction is there."
    else:
        guarantee, message = "prefix", "The queues are not what any prefix of the commits gives."
    expected = store_text(nearest.number, nearest.queues)
    raise Violation(guarantee, message, expected=expected, recovered=store_text(*served))


def _is_part_of_a_commit(queues: Contents, ledger: Ledger) -> bool:
    """Tell whether each queue is as before or as after one commit, but not all alike."""
    for earlier, later in zip(ledger.versions, ledger.versions[1:], strict=False):
        before, after = earlier.after_crash, later.after_crash
        names = {*queues, *before, *after}
        between = all(queues.get(name) in (before.get(name), after.get(name)) for name in names)
        if between and queues not in (before, after):
            return True
    return False


def _check_durable(seen: Observation, ledger: Ledger, crash: Aftermath) -> Loss | None:
    number = seen.served.last_commit
    if seen.store_id != ledger.store_id:
        raise Violation("durable", "Another store has taken this one's place.", kind="lost")
    if number >= ledger.acknowledged:
        return None
    looks_torn = _looks_torn(number + 1, ledger, crash)
    if looks_torn:
        _check_kept_aside(seen, crash)
    # A failed sync can cost unsynced writes as a power loss does.
    cache_lost = crash.power_lost or (crash.fault is not None and crash.fault.kind == "fsync")
    floor = ledger.durable if cache_lost else ledger.acknowledged
    recovered = store_text(*seen.served)
    if looks_torn or number >= floor:
        expected = store_text(ledger.acknowledged, ledger.at(ledger.acknowledged).queues)
        return Loss(ledger.acknowledged - number, expected=expected, recovered=recovered)
    if crash.damage:
        guarantee, message = "honest", "Damage cost acknowledged commits, and no error said so."
    elif number < ledger.shown:
        guarantee, message = "stable", "A crash took back what a recovery had shown."
    elif crash.fault:
        guarantee, message = "honest", "A commit was acknowledged that a disk error had cost."
    else:
        guarantee, message = "durable", "An acknowledged commit is gone."
    expected = store_text(floor, ledger.at(floor).queues)
    lost = ledger.acknowledged - number
    raise Violation(
        guarantee, message, kind="lost", expected=expected, recovered=recovered, commits=lost
    )


def _looks_torn(missing: int, ledger: Ledger, crash: Aftermath) -> bool:
    """`DAMAGE_LIMIT`: this commit's record was hit, and nothing spared vouches for it."""
    damage = crash.damage
    if damage is None or damage.path != LOG_FILE or damage.kind in ("cut-short", "missing"):
        return False
    with StoreReader(SimDisk(crash.files)) as reader:
        records = list(reader.log_records())
    start, end = damage.offset, damage.offset + max(damage.length, 1)
    hit = {r.commit for r in records if r.offset < end and start < r.offset + r.size}
    # What had been synced comes from the ledger, since the records' own word is under test.
    spared = (ledger.synced_before.get(r.commit, 0) for r in records if r.commit not in hit)
    if missing not in hit or max(spared, default=0) >= missing:
        return False
    # The last record's mark starts the next block. It is not synced, so only a kill must keep it.
    last = records[-1]
    mark = -(-(last.offset + last.size) // BLOCK_BYTES) * BLOCK_BYTES
    is_mark_hit = mark < end and start < mark + _MARK_BYTES
    # The next record's write takes the mark's place, even if it is cut short.
    is_marked = ledger.marked == last.commit and last.commit + 1 not in ledger.synced_before
    return not is_marked or is_mark_hit or crash.power_lost or bool(crash.fault)


def _check_kept_aside(seen: Observation, crash: Aftermath) -> None:
    """A flipped bit leaves enough of a record to tell that there was one."""
    if crash.damage and crash.damage.kind == "bit" and not (seen.kept_aside or crash.fault):
        raise Violation("honest", "A damaged record was dropped without a word.", kind="lost")


def _check_flags(queues: Contents, version: Version, ledger: Ledger, crash: Aftermath) -> None:
    """A crash flags every message as possibly delivered. A clean restart changes no flag."""
    if ledger.life == "open":
        allowed = [version.after_crash]
    elif ledger.life == "closed" and len(crash.crashes) == 1:
        allowed = [version.queues]
    else:
        allowed = [version.queues, version.after_crash]
    if queues not in allowed:
        raise Violation(
            "prefix",
            "The wrong messages are flagged as possibly delivered.",
            expected=store_text(version.number, allowed[0], flags=True),
            recovered=store_text(version.number, queues, flags=True),
        )


def _check_files(seen: Observation) -> None:
    if seen.unsound:
        raise Violation("sound-files", seen.unsound[0])
    if seen.crashed is not None and seen.crashed != seen.served:
        raise Violation(
            "sound-files",
            f"Before recovery, {PAGE_FILE} and {LOG_FILE} do not hold what the model holds.",
            expected=store_text(*seen.served, flags=True),
            recovered=store_text(*seen.crashed, flags=True),
        )
    # The files of an open store read as they would after a crash, with every message flagged.
    number, queues = seen.served
    if seen.raw != seen.served and seen.raw != (number, flagged(queues)):
        raise Violation(
            "sound-files",
            "After recovery, the raw files do not hold what the store serves.",
            expected=store_text(*seen.served, flags=True),
            recovered=store_text(*seen.raw, flags=True),
        )
