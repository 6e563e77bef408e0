"""The ready-made machines, on a small log whose options each break one promise."""

import ast
import os
import zlib

import pytest

import faultfs
from faultfs.machine.verify import Options, examine

ERRORS = ("enospc", "eio", "short", "capacity", "fsync")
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
    """The run ends soon after its first failure."""
    return examine(machine, Options(faults=faults, seconds=120, models=["posix"]))[0].findings[0]


def steps(found):
    return [step.text for step in found.history]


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
    report = run(unsynced(durable, sync=lambda self, log: log.file.sync()), "kill", "power")
    assert report.verdict == "pass"
    assert report.modes["fast"].acked_lost_max > 0
    assert report.modes["fast"].promise


def test_a_sync_that_does_nothing_breaks_only_the_mode_that_relies_on_it():
    found = finding(unsynced("after sync", sync=lambda self, log: None), "power")
    assert steps(found) == ["put(key=b'a', size=1)", "sync()"]
    assert run(unsynced("against a kill", sync=lambda self, log: None), "power").verdict == "pass"


def test_a_buffer_in_the_process_is_not_durable_against_a_kill():
    def put(self, log, key, value):
        log.records.append([(key, value)])

    assert finding(unsynced("against a kill", put=put), "kill").kind == "lost"


def test_a_store_that_keeps_nothing_fails_even_if_it_promises_only_consistency():
    def forget(self):
        self.disk.open("log", create=True).truncate(0)
        return Log(self.disk)

    found = finding(unsynced("never", open=forget), "kill")
    assert steps(found)[:2] == ["put(key=b'a', size=1)", "reopen()"]


def test_a_batch_must_be_all_or_nothing():
    def write_batch(self, log, changes):
        for pair in changes.items():
            log.append([pair])

    assert finding(variant(Map, write_batch=write_batch), "kill").guarantee == "atomic"


def test_work_after_a_torn_record_is_checked():
    found = finding(variant(Map, options={"trims": False}), "power")
    assert "recover" in steps(found)[1:-1]
    assert found.kind == "lost"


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

    assert run(variant(Map, put=refuse), "kill").verdict == "pass"
    assert steps(finding(variant(Map, put=drop), "kill"))[0] == "put(key=b'a', size=0)"


def test_items_may_be_lazy_and_reuse_a_buffer():
    def items(self, log):
        buffer = bytearray(700)
        for key, value in Map.items(self, log).items():
            buffer[: len(value)] = value
            yield bytearray(key), memoryview(buffer)[: len(value)]

    assert run(variant(Map, items=items), "kill").verdict == "pass"


def test_items_of_another_type_are_named():
    def items(self, log):
        return {key: value.decode() for key, value in Map.items(self, log).items()}

    assert "gave str in place of bytes" in finding(variant(Map, items=items), "kill").summary


def test_a_long_run_reaches_what_short_histories_do_not():
    def items(self, log):
        return {} if len(log.records) > 60 else Map.items(self, log)

    found = finding(variant(Map, items=items, weights={}), "kill")
    assert steps(found)[0].startswith("put_many(")


def test_a_queue_that_gives_the_newest_item_fails():
    def get(self, log):
        item = self.items(log)[-1]
        log.append(None)
        return item

    assert "oldest" in finding(variant(Queue, get=get), "kill").summary


def test_a_get_that_is_not_durable_brings_its_item_back():
    def get(self, log):
        item = self.items(log)[0]
        log.records.append(None)
        return item

    found = finding(variant(Queue, get=get), "kill")
    assert steps(found) == ["put(size=1)", "get()"]
    assert (found.expected, found.recovered[:16]) == ("0 in all", "1 in all · item ")


def test_creation_is_crashed_only_on_request():
    report = run(Map, "power", examples=2)
    assert any("created" in text for text in report.scope.not_tested)
    assert finding(variant(Map, crashes_creation=True), "power").kind == "lost"  # no directory sync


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

    assert finding(Files, "kill").recovered.endswith(": b''")


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"delete": None}, "must define delete"),
        ({"modes": {"m": faultfs.Mode(durable="soon")}}, "Choose from 'at once'"),
        ({"modes": {"m": faultfs.Mode(durable="after sync")}}, "define sync"),
        ({"value_sizes": ()}, "value_sizes must be"),
        ({"items": lambda self, log: None}, "returned None"),
        ({"put": lambda self, log, key, value: (yield)}, "never ran"),
    ],
)
def test_a_slip_in_the_adapter_is_the_users_error(parts, words):
    with pytest.raises(faultfs.UsageError, match=words):
        run(variant(Map, **parts), "kill")
