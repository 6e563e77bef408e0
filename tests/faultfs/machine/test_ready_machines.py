"""The ready-made machines, on a small log whose options each break one promise."""

import ast
import os
import zlib

import pytest

import faultfs
from faultfs.explore import Crash
from faultfs.explore.state import LOST
from faultfs.machine.search import run_steps
from faultfs.machine.steps import IDLE, OPEN, Cut, Step
from faultfs.machine.values import encode
from faultfs.machine.verify import Options, examine, job_of

ERRORS = ("enospc", "eio", "short", "capacity", "fsync")
KILL = Cut(Crash("kill", 0))
LAST_WRITE_LOST = Crash("power", 0, "ext4", fates={-2: LOST})
NO_RUNS = {"put_many": 0}


class Log:
    """One checksummed record to a line. It takes no more once a write has failed."""

    def __init__(self, disk, syncs=True, trims=True, stops=True):
        self.file, self.syncs, self.stops = disk.open("log", create=True), syncs, stops
        self.records, self.end, self.broken = [], 0, False
        for line in self.file.read(0, self.file.size()).split(b"\n")[:-1]:
            if line[:8] != b"%08x" % zlib.crc32(line[8:]):
                break
            self.records.append(ast.literal_eval(line[8:].decode()))
            self.end += len(line) + 1
        if not trims:
            self.end = self.file.size()
        elif self.end < self.file.size():
            self.file.truncate(self.end)
            self.file.sync()

    def append(self, record):
        if self.broken and self.stops:
            raise OSError("an earlier write failed")
        text, self.broken = repr(record).encode(), True
        line = b"%08x%s\n" % (zlib.crc32(text), text)
        while line:
            count = self.file.write(self.end, line)
            self.end, line = self.end + count, line[count:]
        if self.syncs:
            self.file.sync()
        self.records.append(record)
        self.broken = False


class Map(faultfs.KeyValueMachine):
    recorder, value_sizes, options = "disk", (1, 0, 30, 700), ()
    weights = NO_RUNS

    def open(self):
        return Log(self.disk, **dict(self.options))

    def put(self, log, key, value):
        log.append([(key, value)])

    def delete(self, log, key):
        if key not in dict(Map.items(self, log)):
            raise KeyError(key)
        log.append([(key, None)])

    def items(self, log):
        found = dict(pair for record in log.records for pair in record)
        return {key: value for key, value in found.items() if value is not None}

    def close(self, log):
        pass


class Queue(faultfs.QueueMachine):
    recorder, value_sizes = "disk", (1, 0, 30, 700)
    weights = NO_RUNS

    def open(self):
        return Log(self.disk)

    def put(self, log, item):
        log.append([item])

    def get(self, log):
        item = self.items(log)[0]
        log.append(None)
        return item

    def items(self, log):
        put = [item for record in log.records for item in record or ()]
        return put[log.records.count(None) :]

    def close(self, log):
        pass


class BatchMap(Map):
    def write_batch(self, log, changes):
        log.append(list(changes))


class BatchQueue(Queue):
    def put_batch(self, log, items):
        log.append(items)


def variant(base, **parts):
    return type("Variant", (base,), parts | {"__module__": __name__})


def run(machine, *faults, examples=4):
    return examine(machine, Options(faults=faults, examples=examples, models=["posix"]))[0]


def finding(machine, *faults):
    return examine(machine, Options(faults=faults, seconds=120, fail_fast=True, models=["posix"]))[
        0
    ].findings[0]


def steps(found):
    return [step.text for step in found.history]


def violation(machine, *steps):
    """What these steps and a last recovery break, with no search."""
    job = job_of(machine, Options())
    return job.run(0, lambda runner: run_steps(runner, (*steps, Step(OPEN)))).failure


def put(key, size=1, **harm):
    return Step("put", {"key": encode(key), "size": size}, **harm)


def unsynced(durable, **parts):
    modes = {"fast": faultfs.Mode(durable=durable)}
    return variant(Map, options={"syncs": False}, modes=modes, **parts)


@pytest.mark.parametrize("machine", [BatchMap, BatchQueue])
def test_a_sound_store_passes_crashes_and_goes_on_after_errors(machine):
    report = run(machine, "kill", "power", "recovery", *ERRORS[:4], examples=9)
    assert report.verdict == "pass"
    assert not [text for text in report.scope.not_tested if "sync()" in text or "maintain" in text]


def test_a_call_is_durable_at_once_by_default_and_only_the_differing_key_is_shown():
    found = finding(variant(Map, options={"syncs": False}), "power")
    assert (found.guarantee, found.kind) == ("durable", "lost")
    assert steps(found) == ["put(key=b'a', size=1)"]
    assert (found.expected[:8], found.recovered) == ("b'a': b'", "b'a': absent")


@pytest.mark.parametrize("durable", ["against a kill", "never", "after sync"])
def test_a_weaker_mode_may_lose_its_last_calls(durable):
    report = run(
        unsynced(durable, sync=lambda self, log: log.file.sync()), "kill", "power", examples=2
    )
    assert report.verdict == "pass"
    assert report.modes["fast"].acked_lost_max > 0
    assert report.modes["fast"].promise


def test_a_sync_that_does_nothing_breaks_only_the_mode_that_relies_on_it():
    steps = put(b"a"), Step("sync", cut=Cut(LAST_WRITE_LOST))
    assert violation(unsynced("after sync", sync=lambda self, log: None), *steps).kind == "lost"
    assert violation(unsynced("against a kill", sync=lambda self, log: None), *steps) is None


