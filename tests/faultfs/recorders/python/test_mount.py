import dbm.dumb
import errno
import gc
import io
import os

import psutil
import pytest

from faultfs.recorders.python import mounted
from faultfs.recorders.simdisk import CrashableRecording, Crashed, DiskFault, Injector
from faultfs.trace.recording import Recording
from tests.faultfs.recorders.recording_help import tree_of

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


def test_mount_shows_the_live_tree_and_puts_everything_back():
    def functions():
        return [id(each) for each in (open, io.open, io.FileIO, os.fsync, os.stat)], gc.isenabled()

    before, recording = functions(), Recording(tree_of({"f": b"old"}))
    with mounted(recording) as mount:
        (mount.root / "g").write_bytes((mount.root / "f").read_bytes() + b"er")
    assert recording.live.files() == {"f": b"old", "g": b"older"}
    assert functions() == before
    assert not mount.root.exists()


def test_mounts_nest():
    outer, inner = Recording(), Recording()
    with mounted(outer) as mount, open(mount.root / "f", "wb", buffering=0) as file:
        with mounted(inner):
            (mount.root / "g").write_bytes(b"inner")
        file.write(b"outer")
    assert (outer.live.files(), inner.live.files()) == ({"f": b"outer"}, {"g": b"inner"})


def test_file_of_a_dead_process_cannot_flush_into_any_life():
    recording = Recording()
    with mounted(recording) as mount:
        file = open(mount.root / "f", "w")  # noqa: SIM115
        file.write("buffered")
    with mounted(recording) as mount, open(mount.root / "f", "a"):
        file.close()
    assert recording.live.files() == {"f": b""}


def test_finalizers_run_harmlessly_after_a_kill():
    recording = Recording()
    with mounted(recording) as mount:
        database = dbm.dumb.open(str(mount.root / "db"))  # noqa: SIM115
        database["key"] = "value"
        count = len(recording.ops)
        mount.kill()
        del database  # which rewrites its index by name
    assert len(recording.ops) == count


def test_crash_comes_out_of_the_call():
    recording = CrashableRecording()
    with mounted(recording) as mount:
        recording.countdown = 1
        with pytest.raises(Crashed):
            (mount.root / "f").write_text("lost")
    assert recording.live.files() == {"f": b""}


def test_injector_of_the_simulated_disk_is_obeyed():
    recording = Recording()
    injector = Injector(recording)
    with mounted(recording, injector) as mount, open(mount.root / "f", "wb", 0) as file:
        injector.inject(DiskFault("short"))
        assert file.write(b"abcd") == 2
        injector.inject(DiskFault("fsync", "sync"))
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            os.fsync(file)
    assert recording.ops[-1].failed
    assert recording.live.files() == {"f": b"ab"}


def test_descriptors_left_open_are_released():
    gc.collect()
    before = psutil.Process().num_fds()
    for _ in range(50):
        with mounted(Recording()) as mount:
            os.open(mount.root / "f", os.O_CREAT)
    del mount
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize("operations", range(4))
def test_the_finalizers_of_a_process_that_died_inside_a_call_are_silent(operations):
    recording = CrashableRecording()
    with mounted(recording) as mount:
        db = dbm.dumb.open(str(mount.root / "db"), "c")  # noqa: SIM115
        db[b"key"] = b"value"
        db.sync()
        db[b"key"] = b"other"
        recording.countdown = operations
        with pytest.raises(Crashed):
            db.sync()
        mount.kill()
        del db