def test_a_buffer_in_the_process_is_not_durable_against_a_kill():
    def put(self, log, key, value):
        log.records.append([(key, value)])

    step = Step("put", {"key": encode(b"a"), "size": 1}, cut=KILL)
    assert violation(unsynced("against a kill", put=put), step).kind == "lost"
    assert violation(unsynced("never", put=put), step) is None


def test_a_store_that_keeps_nothing_fails_even_if_it_promises_only_consistency():
    def forget(self):
        self.disk.open("log", create=True).truncate(0)
        return Log(self.disk)

    assert violation(unsynced("never", open=forget), put(b"a"), Step("reopen")).kind == "lost"


def test_a_batch_must_be_all_or_nothing():
    def write_batch(self, log, changes):
        for pair in changes.items():
            log.append([pair])

    assert finding(variant(Map, write_batch=write_batch), "kill").guarantee == "atomic"


def test_work_after_a_torn_record_is_checked():
    steps = put(b"a", cut=Cut(LAST_WRITE_LOST, 2)), put(b"b", cut=KILL)
    assert violation(Map, *steps) is None
    assert violation(variant(Map, options={"trims": False}), *steps).recovered == "b'b': absent"


def test_a_call_that_was_cut_short_may_go_although_a_recovery_has_shown_it():
    steps = put(b"a", cut=Cut(Crash("kill", 0), 2)), Step(OPEN), Step("items")
    assert violation(Map, *steps, Step(IDLE, cut=Cut(LAST_WRITE_LOST))) is None


def test_what_a_recovery_has_dropped_must_not_come_back():
    def items(self, log):
        found = Map.items(self, log)
        return found if b"b" in found else {}

    steps = put(b"a", cut=Cut(Crash("kill", 0), 2)), put(b"b", cut=KILL)
    assert violation(variant(Map, items=items), *steps).guarantee == "intact"


def test_a_store_that_writes_on_behind_a_failed_call_loses_data():
    found = finding(variant(Map, options={"stops": False}), "enospc")
    assert "raised OSError, and went on" in found.history[0].note
    assert found.kind == "lost"


def test_a_store_may_refuse_an_empty_value_but_not_drop_it():
    def refuse(self, log, key, value):
        if not value:
            raise ValueError("empty")
        log.append([(key, value)])

    def drop(self, log, key, value):
        log.append([(key, value or None)])

    assert violation(variant(Map, put=refuse), put(b"a", 0, cut=KILL)) is None
    assert violation(variant(Map, put=drop), put(b"a", 0, cut=KILL)).expected == "b'a': b''"


def test_items_may_be_lazy_and_reuse_a_buffer():
    def items(self, log):
        buffer = bytearray(700)
        for key, value in Map.items(self, log).items():
            buffer[: len(value)] = value
            yield bytearray(key), memoryview(buffer)[: len(value)]

    assert violation(variant(Map, items=items), put(b"a", 30), put(b"b", 30, cut=KILL)) is None


def test_items_of_another_type_are_named():
    def items(self, log):
        return {key: value.decode() for key, value in Map.items(self, log).items()}

    assert "gave str in place of bytes" in str(
        violation(variant(Map, items=items), put(b"a", cut=KILL))
    )


def test_a_long_run_reaches_what_short_histories_do_not():
    def items(self, log):
        return {} if len(log.records) > 25 else Map.items(self, log)

    found = finding(variant(Map, items=items, weights={}), "kill")
    assert steps(found)[0].startswith("put_many(")


def test_a_queue_that_gives_the_newest_item_fails():
    def get(self, log):
        item = self.items(log)[-1]
        log.append(None)
        return item

    two = Step("put_many", {"count": 2, "size": 30})
    assert "oldest" in str(violation(variant(Queue, get=get), two, Step("get")))


def test_a_get_that_is_not_durable_brings_its_item_back():
    def get(self, log):
        item = self.items(log)[0]
        log.records.append(None)
        return item

    found = violation(variant(Queue, get=get), Step("put", {"size": 1}), Step("get", cut=KILL))
    assert (found.expected, found.recovered[:16]) == ("0 in all", "1 in all · item ")


def test_creation_is_crashed_only_on_request():
    report = run(Map, "power", examples=2)
    assert any("created" in text for text in report.scope.not_tested)
    assert finding(variant(Map, crashes_creation=True), "power").kind == "lost"


def test_plain_files_are_recorded():
    class Files(faultfs.KeyValueMachine):
        recorder, value_sizes, weights = "python", (1, 5000), NO_RUNS

        def open(self):
            return self.root

        def put(self, root, key, value):
            (root / os.fsdecode(key)).write_bytes(value)

        def delete(self, root, key):
            (root / os.fsdecode(key)).unlink()

        def items(self, root):
            return ((os.fsencode(path.name), path.read_bytes()) for path in root.iterdir())

        def close(self, root):
            pass

    assert violation(Files, put(b"a", cut=Cut(Crash("kill", 0), 2))).recovered == "b'a': b''"


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"delete": None}, "must define delete"),
        ({"modes": {"m": faultfs.Mode(durable="soon")}}, "Choose from 'at once'"),
        ({"modes": {"m": faultfs.Mode(durable="after sync")}}, "define sync"),
        ({"value_sizes": ()}, "value_sizes must be"),
        ({"items": lambda self, log: None}, "returned None"),
        ({"put": lambda self, log, key, value: log.apend()}, "no crash or fault at all"),
        ({"put": lambda self, log, key, value: (yield)}, "never ran"),
    ],
)
def test_a_slip_in_the_adapter_is_the_users_error(parts, words):
    with pytest.raises(faultfs.UsageError, match=words):
        run(variant(Map, **parts), "kill")
